"""Real servers for tests, and an HTTP client that adds nothing to a request."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from mimeserve.cli.serving import sagemaker_properties
from mimeserve.cli.torchserve import ServerError, TorchServe

TOOLKIT_HANDLER = "sagemaker_pytorch_serving_container.handler_service:handle"


def unavailable(reason):
    """Skip for want of a real component, except in CI, which must have them all."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage  # names match in any letter case
    body: bytes

    @property
    def content_type(self):
        return self.headers["Content-Type"]

    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Endpoint:
    """One URL. Each call has its own connection, so threads may share it."""

    url: str

    def post(self, body, content_type=None, accept=None, headers=None):
        named = {"Content-Type": content_type, "Accept": accept}
        given = {name: value for name, value in named.items() if value is not None}
        return self.request("POST", body.encode() if isinstance(body, str) else body, given | (headers or {}))

    def get(self):
        return self.request("GET", b"", {})

    def request(self, method, body, headers):
        """Send these headers, and besides them only Host and Content-Length."""
        address = urlsplit(self.url).netloc
        with closing(HTTPConnection(address, timeout=60)) as connection:
            connection.putrequest(method, self.url.partition(address)[2], skip_accept_encoding=True)
            for name, value in {"Content-Length": len(body), **headers}.items():
                connection.putheader(name, value)
            connection.endheaders(body)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())


class Server(TorchServe):
    """A TorchServe with the model API on."""

    def __init__(self, models=None, *, properties=None, **options):
        defaults = {"enable_model_api": "true", "default_workers_per_model": 1}
        super().__init__(models, properties=defaults | (properties or {}), **options)

    def endpoint(self, name):
        return Endpoint(f"{self.url}/predictions/{name}")

    def register(self, name, model, **parameters):
        """Load an archive or a staged folder. `parameters` are the API's own, such as batch_size."""
        query = {"url": self.locate(name, Path(model)), "model_name": name, "initial_workers": 1}
        try:
            self.manage("POST", "/models?" + urlencode(query | {"synchronous": "true"} | parameters))
        except ServerError as error:
            raise ServerError(f"{error}\n{self.log[-8000:]}") from None
        return self.endpoint(name)

    def unregister(self, name):
        self.manage("DELETE", f"/models/{name}")

    @contextmanager
    def model(self, name, model, **parameters):
        """`with torchserve.model("iris", path) as iris: iris.post(...)`"""
        endpoint = self.register(name, model, **parameters)
        try:
            yield endpoint
        finally:
            self.unregister(name)


class AsgiServer:
    """`mimeserve serve --server asgi`: `with AsgiServer(model) as server: server.endpoint().post(...)`"""

    def __init__(self, model, *arguments, env=None, port=0):
        self._command = [
            sys.executable,
            "-m",
            "mimeserve",
            "serve",
            model,
            "--server",
            "asgi",
            "--port",
            port,
        ]
        self._command += arguments
        self._env = {**os.environ, **(env or {})}

    def __enter__(self):
        return self.start().ready()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start it without waiting, so that several can load at once. Call `ready`, and later `stop`."""
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            command = list(map(str, self._command))
            self.process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        return self

    def ready(self):
        deadline = time.monotonic() + 180
        while "Ctrl-C" not in (log := self.log):
            if self.process.poll() is not None or time.monotonic() > deadline:
                log = self.log
                self.stop()
                raise ServerError(log)
            time.sleep(0.05)
        self.url = log.split("ready on ")[1].split()[0]
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(90)
        finally:
            self.process.kill()
            self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def endpoint(self, path="/invocations"):
        return Endpoint(self.url + path)


def sagemaker_container(folder=None, *, env=None, properties=None, **options):
    """A server set up as the PyTorch container is. `with` starts it; `folder` is served as "model".

    As in the container, the toolkit handles any folder whose manifest names no other handler.
    """
    env = dict(env or {})
    if folder:
        paths = [str(Path(folder, "code")), env.get("PYTHONPATH")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    container = sagemaker_properties(env) | {"default_service_handler": TOOLKIT_HANDLER}
    models = {"model": Path(folder)} if folder else None
    return Server(models, env=env, properties=container | (properties or {}), **options)


@contextmanager
def in_a_thread(app):
    """Serve an ASGI application from this process, and give its address."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(30)
