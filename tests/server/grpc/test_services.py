"""Both gRPC services, on one server with tokens, whose workers are started while gRPC runs."""

import asyncio
import datetime
import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc import StatusCode

from mimeserve.handler.common.errors import LoadError
from mimeserve.replay import records
from mimeserve.server.auth import Tokens
from mimeserve.server.budget import Budget
from mimeserve.server.config import Address, Capture, ServerConfig, Tls
from mimeserve.server.grpc.management import METHODS
from mimeserve.server.grpc.messages import MESSAGES
from mimeserve.server.grpc.server import SERVICES, start
from mimeserve.server.management import Management
from mimeserve.server.metrics import Metrics
from mimeserve.server.registration import process_workers
from mimeserve.server.registry import ModelRegistry
from tests.support.folders import write
from tests.support.server_models import until

HANDLER = """
from ts.handler_utils.utils import send_intermediate_predict_response
from ts.utils.util import PredictionException

def handle(rows, context):
    if rows is None:
        return None
    (row,) = rows
    if "fail" in row:
        raise PredictionException("as asked " + "é" * 9000, int(row["fail"]))
    if "stream" in row:
        for piece in "ab":
            send_intermediate_predict_response([piece], context.request_ids, "OK", 200, context)
        return [row["stream"].decode() + "c"]
    seen = {name: [type(value).__name__, value.decode()] for name, value in row.items()}
    names = ("authorization", "ts_request_sequence_id")
    headers = {name: context.get_request_header(0, name) for name in names}
    return [seen | {name: value for name, value in headers.items() if value}]
"""
SCRIPT = """
def model_fn(folder):
    return None

def predict_fn(data, model):
    return data["a"] + data["b"] if isinstance(data, dict) else data * 2
"""
ANY_PORT = Address("127.0.0.1", 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpc")
    write(folder, {"store/stock/handler.py": HANDLER, "store/own/inference.py": SCRIPT})
    config = ServerConfig(
        replaces_torchserve=True,
        grpc_inference=ANY_PORT,
        grpc_management=ANY_PORT,
        key_file=folder / "keys.json",
        enables_model_api=True,
        store=folder / "store",
        capture=Capture(folder / "captured"),
    )
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    registry = ModelRegistry(config, process_workers(config, str(folder)))
    tokens, metrics = Tokens(config), Metrics(config)

    def listen(**changes):
        changed = replace(config, **changes)
        return run(start(registry, Management(registry, changed), tokens, metrics, changed, Budget(registry)))

    run(registry.load())
    servers = listen()
    keys = {api: each["key"] for api, each in json.loads(config.key_file.read_text()).items()}
    served = SimpleNamespace(addresses=servers.addresses, keys=keys, listen=listen, run=run, folder=folder)
    try:
        for name in ("stock", "own"):  # predictions wait for a model that is loading
            manage(served, "RegisterModel", url=name, initial_workers=1)
        yield served
    finally:
        run(servers.stop(0))
        run(registry.stop(0))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def call(server, api, method, messages, metadata):
    with grpc.insecure_channel(f"127.0.0.1:{server.addresses[api].port}") as channel:
        stub = channel.stream_stream(f"/{SERVICES[api]}/{method}")
        return list(stub(iter(messages), metadata=list(metadata.items()), timeout=60))


def key(server, api):
    return {"authorization": f"Bearer {server.keys[api]}"}


def manage(server, method, **fields):
    message = MESSAGES[method](**fields).SerializeToString()
    (reply,) = call(server, "management", method, [message], key(server, "management"))
    return MESSAGES["ManagementResponse"].FromString(reply).msg


def request(model="stock", sequence_id="", **inputs):
    entries = [{"key": name, "value": value} for name, value in inputs.items()]
    message = MESSAGES["PredictionsRequest"](model_name=model, input=entries, sequence_id=sequence_id)
    return message.SerializeToString()


def predict(server, *requests, method="Predictions", **metadata):
    replies = call(server, "inference", method, requests, key(server, "inference") | metadata)
    return list(map(MESSAGES["PredictionResponse"].FromString, replies))


def refusal(function, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as raised:
        function(*arguments, **keywords)
    return raised.value


@pytest.mark.parametrize(
    ("api", "method"),
    [("inference", name) for name in ("Predictions", "StreamPredictions", "StreamPredictions2")]
    + [("management", name) for name in METHODS],
)
def test_a_method_needs_its_own_key_and_address(server, api, method):
    other = "inference" if api == "management" else "management"
    for metadata in ({}, {"authorization": "Bearer x"}, key(server, other), key(server, "API")):
        assert refusal(call, server, api, method, [b""], metadata).code() == StatusCode.PERMISSION_DENIED
    swapped = SimpleNamespace(addresses={api: server.addresses[other]})
    assert refusal(call, swapped, api, method, [b""], key(server, api)).code() == StatusCode.UNIMPLEMENTED


def test_a_torchserve_handler_gets_the_inputs_as_its_row_and_no_key(server):
    # Written by hand, to pin the field numbers: model_name = 1, and input = 3 with key = 1 and value = 2.
    message = b"\x0a\x05stock" + b"\x1a\x0b\x0a\x04data\x12\x03[1]" + b"\x1a\x03\x0a\x01b"
    (reply,) = predict(server, message, contenttype="application/json")
    assert json.loads(reply.prediction) == {"data": ["bytearray", "[1]"], "b": ["bytearray", ""]}


def test_our_pipeline_reads_the_inputs_in_the_named_format(server):
    (reply,) = predict(server, request("own", data=b"1,2\n3,4"), contenttype="text/csv", accept="text/csv")
    assert [list(map(float, row.split(b","))) for row in reply.prediction.split()] == [[2, 4], [6, 8]]
    (reply,) = predict(server, request("own", a=b"[1, 2]", b=b"[10, 20]"), contenttype="application/json")
    assert json.loads(reply.prediction) == [11, 22]


def test_a_call_is_captured(server):
    (reply,) = predict(server, request("own", data=b"[71]"), contenttype="application/json")

    def replies():
        found = records.read(server.folder / "captured", takes_files=False)
        return {each.body: each.recorded for each in found if isinstance(each, records.Record)}

    until(lambda: b"[71]" in replies())
    assert replies()[b"[71]"] == records.Answer("application/json", reply.prediction, 200)


def test_ping_is_open(server):
    for name in ("stock", "own"):
        predict(server, request(name, data=b"[1]"), contenttype="application/json")
    (reply,) = call(server, "inference", "Ping", [b""], {})
    assert json.loads(MESSAGES["Health"].FromString(reply).health) == {"status": "Healthy"}


@pytest.mark.parametrize(
    ("method", "pieces"), [("StreamPredictions", [b"a", b"b", b"c"]), ("Predictions", [b"abc"])]
)
def test_a_streamed_reply(server, method, pieces):
    assert [each.prediction for each in predict(server, request(stream=b""), method=method)] == pieces


@pytest.mark.parametrize("method", ["StreamPredictions", "Predictions"])
def test_a_stream_that_fails_midway_fails_the_call(server, method):
    error = refusal(predict, server, request(stream=b"\xff"), method=method)
    assert error.code() == StatusCode.INTERNAL
    assert error.details().startswith("handle failed")


def test_a_sequence_goes_on_after_a_failure(server):
    requests = [request(sequence_id="s", fail=b"409"), request(), request(sequence_id="s")]
    requests.append(request(ts_request_sequence_start=b"true"))
    replies = predict(server, *requests, method="StreamPredictions2")
    assert [each.status.code for each in replies] == [10, 13, 0, 0]
    assert json.loads(replies[2].prediction) == {"ts_request_sequence_id": "s"}
    assert replies[3].sequence_id.startswith("ts-seq-")


@pytest.mark.parametrize(
    ("messages", "code", "words"),
    [
        ([request(fail=b"400")], StatusCode.INVALID_ARGUMENT, "as asked"),
        ([request(fail=b"422")], StatusCode.FAILED_PRECONDITION, "as asked"),
        ([request(fail=b"503")], StatusCode.UNAVAILABLE, "as asked"),
        ([request("absent")], StatusCode.INTERNAL, "absent"),
        ([b"\xff"], StatusCode.INVALID_ARGUMENT, "PredictionsRequest"),
        ([], StatusCode.INVALID_ARGUMENT, "found none"),
    ],
)
def test_statuses(server, messages, code, words):
    error = refusal(predict, server, *messages)
    assert error.code() == code
    assert words in error.details()


def test_a_message_is_bounded(server):
    assert refusal(manage, server, "RegisterModel", url="x" * 2**17).code() == StatusCode.RESOURCE_EXHAUSTED


def test_management(server):
    assert "registered" in manage(server, "RegisterModel", url="own", model_name="z", synchronous=True)
    listed = json.loads(manage(server, "ListModels", limit=1, next_page_token=2))["models"]
    assert listed == [{"modelName": "z", "modelUrl": "own"}]
    (described,) = json.loads(manage(server, "DescribeModel", model_name="z"))
    assert "Default" in manage(server, "SetDefault", model_name="z", model_version=described["modelVersion"])
    assert "scaled to 1" in manage(server, "ScaleWorker", model_name="stock", synchronous=True)
    assert manage(server, "UnregisterModel", model_name="z") == 'Model "z" unregistered'
    assert refusal(manage, server, "DescribeModel", model_name="z").code() == StatusCode.NOT_FOUND
    assert refusal(manage, server, "UnregisterModel").code() == StatusCode.INVALID_ARGUMENT


def test_a_model_api_that_is_off(server):
    servers = server.listen(enables_model_api=False)
    closed = SimpleNamespace(addresses=servers.addresses, keys=server.keys)
    assert refusal(manage, closed, "RegisterModel", url="own").code() == StatusCode.PERMISSION_DENIED
    assert refusal(manage, closed, "UnregisterModel", model_name="own").code() == StatusCode.PERMISSION_DENIED
    server.run(servers.stop(0))


def test_a_port_is_not_shared(server):
    with pytest.raises(LoadError, match="cannot listen for gRPC"):
        server.listen(grpc_management=server.addresses["management"])


def test_tls(server, tmp_path):
    secure = ANY_PORT._replace(scheme="https")
    with pytest.raises(LoadError, match="no certificate"):
        server.listen(grpc_inference=secure)
    private, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(private, hashes.SHA256()).public_bytes(pem)
    secret = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write(tmp_path, {"certificate": certificate, "key": secret})
    servers = server.listen(grpc_inference=secure, tls=Tls(tmp_path / "certificate", tmp_path / "key"))
    target, trust = (
        f"127.0.0.1:{servers.addresses['inference'].port}",
        grpc.ssl_channel_credentials(certificate),
    )
    with grpc.secure_channel(target, trust, [("grpc.ssl_target_name_override", "localhost")]) as channel:
        assert b"status" in channel.unary_unary(f"/{SERVICES['inference']}/Ping")(b"", timeout=60)
    assert refusal(call, servers, "inference", "Ping", [b""], {}).code() == StatusCode.UNAVAILABLE
    server.run(servers.stop(0))
