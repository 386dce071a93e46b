"""One suite of requests, against every host. docs/hosts.md lists the same differences."""

import re
import time

import pytest

from mimeserve.archives.packaging import package, stage
from tests.support.cases import BODY, CASES
from tests.support.models import JSON, SCORES, linear, make_folder
from tests.support.servers import AsgiServer, Endpoint, sagemaker_container

ONE_LINE = "from mimeserve.sagemaker import model_fn, transform_fn"
NOT_UTF8 = ("invalid UTF-8", "NPY as CSV", "gzip", "undeclared gzip", "cut gzip")
MULTIPART = ("form field", "upload", "upload by magic bytes", "CSV uploaded by curl")

# Each host, with the cases that it must answer differently: the status, and words of the body.
DIFFERENCES = {
    "torchserve": {},
    "sagemaker": {},
    "toolkit": {
        **dict.fromkeys(NOT_UTF8, (500, b"UnicodeDecodeError")),
        **dict.fromkeys(MULTIPART, (400, b"the form is empty")),
        "urlencoded field": (415, b"add a Content-Type header"),
    },
    "asgi": {},
}


@pytest.fixture(scope="module")
def on_torchserve(torchserve, tmp_path_factory):
    folder = make_folder(tmp_path_factory.mktemp("m"), linear(), config={"batchSize": 8, "maxBatchDelay": 5})
    package(folder, archive := folder.with_suffix(".mar"))
    with torchserve.model("suite", archive) as endpoint:
        assert torchserve.manage("GET", "/models/suite")[0]["batchSize"] == 8
        yield endpoint


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    """It also exports metrics, which spares the test of `profile` a server of its own."""
    folder = tmp_path_factory.mktemp("staged")
    stage(make_folder(tmp_path_factory.mktemp("m"), linear()), folder, name="model")
    properties = {"metrics_mode": "prometheus", "model_metrics_auto_detect": "true"}
    with sagemaker_container(folder, properties=properties) as server:
        yield server


@pytest.fixture(scope="module")
def on_sagemaker(container):
    yield Endpoint(f"{container.url}/invocations")
    assert "Retry worker" not in container.log


@pytest.fixture(scope="module")
def on_toolkit(tmp_path_factory):
    with sagemaker_container(make_folder(tmp_path_factory.mktemp("m"), linear(), ONE_LINE)) as server:
        yield Endpoint(f"{server.url}/invocations")
        assert "Retry worker" not in server.log


@pytest.fixture(scope="module")
def on_asgi(tmp_path_factory):
    with AsgiServer(make_folder(tmp_path_factory.mktemp("m"), linear())) as server:
        yield server.endpoint()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("host", DIFFERENCES)
def test_case(request, host, name):
    endpoint, case = request.getfixturevalue(f"on_{host}"), CASES[name]
    if name in DIFFERENCES[host]:
        status, words = DIFFERENCES[host][name]
        reply = endpoint.post(case.body, case.content_type, case.accept, case.headers)
        assert (reply.status, words in reply.body) == (status, True), reply.body
    else:
        case.check(endpoint)


def test_profile_sends_each_stages_time_to_torchserves_metrics(container, tmp_path):
    slow = "import time\ndef predict_fn(data, model): time.sleep(0.05); return model(data)"
    folder = make_folder(tmp_path / "m", linear(), slow, {"handler": {"profile": True}})
    package(folder, archive := tmp_path / "m.mar")
    with container.model("m", archive) as endpoint:
        assert endpoint.post(BODY, JSON).json() == SCORES
        for _ in range(100):  # they travel through the worker's log, after the reply
            text = Endpoint(f"http://127.0.0.1:{container.metrics_port}/metrics").get().body.decode()
            times = dict(re.findall(r'^(\w+)Time\{.*ModelName="m".*\} (\S+)$', text, re.MULTILINE))
            if times.keys() >= {"Decode", "Predict", "Encode"}:
                break
            time.sleep(0.1)
    assert float(times["Decode"]) > 0 and float(times["Encode"]) > 0, text
    assert float(times["Predict"]) >= 50  # the hook's sleep, in milliseconds
