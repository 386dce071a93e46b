"""Clients and servers that others wrote: MLflow's scoring server, tritonclient and the JDK's HTTP client."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tritonclient.http as triton
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from mimeserve.archives.packaging import package
from mimeserve.cli.ports import reserve_port
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.servers import AsgiServer, Endpoint, unavailable

JAVA_EXAMPLE = Path(__file__).parents[2] / "model-archive/examples/Invoke.java"


@pytest.fixture(scope="module")
def ours_and_mlflows(tmp_path_factory):
    """One MLflow model, on the ASGI server and on `mlflow models serve`."""

    class Orders(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params):
            # By position, so that a column out of place shows.
            count, price, code = (model_input.iloc[:, place] for place in range(3))
            total = count * price + params["fee"]
            return model_input.assign(total=total, label=params["prefix"] + code)

    columns = Schema([ColSpec("long", "count"), ColSpec("double", "price"), ColSpec("string", "code")])
    params = ParamSchema([ParamSpec("fee", "double", 0.5), ParamSpec("prefix", "string", "#")])
    folder = tmp_path_factory.mktemp("mlflow") / "orders"
    signature = ModelSignature(columns, params=params)
    mlflow.pyfunc.save_model(folder, python_model=Orders(), signature=signature, pip_requirements=[])
    port = reserve_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", str(folder), "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with ExitStack() as stack:
        theirs = subprocess.Popen(command, cwd=folder.parent, env=env, start_new_session=True)
        stack.enter_context(theirs)
        stack.callback(os.killpg, theirs.pid, signal.SIGTERM)  # uvicorn is its child
        ours = stack.enter_context(AsgiServer(folder, env={"MIMESERVE_MLFLOW_CSV": "true"}))
        for _ in range(1200):
            with suppress(ConnectionError):
                if theirs.poll() is not None or Endpoint(f"http://127.0.0.1:{port}/ping").get().status == 200:
                    break
            time.sleep(0.1)
        yield ours.endpoint(), Endpoint(f"http://127.0.0.1:{port}/invocations")


NAMES, ORDERS = ["count", "price", "code"], [[2, 1.25, "a"], [3, 10.0, "é"]]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ORDERS]
BY_COLUMN = {name: [record[name] for record in RECORDS] for name in NAMES}
SHUFFLED = [{"extra": True, **dict(reversed(record.items()))} for record in RECORDS]


def split(records, **more):
    data = [list(record.values()) for record in records]
    return {"dataframe_split": {"columns": list(records[0]), "data": data, **more}}


@pytest.mark.parametrize(
    "document",
    [
        split(RECORDS),
        split(RECORDS, index=[7, 9]),
        split(SHUFFLED),
        split(RECORDS * 50),
        {"dataframe_records": RECORDS},
        {"dataframe_records": SHUFFLED},
        {"instances": RECORDS},
        {"instances": SHUFFLED},
        {"instances": BY_COLUMN},
        {"inputs": RECORDS},
        {"inputs": BY_COLUMN},
        {"inputs": {"extra": [0, 0], **dict(reversed(BY_COLUMN.items()))}},
        {"inputs": RECORDS[0]},
        {"inputs": BY_COLUMN, "params": {}},
        {"inputs": BY_COLUMN, "params": {"fee": 2}},
        split(RECORDS) | {"params": {"fee": 2.5, "prefix": "no. "}},
    ],
)
def test_the_same_reply_as_mlflow(ours_and_mlflows, document):
    ours, theirs = (each.post(json.dumps(document), JSON) for each in ours_and_mlflows)
    assert (ours.status, theirs.status) == (200, 200), (ours.body, theirs.body)
    assert (ours.content_type, ours.json()) == (theirs.content_type, theirs.json())


@pytest.mark.parametrize("body", ["count,price,code\n2,1.25,a\n3,10,b\n", "code,x,price,count\na,0,1.25,2\n"])
def test_csv_gets_mlflows_reply(ours_and_mlflows, body):
    ours, theirs = (each.post(body, CSV).json() for each in ours_and_mlflows)
    assert ours == theirs


@pytest.mark.parametrize(
    "document",
    [
        {"dataframe_records": [{"count": 1, "price": 1.0}]},
        split([RECORDS[0] | {"price": "dear"}]),
        {"dataframe_split": {"columns": NAMES}},
        {"inputs": BY_COLUMN, "params": {"fee": "none"}},
    ],
)
def test_both_refuse(ours_and_mlflows, document):
    for reply in (each.post(json.dumps(document), JSON) for each in ours_and_mlflows):
        assert reply.status in (400, 422), reply.body
        assert reply.json()["error_code"] in ("BAD_REQUEST", "INVALID_PARAMETER_VALUE")
        assert reply.json()["message"]


def test_where_mlflow_loses_information_and_we_do_not(ours_and_mlflows):
    ours, theirs = ours_and_mlflows
    fraction = json.dumps(split([RECORDS[0] | {"count": 1.9}]))
    assert theirs.post(fraction, JSON).json()["predictions"][0]["count"] == 1
    check_error(ours.post(fraction, JSON), 422, "input.not_an_integer", "1.9")

    no_header = "2,1.25,a\n3,10,b\n"
    assert theirs.post(no_header, CSV).status == 400
    assert [row["total"] for row in ours.post(no_header, CSV).json()["predictions"]] == [3, 30.5]

    misspelt = json.dumps({"inputs": BY_COLUMN, "params": {"fees": 2}})
    assert theirs.post(misspelt, JSON).json()["predictions"][0]["total"] == 3
    check_error(ours.post(misspelt, JSON), 422, "input.parameters", "'fees'")


DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
TENSORS = {dtype: np.array([[0, 1, 2], [3, 4, 100]], dtype) for dtype in DTYPES}
TENSORS["int64"][0, 0], TENSORS["uint64"][0, 0], TENSORS["float32"][0, 0] = -(2**63), 2**64 - 1, 0.1
TENSORS["words"] = np.array([[b"", "é".encode()], [b"007", b"a b"]], object)
REVERSE = """
    def model_fn(folder):
        def reverse(data):
            is_named = isinstance(data, dict)
            return {name: each[::-1] for name, each in data.items()} if is_named else data[::-1]
        return reverse
