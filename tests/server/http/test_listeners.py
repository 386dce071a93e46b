"""The server's addresses, its keys, and the routes that TorchServe's and KServe's clients use."""

import asyncio
import json
import socket
import ssl
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import httpx2 as httpx
import pytest

from mimeserve.handler.common.errors import LoadError
from mimeserve.serializers.errors import RequestError
from mimeserve.server.auth import Tokens
from mimeserve.server.config import Address, Cors, ServerConfig, Tls
from mimeserve.server.http.app import App
from mimeserve.server.http.server import Server
from mimeserve.server.metrics import Metrics
from mimeserve.server.registration import Registration
from mimeserve.server.registry import ModelRegistry
from mimeserve.server.workers.handles import ThreadHandle
from tests.support.folders import write

ANY_PORT = Address("127.0.0.1", 0)
PROBES = {"/", "/ping", "/health", "/v2/health/ready", "/v2/health/live"}
ECHO = """
def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept, context):
    seen = [context.get_request_header(0, name) for name in ("url_path", "explain", "authorization")]
    return "|".join([body if isinstance(body, str) else body.decode(), *(each or "" for each in seen)])
"""


def running(config, *models):
    return Server(ModelRegistry(config, ThreadHandle, models), Metrics(config), config).running()


def bearer(config, api):
    return {"Authorization": f"Bearer {json.loads(config.key_file.read_text())[api]['key']}"}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A client of each address of one server in TorchServe's place, and its configuration."""
    root = tmp_path_factory.mktemp("deployed")
    write(root / "store" / "echo", {"inference.py": ECHO})
    config = ServerConfig(
        port=0,
        replaces_torchserve=True,
        management=ANY_PORT,
        metrics=ANY_PORT,
        cors=Cors("https://app.example", "GET, POST"),
        key_file=root / "key_file.json",
        enables_model_api=True,
        store=root / "store",
    )
    with running(config, Registration("echo", "echo", initial_workers=1)) as server:
        clients = {role: httpx.Client(base_url=url, trust_env=False) for role, url in server.urls.items()}
        yield config, clients
        for client in clients.values():
            client.close()
    assert not config.key_file.exists()


@pytest.mark.parametrize("roles", ["", "inference", "management", "inference management metrics"])
def test_each_route_refuses_without_its_key_before_reading_the_body(tmp_path, roles):
    config = ServerConfig(management=ANY_PORT if roles else None, key_file=tmp_path / "keys")
    registry, tokens = ModelRegistry(config, ThreadHandle), Tokens(config)
    app = App(registry, Metrics(config), config, roles.split() or ["inference"], tokens)

    async def refusal(method, path, headers):
        events = []

        async def send(event):
            events.append(event)

        async def receive():
            pytest.fail(f"{method} {path} read the body")

        head = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await app({"type": "http", "method": method, "path": path, "headers": head}, receive, send)
        return events[0]["status"], json.loads(events[1]["body"])["message"].partition(".")[0]

    async def check_all():
        for route in app.routes:
            path = route.path.format(model_name="M", model_version="1", file="F", url_path="a/b")
            for method in route.methods:
                if path in PROBES and method != "OPTIONS":
                    continue
                right = {
                    each.key for each in app.routes if each.path == route.path and method in each.methods
                }
                others = [bearer(config, api) for api in {"inference", "management", "API"} - right]
                for headers in [{}, {"Authorization": "Bearer \u00e9"}, *others]:
                    for slash in ("", "/"):
                        answer = await refusal(method, path + slash, headers)
                        assert answer == (400, "Token Authorization failed"), (method, path)

    asyncio.run(check_all())


def test_the_key_file(tmp_path):
    config = ServerConfig(key_file=tmp_path / "keys", token_minutes=0)
    config.key_file.touch(0o644)
    tokens, keys = Tokens(config), json.loads(config.key_file.read_text())
    assert config.key_file.stat().st_mode & 0o777 == 0o600
    expiring = ["key", "expiration time"]
    layout = {"management": expiring, "inference": expiring, "API": ["key"]}
    assert {api: list(each) for api, each in keys.items()} == layout
    tokens.check("API", bearer(config, "API")["Authorization"])
    with pytest.raises(RequestError, match="has expired"):
        tokens.check("inference", bearer(config, "inference")["Authorization"])


def test_renewing_a_key(deployed):
    config, clients = deployed
    old, master = bearer(config, "inference"), bearer(config, "API")
    reply = clients["management"].get("/token?type=inference", headers=master)
    assert (reply.status_code, reply.content) == (200, b"")
    assert clients["inference"].get("/version", headers=old).json()["type"] == "InvalidKeyException"
    assert clients["inference"].get("/version", headers=bearer(config, "inference")).status_code == 200
    assert clients["management"].get("/token?type=API", headers=master).status_code == 400


