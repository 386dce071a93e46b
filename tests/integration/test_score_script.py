"""A script that takes raw requests, on each host and on Azure's own server."""

import shutil

import pytest

from mimeserve.archives.packaging import package, stage
from tests.support.folders import write
from tests.support.saved.azure import Sent, azures_checks
from tests.support.servers import AsgiServer, Endpoint, sagemaker_container

RAW = """
import os
from azureml.contrib.services.aml_request import AMLRequest, rawhttp
from azureml_inference_server_http.api.aml_response import AMLResponse

def init():
    global loaded_in
    loaded_in = os.getpid()

@rawhttp
def run(request):
    assert loaded_in == os.getpid()
    if request.method == "GET":
        return AMLResponse(request.full_path, 200)
    if request.files or request.form:
        files = {name: file.read().hex() for name, file in request.files.items()}
        return [files, request.form.to_dict()]
    body = request.get_data(False)
    replies = {
        b"refuse": AMLResponse("no", 418),
        b"json": AMLResponse({"a": 1}, 201, json_str=True),
        b"none": AMLResponse(None, 200),
        b"pieces": AMLResponse(iter(["a", "b"]), 200, {"Content-Type": "text/plain"}),
    }
    if body == b"query":
        return [request.args.to_dict(), request.headers["X-Team"]]
    return replies.get(body) or AMLResponse(body[::-1], 200, {"Content-Type": "image/png"})
"""
FORM = (
    b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\nContent-Type: image/png\r\n'
    b'\r\n\xff\x00\r\n--b\r\nContent-Disposition: form-data; name="k"\r\n\r\n3\r\n--b--\r\n'
)
BODIES = [*map(Sent, [b"refuse", b"json", b"none", b"pieces", b'{"a":  1}']), Sent(b"\xff\x00", "image/png")]
FIELDS = [
    Sent(FORM, "multipart/form-data; boundary=b"),
    Sent(b"a=1&b=x+y", "application/x-www-form-urlencoded"),
]
REQUESTS = [*BODIES, *FIELDS, Sent(b"query", query="k=3"), Sent(method="GET", query="a=1")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("raw"), {"score.py": RAW})


@pytest.fixture(scope="module")
def compare(folder):
    checks = dict(zip(REQUESTS, azures_checks(folder, REQUESTS), strict=True))

    def compare(url, requests):
        for sent in requests:
            endpoint = Endpoint(f"{url}?{sent.query}".removesuffix("?"))
            checks[sent](endpoint.request(sent.method, sent.body, sent.headers))

    return compare


@pytest.fixture(scope="module")
def container(folder, tmp_path_factory):
    """With no manifest, the toolkit serves the folder through its entry point."""
    stage(folder, staged := tmp_path_factory.mktemp("staged"), name="model")
    shutil.rmtree(staged / "MAR-INF")
    with sagemaker_container(staged) as server:
        yield server


def test_on_our_server(folder, compare):
    with AsgiServer(folder, "--workers", 2) as server:
        compare(f"{server.url}/score", REQUESTS)


def test_under_the_toolkit(container, compare):
    compare(f"{container.url}/invocations", BODIES)


def test_on_torchserve(container, folder, compare, tmp_path):
    package(folder, tmp_path / "raw.mar")
    with container.model("raw", tmp_path / "raw.mar") as endpoint:
        compare(endpoint.url, BODIES + FIELDS)