"""


@pytest.fixture(scope="module")
def reverser(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("reverser"), inference=REVERSE)


@pytest.fixture(scope="module", params=["asgi", "torchserve"])
def url(request, reverser):
    """Of a server whose "model" answers with the rows of each input in reverse."""
    if request.param == "asgi":
        yield request.getfixturevalue("asgi")(reverser).url
    else:
        package(reverser, archive := reverser.with_suffix(".mar"))
        server = request.getfixturevalue("torchserve")
        with server.model("model", archive):
            yield server.url


def connect(url):
    return closing(triton.InferenceServerClient(url.removeprefix("http://")))


def infer(url, tensors, binary=True, **options):
    inputs = [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in tensors.items()
    ]
    with connect(url) as client:
        return client.infer("model", inputs, **options)


def check_reversed(result, names):
    assert [output["name"] for output in result.get_response()["outputs"]] == list(names)
    for name in names:
        found, expected = result.as_numpy(name), TENSORS[name][::-1]
        if name == "words":  # the client gives text for JSON, and bytes for binary data
            found = np.frompyfunc(lambda each: each.encode() if isinstance(each, str) else each, 1, 1)(found)
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("binary_in", [True, False])
def test_triton_tensors(url, binary_in, binary_out):
    outputs = [triton.InferRequestedOutput(name, binary_out) for name in TENSORS]
    result = infer(url, TENSORS, binary_in, outputs=outputs, request_id="7")
    check_reversed(result, TENSORS)
    assert (result.get_response()["id"], result.get_response()["model_name"]) == ("7", "model")
    assert {"data" in output for output in result.get_response()["outputs"]} == {not binary_out}


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_triton_defaults_and_gzip(url, binary, compression):
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    check_reversed(infer(url, TENSORS, binary, **options), TENSORS)


def test_triton_chosen_outputs(url):
    outputs = [triton.InferRequestedOutput("words", False), triton.InferRequestedOutput("int8", True)]
    check_reversed(infer(url, TENSORS, outputs=outputs), ["words", "int8"])


@pytest.mark.parametrize("items", [[b"\xff\x00", b"\x89PNG"], [b"\xff\x00", b"text\x00"]])
def test_triton_bytes_that_are_not_text(url, items):
    result = infer(url, {"blobs": np.array(items, object)})
    assert result.as_numpy("output-0").tolist() == items[::-1]


@pytest.mark.parametrize(
    ("output", "status", "words"),
    [
        (triton.InferRequestedOutput("other"), "422", "found 'other'"),
        (triton.InferRequestedOutput("int8", class_count=2), "400", "classification"),
    ],
)
def test_triton_errors(url, output, status, words):
    with pytest.raises(InferenceServerException, match=words) as caught:
        infer(url, TENSORS, outputs=[output])
    assert caught.value.status() == status


def test_triton_health_and_metadata(ours_and_mlflows):
    with connect(ours_and_mlflows[0].url.removesuffix("/invocations")) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
        assert not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        inputs = client.get_model_metadata("model")["inputs"]
        assert [(each["name"], each["datatype"]) for each in inputs] == list(
            zip(NAMES, ["INT64", "FP64", "BYTES"], strict=True)
        )
        with pytest.raises(InferenceServerException, match="other"):
            client.get_model_metadata("other")


def test_the_java_example(url, monkeypatch):
    monkeypatch.delenv("JAVA_TOOL_OPTIONS")  # Java would announce them on standard error
    if not shutil.which("javac"):
        unavailable("running a Java source file needs a JDK")

    def run(*rows):
        command = ["java", JAVA_EXAMPLE, f"{url}/predictions/model", *rows]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    good, bad = run(), run("1,2\n3")
    assert good.returncode == 0, good.stderr
    assert json.loads(good.stdout) == [[6.7, 3.0, 5.2, 2.3], [5.1, 3.5, 1.4, 0.2]]
    assert (bad.returncode, json.loads(bad.stderr)["type"]) == (1, "csv.ragged")