@pytest.mark.parametrize(
    ("method", "path", "seen"),
    [
        ("POST", "/predictions/echo/", "||"),
        ("GET", "/predictions/echo", "||"),
        ("PUT", "/predictions/echo/1.0/sub/path", "sub/path||"),
        ("POST", "/echo/predict", "||"),
        ("GET", "/echo/1.0/predict", "||"),
        ("POST", "/models/echo/invoke", "||"),
        ("POST", "/invocations?model_name=echo", "||"),
        ("POST", "/v1/models/echo:explain", "|True|"),
        ("POST", "/v2/models/echo/explain", "|True|"),
    ],
)
def test_torchserves_inference_routes(deployed, method, path, seen):
    config, clients = deployed
    headers = bearer(config, "inference") | {"Content-Type": "application/json"}
    reply = clients["inference"].request(method, path, content="[1]", headers=headers)
    assert (reply.status_code, reply.text) == (200, f"[1]|{seen}")


def test_deflate(deployed):
    config, clients = deployed
    headers = bearer(config, "inference") | {"Content-Type": "text/csv", "Content-Encoding": "deflate"}
    packed = zlib.compress(b"1,2")
    bodies = [packed, packed[:-2], packed + b"x", zlib.compress(bytes(2**26 + 1), 1)]
    replies = [clients["inference"].post("/invocations", content=each, headers=headers) for each in bodies]
    assert [reply.status_code for reply in replies] == [200, 400, 400, 413]
    assert replies[0].text == "1,2|||"


def test_each_address_has_its_own_routes(deployed):
    config, clients = deployed
    inference, management, metrics = clients.values()
    key = bearer(config, "management")
    assert inference.post("/models?url=echo", headers=key).status_code == 404
    assert management.post("/predictions/echo", headers=key).json()["type"] == "ResourceNotFoundException"
    assert [metrics.get(path).status_code for path in ("/metrics", "/ping", "/models")] == [200, 404, 404]
    assert set(management.options("/", headers=key).json()["paths"]["/models"]) == {"get", "post"}
    asked = inference.options("/predictions/echo", headers={"Access-Control-Request-Method": "POST"})
    assert (asked.status_code, asked.headers["access-control-allow-origin"]) == (200, "https://app.example")


def test_a_model_with_no_workers_leaves_the_server_healthy(deployed):
    config, clients = deployed
    inference, management, key = clients["inference"], clients["management"], bearer(config, "management")
    assert management.post("/models", content="[", headers=key).status_code == 400
    reply = management.post(
        "/models?model_name=idle", json={"url": "echo", "initial_workers": 0}, headers=key
    )
    assert reply.status_code == 200
    assert inference.get("/ping").json() == {"status": "Healthy"}
    assert inference.get("/v2/health/ready").json()["ready"] is True
    headers = bearer(config, "inference")
    assert (
        inference.post("/invocations", json=1, headers=headers).status_code == 200
    )  # the start's only model
    assert management.delete("/models/idle", headers=key).status_code == 200
    assert management.get("/models/idle", headers=key).json()["type"] == "ModelNotFoundException"


def test_an_empty_server_on_one_shared_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind("s")
    address = Address("s", 0, "unix")
    config = ServerConfig("s", 0, scheme="unix", management=address, key_file=tmp_path / "keys")
    with running(config), httpx.Client(transport=httpx.HTTPTransport(uds="s"), base_url="http://s") as client:
        assert [client.get(path).status_code for path in PROBES] == [200] * len(PROBES)
        assert client.get("/").json() == {"status": "alive"}
        key = bearer(config, "inference")
        with pytest.raises(LoadError, match="cannot listen on unix:s"), running(config):
            pass
        assert client.get("/models", headers=bearer(config, "management")).json() == {"models": []}
        for path in ("/invocations", "/v1/embeddings"):
            assert client.post(path, json={}, headers=key).status_code == 404
        for path in ("/openapi.json", "/execution-parameters"):
            assert client.get(path, headers=key).status_code == 404
    assert not Path("s").exists()


def test_https(tmp_path):
    config = ServerConfig(port=0, scheme="https", tls=Tls(tmp_path / "cert", tmp_path / "key"))
    for broken in (config, replace(config, tls=None)):
        with pytest.raises(LoadError, match="certificate"), running(broken):
            pass
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -out cert -keyout key"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    options = {"verify": ssl.create_default_context(cafile=tmp_path / "cert"), "trust_env": False}
    with running(config) as server:
        assert httpx.get(f"{server.url}/ping", **options).status_code == 200
        assert httpx.get(f"{server.url}/ping", headers={"X": "x" * 2**16}, **options).status_code == 431


def test_a_failed_model_fails_readiness_but_not_ping(tmp_path):
    write(tmp_path / "good", {"inference.py": ECHO})
    write(tmp_path / "bad", {"inference.py": "raise ValueError"})
    models = [Registration(str(tmp_path / name), name) for name in ("good", "bad")]
    with running(ServerConfig(port=0), *models) as server:
        ping, ready = (
            httpx.get(server.url + path, trust_env=False) for path in ("/ping", "/v2/health/ready")
        )
    assert (ping.status_code, ready.status_code, ready.json()["ready"]) == (200, 503, False)
