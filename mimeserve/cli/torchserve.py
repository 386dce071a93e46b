"""Run a real TorchServe with its own folder and ports, and leave nothing behind."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from ..archives.temporary import temporary_folder
from ..handler.common.errors import LoadError
from ..handler.common.stopping import GRACE_SECONDS, is_any_busy
from ..handler.config.environment import BUSY_FILE, Environment
from .ports import LOOPBACK, listen, reserve_port, url_of
from .torchserve_log import LOAD_ERROR, LOG_CONFIG, is_load_failure

NO_JAVA = "TorchServe needs Java 17 or later, and none is on PATH or under JAVA_HOME"

# The launcher kills the server when its standard input closes, which it does however this process ends.
_LAUNCH = """
import os, signal, threading, ts.model_server
threading.Thread(target=lambda: (os.read(0, 1), os.killpg(0, signal.SIGKILL)), daemon=True).start()
ts.model_server.start()
"""


class ServerError(LoadError):
    """The server did not start, could not load a model, or stopped by itself."""


def has_java() -> bool:
    home = Environment.read().variables.get("JAVA_HOME")
    return shutil.which(f"{home}/bin/java" if home else "java") is not None


class TorchServe:
    """A TorchServe process. Use it in a `with` block, or call `start` and `stop`.

    `models` are loaded at start. Only the inference API listens on `host`, and port 0 means any free one.
    `properties` are lines of config.properties, `env` is added to this process's environment,
    `python` runs the workers, and `on_log` is called with each line of the log.
    """

    def __init__(
        self,
        models: Mapping[str, Path] | None = None,
        *,
        host: str = LOOPBACK,
        port: int = 0,
        properties: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        python: str | Path = sys.executable,
        on_log: Callable[[str], None] | None = None,
    ) -> None:
        self.models, self.host, self.port = dict(models or {}), host, port
        self._properties, self._env, self._python = dict(properties or {}), dict(env or {}), python
        self._on_log = on_log
        self._lines: deque[str] = deque(maxlen=20_000)
        self._load_failed = threading.Event()
        self._cleanup = ExitStack()
        self._batch_delay = 0.0

    def __enter__(self) -> TorchServe:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        return url_of(self.host, self.port)

    @property
    def log(self) -> str:
        """The latest lines from the server and its workers, each as `LEVEL source message`."""
        return "\n".join(self._lines.copy())

    def start(self) -> TorchServe:
        """Return once the server answers and every worker has loaded its model."""
        if not has_java():
            raise ServerError(NO_JAVA)
        with ExitStack() as on_failure:
            on_failure.callback(self.stop)
            self._spawn()
            while self.process.poll() is None and not self._load_failed.wait(0.1):
                if self._is_ready():
                    on_failure.pop_all()
                    return self
        # Only now that the server has stopped is its log complete.
        if found := re.search(f"{LOAD_ERROR}(.*)", self.log):
            reason = f"cannot load the model: {found[1]}"
        else:
            reason = "cannot load the model" if self._load_failed.is_set() else "TorchServe did not start"
        raise ServerError(reason if self._on_log else f"{reason}\n{self.log}")

    def wait(self) -> None:
        """Until the server ends. It polls, since a blocked main thread can miss a signal."""
        while self.process.poll() is None:
            time.sleep(0.2)

    def finish_requests(self) -> None:
        """Wait until the workers have nothing left to answer. Java itself would drop what is in flight."""
        # No worker is busy while Java fills a batch or sends a reply, so wait a little longer than they do.
        start = last_busy = time.monotonic()
        while (now := time.monotonic()) < min(last_busy + self._batch_delay + 0.5, start + GRACE_SECONDS):
            if is_any_busy(self.folder / "busy"):
                last_busy = now
            time.sleep(0.005)

    def stop(self) -> None:
        self._cleanup.close()

    def manage(self, method: str, path: str) -> Any:
        """Call the management API and return its JSON reply."""
        with closing(HTTPConnection(LOOPBACK, self.management_port, timeout=600)) as connection:
            connection.request(method, path)
            reply = connection.getresponse()
            body = reply.read()
        if reply.status >= 400:
            raise ServerError(f"{method} {path}: {body.decode(errors='replace')}")
        return json.loads(body)

    def locate(self, name: str, model: Path) -> str:
        """What to give TorchServe. It reads archives only from its store, so they are linked there."""
        if model.is_dir():
            return str(model.resolve())
        link = self.folder / "store" / (name + (".tar.gz" if model.name.endswith(".gz") else ".mar"))
        link.unlink(missing_ok=True)
        link.symlink_to(model.resolve())
        return link.name

    def _spawn(self) -> None:
        # Workers' sockets go in this folder, and a socket's path may have about 100 bytes.
        parent = None if len(tempfile.gettempdir()) < 44 else "/tmp"
        self.folder = self._cleanup.enter_context(temporary_folder(parent))
        (self.folder / "store").mkdir()
        addresses = self._choose_addresses()
        defaults = {"enable_envvars_config": "true", "disable_system_metrics": "true"}
        properties = {**defaults, **self._properties, **addresses}
        (self.folder / "config.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        (self.folder / "log4j2.xml").write_text(LOG_CONFIG)

        overriding = {"TS_CONFIG_FILE", *(f"TS_{key.upper()}" for key in addresses)}
        variables = Environment.read(self._env).variables
        env = {key: value for key, value in variables.items() if key not in overriding}
        env[BUSY_FILE] = str(self.folder / "busy")
        command = [str(self._python), "-c", _LAUNCH, "--start", "--foreground", "--no-config-snapshots"]
        command += ["--disable-token-auth", "--model-store", str(self.folder / "store")]
        command += ["--ts-config", "config.properties", "--log-config", "log4j2.xml"]
        if self.models:
            command += ["--models", *(f"{name}={self.locate(name, at)}" for name, at in self.models.items())]
        self.process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={**env, "TMPDIR": str(self.folder), "TEMP": str(self.folder), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._cleanup.enter_context(self.process)
        reader = threading.Thread(target=self._read_log, args=(self.process.stdout,), daemon=True)
        reader.start()
        self._cleanup.callback(reader.join)
        self._cleanup.callback(self._kill_group)
        self._cleanup.callback(self._shut_down)

    def _choose_addresses(self) -> dict[str, object]:
        with listen(self.host, self.port or reserve_port(self.host)) as inference:
            self.port = inference.getsockname()[1]
            self.management_port, self.metrics_port = reserve_port(), reserve_port()
            grpc_inference, grpc_management = reserve_port(), reserve_port()
        return {
            "inference_address": self.url,
            "management_address": f"http://{LOOPBACK}:{self.management_port}",
            "metrics_address": f"http://{LOOPBACK}:{self.metrics_port}",
            "grpc_inference_address": LOOPBACK,
            "grpc_inference_port": grpc_inference,
            "grpc_management_address": LOOPBACK,
            "grpc_management_port": grpc_management,
        }

    def _read_log(self, output: Iterable[str]) -> None:
        for raw in output:
            line = raw.rstrip()
            self._lines.append(line)
            if self._on_log:
                self._on_log(line)
            if is_load_failure(line):
                self._load_failed.set()

    def _is_ready(self) -> bool:
        # /ping is healthy even when no model has loaded, so ask about the workers.
        try:
            self.manage("GET", "/models")
            models = [self.manage("GET", f"/models/{name}")[0] for name in self.models]
        except ConnectionError:
            return False
        self._batch_delay = max((model["maxBatchDelay"] for model in models), default=0) / 1000
        return all({worker["status"] for worker in model["workers"]} == {"READY"} for model in models)

    def _shut_down(self) -> None:
        """Give Java time to stop its workers, and see that each has gone."""
        if self.process.poll() is not None:
            return
        launcher = psutil.Process(self.process.pid)
        family = launcher.children(recursive=True)
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            for java in launcher.children():
                java.terminate()
                self.process.wait(3)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
                while member.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def _kill_group(self) -> None:
        """Kill the process group, which holds any workers that have outlived a crashed Java."""
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self.process.pid, signal.SIGKILL)
