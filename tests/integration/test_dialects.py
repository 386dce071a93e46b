"""What depends on the route or on the host: TF Serving's forms, Triton's media type and the reply limit."""

import json
import os

import numpy as np
import pytest
import tritonclient.http as triton

from mimeserve.archives.packaging import stage
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.servers import AsgiServer, Endpoint, sagemaker_container

MODEL = """
def model_fn(model_dir):
    return lambda x: "a" * 7_000_000 if isinstance(x, str) else {"total": x.sum(1), "twice": x * 2}
"""
UNDER_TOOLKIT = MODEL + "from mimeserve.sagemaker import transform_fn\n"
TRITON = "application/vnd.sagemaker-triton.binary+json"
PREFIX = f"{TRITON};json-header-size="
V1, V2 = "/v1/models/model:predict", "/v2/models/model/infer"
ROWS = [[1, 2], [3, 4]]
BY_ROW = [{"total": 3, "twice": [2, 4]}, {"total": 7, "twice": [6, 8]}]
BY_NAME = {"total": [3, 7], "twice": [[2, 4], [6, 8]]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("model"), inference=MODEL)


@pytest.fixture(scope="module", params=["asgi", "torchserve", "toolkit"])
def server(request, folder, tmp_path_factory):
    other = tmp_path_factory.mktemp(request.param) / "model"
    if request.param == "torchserve":
        stage(folder, other, name="model")
    elif request.param == "toolkit":
        make_folder(other, inference=UNDER_TOOLKIT)
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # so that the toolkit imports this mimeserve
    with AsgiServer(folder) if request.param == "asgi" else sagemaker_container(other, env=env) as server:
        yield server


def post(server, path, body, *types):
    text = json.dumps(body) if isinstance(body, dict) else body
    return Endpoint(server.url + path).post(text, *(types or [JSON]))


def test_the_v1_route_is_tf_servings(server):
    assert post(server, V1, {"instances": ROWS}).json() == {"predictions": BY_ROW}
    assert post(server, V1, {"inputs": ROWS}).json() == {"outputs": BY_NAME}
    for path in ("/invocations", "/predictions/model", "/predictions/model/1.0"):
        for key in ("instances", "inputs"):
            assert post(server, path, {key: ROWS}).json() == {"predictions": BY_NAME}


@pytest.mark.parametrize("server", ["asgi"], indirect=True)
def test_tf_servings_own_curl_line(server):
    form = "application/x-www-form-urlencoded"
    for path in (V1, "/v1/models/model/versions/1:predict", "/v1/models/model/versions/1.0:predict"):
        assert post(server, path, {"instances": ROWS}, form).json() == {"predictions": BY_ROW}
    unknown = post(server, "/v1/models/model/versions/2:predict", {"instances": ROWS})
    assert "'2'" in check_error(unknown, 404, "model.unknown")["error"]


def test_every_error_on_v1_and_v2_has_the_key_that_their_clients_read(server):
    for path in (V1, V2):
        for body, content_type, status in [("{", JSON, 400), ("1", "text/html", 415), ("", JSON, 400)]:
            reply = post(server, path, body, content_type)
            assert (reply.status, reply.json()["error"]) == (status, reply.json()["message"])
    assert "error" not in post(server, "/invocations", "{").json()


def triton_request(binary_in, binary_out):
    rows = triton.InferInput("x", [2, 2], "INT32").set_data_from_numpy(np.int32(ROWS), binary_in)
    outputs = [triton.InferRequestedOutput("twice", binary_out)]
    body, length = triton.InferenceServerClient.generate_request_body([rows], outputs)
    return body, f"{PREFIX}{length}" if binary_in else JSON


@pytest.mark.parametrize("accept", [None, JSON, TRITON, f"{PREFIX}7"])
@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("binary_in", [False, True])
def test_triton_on_sagemaker(server, binary_in, binary_out, accept):
    reply = post(server, "/invocations", *triton_request(binary_in, binary_out), accept)
    if binary_out or accept not in (None, JSON):
        length = int(reply.content_type.removeprefix(PREFIX))
    else:
        length = None
        assert reply.content_type == JSON
    result = triton.InferenceServerClient.parse_response_body(reply.body, header_length=length)
    assert result.as_numpy("twice").tolist() == BY_NAME["twice"]


def test_what_tritons_type_refuses(server):
    body, _ = triton_request(True, True)
    for size in ("-1", "many", len(body) + 1):
        reply = post(server, "/invocations", body, f"{PREFIX}{size}")
        assert "json-header-size" in check_error(reply, 400, "envelope.malformed")["error"]
    check_error(post(server, "/invocations", "1,2", CSV, TRITON), 406, "media.not_acceptable")
    assert post(server, V2, *triton_request(False, True)).content_type == "application/octet-stream"


def test_only_torchserve_has_its_reply_limit(server):
    reply = post(server, "/invocations", "long", "text/plain")
    if isinstance(server, AsgiServer):
        assert len(reply.json()) == 7_000_000
    else:
        check_error(reply, 413, "limit.reply_bytes", "6,553,500")


def test_a_client_in_this_process_has_no_such_limit(folder):
    with Client(folder) as client:
        assert len(client.post("long", "text/plain").json()) == 7_000_000
