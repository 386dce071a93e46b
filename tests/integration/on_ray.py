"""The manual's Ray Serve recipe, on a local cluster. `make ray` runs it, and CI does not."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.manual import archive_iris, example
from tests.support.models import JSON
from tests.support.servers import Endpoint

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "run `make ray`, which cuts off the network"
    # Not under pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks the clouds' metadata services where it is, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # names the node by loopback, on Linux too
        import ray.serve  # which reads those variables

        with socket.create_server((LOOPBACK, 0)) as free:
            port = free.getsockname()[1]
        archive, recipe = archive_iris(tmp_path_factory.mktemp("ray")), {}
        ray.init("local", num_cpus=2, object_store_memory=10**8, include_dashboard=False, _temp_dir=home)
        try:
            exec(example("docs/migration.md", "from ray").replace("/models/iris.mar", str(archive)), recipe)
            ray.serve.start(http_options={"host": LOOPBACK, "port": port})
            ray.serve.run(recipe["app"])
            yield f"http://{LOOPBACK}:{port}"
        finally:
            ray.serve.shutdown()
            ray.shutdown()


def test_both_replicas_answer(url):
    def predict(petal):
        return Endpoint(f"{url}/predictions/iris").post(f"[5, 3, {petal}, 1]", JSON)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(predict, [1, 5] * 50))
    assert [(reply.status, reply.body) for reply in replies] == [(200, b"setosa"), (200, b"other")] * 50
    assert len({reply.headers["worker"] for reply in replies}) == 2


def test_the_other_routes(url):
    assert Endpoint(f"{url}/ping").get().json() == {"status": "Healthy"}
    assert Endpoint(f"{url}/predictions/rose").post("[]", JSON).json()["type"] == "model.unknown"
