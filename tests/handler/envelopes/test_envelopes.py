import json
from typing import get_args

import numpy as np
import pytest
import torch
import transformers
from onnx import TensorProto

from mimeserve import RequestError
from mimeserve.handler.config.settings import Settings
from mimeserve.handler.envelopes.detection import ENVELOPES
from mimeserve.handler.signatures import Columns, Spec
from mimeserve.serializers.limits import Limits
from mimeserve.serializers.values import value_of
from mimeserve.testing import Client
from tests.support.artifacts import linear_folder, save_onnx, sst2_folder
from tests.support.cases import TENSOR
from tests.support.fast_paths import plain_paths
from tests.support.models import CSV, JSON, ROWS, SCORES, check_error, linear, make_folder

ECHO = "def model_fn(model_dir): return lambda data: data"
LENGTH = "Inference-Header-Content-Length"
BATCH = {"handler": {"input": {"tensor": {"dtype": "float32", "shape": [-1, 3]}}}}
PEOPLE = {"handler": {"input": {"columns": {"age": "int64", "city": "str"}}}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Client(make_folder(tmp_path_factory.mktemp("linear"), linear(), config=BATCH))


def post(client, document, content_type=JSON):
    return client.post(json.dumps(document), content_type)


def post_binary(client, document, tail):
    head = json.dumps(document).encode()
    return client.post(head + tail, headers={LENGTH: str(len(head))})


def test_the_setting_names_every_envelope():
    assert set(get_args(Settings.__annotations__["envelope"])) == {"auto", "none", *ENVELOPES}


def test_csv_gets_mlflows_dialect_only_by_the_setting(client, serve):
    assert client.post("1,2,3\n4,5,6", CSV).json() == SCORES
    mlflow = serve(linear(), config={"handler": BATCH["handler"] | {"mlflow_csv": True}})
    assert mlflow.post("1,2,3\n4,5,6", CSV).json() == {"predictions": SCORES}
    assert mlflow.post("1,2,3", CSV, CSV).body == b"321.0,6.0\n"
    assert post(mlflow, ROWS).json() == mlflow.post("1,2,3\n4,5,6", f"{CSV}; envelope=none").json() == SCORES
    refusal = mlflow.post("1,2,3\n4,1e39,6", CSV)
    check_error(refusal, 422, "input.out_of_range", "row 2, column 2")
    assert refusal.json()["error_code"] == "BAD_REQUEST"


@pytest.mark.parametrize("data", [TENSOR["data"], ROWS])
def test_v2(client, data):
    output = {"name": "output-0", "shape": [2, 2], "datatype": "FP32", "data": [321, 6, 654, 15]}
    reply = post(client, {"id": "7", "inputs": [TENSOR | {"data": data}]})
    assert reply.json() == {"model_name": "model", "id": "7", "outputs": [output]}


def test_v2_binary_text_and_chosen_outputs(serve):
    inputs = [
        {"name": "city", "shape": [2, 1], "datatype": "BYTES", "parameters": {"binary_data_size": 11}},
        {"name": "age", "shape": [2], "datatype": "INT8", "data": [3, 4]},
    ]
    outputs = [{"name": "age"}, {"name": "city", "parameters": {"binary_data": True}}]
    tail = b"\1\0\0\0a\2\0\0\0\xc3\xa9"
    client = serve(inference=ECHO, config=PEOPLE)
    reply = post_binary(client, {"inputs": inputs, "outputs": outputs}, tail)
    length = int(reply.headers[LENGTH])
    age, city = json.loads(reply.body[:length])["outputs"]
    assert (age["datatype"], age["data"], city["datatype"], reply.body[length:]) == (
        "INT64",
        [3, 4],
        "BYTES",
        tail,
    )
    unknown = post_binary(client, {"inputs": inputs, "outputs": [{"name": "x"}]}, tail)
    check_error(unknown, 422, "envelope.unknown_output", "'age', 'city'")
    for wrong in (tail[:-1], tail + b"!", b"\xff" * 11):
        assert "error" in check_error(
            post_binary(client, {"inputs": inputs}, wrong), 400, "envelope.malformed"
        )


@pytest.mark.parametrize(
    ("document", "place"),
    [
        ({"inputs": [TENSOR | {"datatype": "FP8"}]}, "$.inputs[0].datatype"),
        ({"inputs": [TENSOR | {"shape": [-1, 3]}]}, "$.inputs[0].shape"),
        ({"inputs": [TENSOR | {"data": [[1, 2], [3, 4], [5, 6]]}]}, "$.inputs[0].data"),
        ({"inputs": [TENSOR | {"datatype": "INT8", "data": [0.5] * 6}]}, "$.inputs[0].data[0]"),
        ({"inputs": [{"name": "x", "shape": [1]}]}, "$.inputs[0].datatype"),
        ({"inputs": [TENSOR, TENSOR]}, "$.inputs[1].name"),
        ({"inputs": [TENSOR], "outputs": "all"}, "$.outputs"),
        ({"inputs": [TENSOR], "parameters": {"binary_data_output": "no"}}, "$.parameters.binary_data_output"),
        (
            {"inputs": [TENSOR], "outputs": [{"name": "y", "parameters": {"shared_memory_region": "r"}}]},
            "$.outputs[0].parameters.shared_memory_region",
        ),
        ({"dataframe_split": ROWS}, "$.dataframe_split"),
        ({"dataframe_split": {"columns": ["a"]}}, "$.dataframe_split.data"),
        ({"dataframe_split": {"columns": ["a"], "data": ROWS}}, "$.dataframe_split.data[0]"),
        ({"dataframe_records": ROWS}, "$.dataframe_records"),
        ({"instances": 3}, "$.instances"),
        ({"instances": ROWS, "params": []}, "$.params"),
        ({"samples": []}, "$.samples"),
    ],
)
def test_a_malformed_envelope_names_the_key(client, document, place):
    error = check_error(post(client, document), 400, "envelope.malformed", "expected")
    assert error["location"] == {"path": place}


@pytest.mark.parametrize(
    ("document", "place", "fields"),
    [
        ({"instances": [[1, "x", 3]]}, "$.instances[0][1]", {"error", "error_code"}),
        ({"inputs": [[1, "x", 3]]}, "$.inputs[0][1]", {"error_code"}),
        ({"inputs": [[1, "x", 3]], "signature_name": ""}, "$.inputs[0][1]", {"error"}),
        ({"input_data": [[1, "x", 3]]}, "$.input_data[0][1]", set()),
        ({"samples": [[1, 2, 3], [1, "x", 3]]}, "sample 1: $.samples[1][1]", set()),
    ],
)
def test_errors_are_in_the_requests_dialect(client, document, place, fields):
    error = check_error(post(client, document), 422, "input.not_a_number", place)
    assert error.keys() - {"code", "type", "message", "location"} == fields
    assert error.get("error", error["message"]) == error["message"]


@pytest.mark.parametrize("rows", [2, 40])  # long lists come from the fast path as arrays
def test_every_dialect_gives_the_same_scores(client, rows):
    data, scores = ROWS * (rows // 2), SCORES * (rows // 2)
    frame = {"columns": ["a", "b", "c"], "index": list(range(rows)), "data": data}
    for document in [{"instances": data}, {"dataframe_split": frame}, {"samples": data}]:
        assert post(client, document).json()["predictions"] == scores
    assert post(client, {"input_data": frame}).json() == scores
    assert post(client, {"instances": [{"x": row} for row in data]}).json()["predictions"] == scores
    tensor = TENSOR | {"shape": [rows, 3], "data": np.ravel(data).tolist()}
    assert post(client, {"inputs": [tensor]}).json()["outputs"][0]["data"] == np.ravel(scores).tolist()


LONG = list(range(20))
BYTES = {"dtype": "uint8", "shape": [-1, 20]}


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize(
    "signature",
    [{"tensor": BYTES}, {"tensors": {"x": BYTES}}, {"columns": {"x": "int64"}}, {"columns": {"x": "str"}}],
)
@pytest.mark.parametrize("last", [LONG, [*LONG[1:], 300], LONG[1:], [LONG], {"y": LONG}, None])
def test_long_lists_get_the_reply_of_the_plain_path(serve, signature, rows, last):
    client, data = serve(inference=ECHO, config={"handler": {"input": signature}}), [LONG] * rows + [last]
    records = [{"x": row} for row in data]
    documents = [{key: value} for key in ("instances", "samples", "input_data") for value in (data, records)]
    for document in [records, *documents]:
        fast = post(client, document)
        with plain_paths():
            plain = post(client, document)
        assert (fast.status, fast.body) == (plain.status, plain.body)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("accept", [CSV, "application/jsonlines"])
def test_instances_with_long_lists_get_a_line_each(serve, rows, accept):
    client = serve(inference="def model_fn(_): return 1\ndef predict_fn(data, _): return data['x'].sum(-1)")
    reply = client.post(json.dumps({"instances": [{"x": LONG}] * rows}), JSON, accept)
    assert reply.body == b"190.0\n" * rows


@pytest.mark.parametrize("rows", [2, 40])
def test_pre_inference_gets_integers_as_they_were_sent(serve, rows):
    hook = "def pre_inference(sample, _): return [[10, 20, 30][sample['x'][1]], 0, 0]"
    samples = [{"x": LONG}] * rows + [{"x": [0.5, 2, *LONG[2:]]}]
    reply = post(serve(linear(), hook), {"samples": samples})
    assert reply.json()["predictions"] == [[20, 20]] * rows + [[30, 30]]


def test_a_fault_in_a_batch_of_samples_names_its_sample(serve):
    client = serve(inference=ECHO, config={"handler": {"input": {"tensor": BYTES}}})
    reply = post(client, {"samples": [LONG] * 20_000 + [[*LONG[1:], 300]]})
    check_error(reply, 422, "input.out_of_range", "sample 20000: $.samples[20000][19]", "found 300")
    assert reply.json()["location"]["sample"] == 20_000


def test_a_column_of_any_type_refuses_a_list_that_was_read_as_an_array():
    with pytest.raises(RequestError, match=r"\$\[0\]\.x: expected one value, found \["):
        Columns({"x": Spec()}).conform(value_of([{"x": np.array(LONG)}]), Limits())


def test_an_integer_column_is_never_truncated(serve):
    frame = {"columns": ["city", "age"], "data": [["x", 1.9]]}
    reply = post(serve(inference=ECHO, config=PEOPLE), {"dataframe_split": frame})
    check_error(reply, 422, "input.not_an_integer", "$.dataframe_split.data[0].age")


def test_when_there_is_no_envelope(serve):
    document = {"instances": [1]}
    assert post(serve(inference=ECHO), document, f"{JSON}; envelope=none").json() == document
    for handler in [
        {"envelope": "none"},
        {"input": {"json": {}}},
        {"input": {"tensors": {"instances": "int64"}}},
    ]:
        assert post(serve(inference=ECHO, config={"handler": handler}), document).json() == document
    assert post(serve(inference=ECHO), {"inputs": 1, "mask": 2}).json() == {"inputs": 1, "mask": 2}


def test_a_named_envelope(serve):
    client = serve(inference=ECHO, config={"handler": {"input": {"json": {}}, "envelope": "tfserving"}})
    assert post(client, {"inputs": {"a": 1}}).json() == {"outputs": {"a": 1}}
    check_error(post(client, [1]), 400, "envelope.malformed", "'inputs'")
    check_error(post(client, [1], f"{JSON}; envelope=soap"), 400, "media.bad_parameter", "cortex")


class Times(torch.nn.Module):
    def forward(self, x, times: int = 1):
        return x * times


def test_parameters_are_keyword_arguments(serve):
    client = serve(Times())
    assert post(client, {"inputs": [2], "parameters": {"times": 3}}).json() == [6]
    for params in [{"times": 1.5}, {"other": 1}, {"x": 1}]:
        check_error(post(client, {"inputs": [2], "params": params}), 422, "input.parameters")
    hooked = serve(Times(), "def predict_fn(data, model): return model(data)")
    check_error(post(hooked, {"inputs": [2], "params": {"times": 3}}), 422, "input.parameters")


def test_cortex_hooks(serve):
    code = """
        def pre_inference(sample, metadata):
            assert metadata[0].shape == (-1, 3)
            return [sample[key] for key in "abc"]
        def post_inference(result, metadata):
            return {"best": result.max()}
        """
    client, sample = serve(linear(), code, BATCH), {"a": 1, "b": 2, "c": 3}
    assert post(client, {"samples": [sample]}).json() == {
        "predictions": [{"best": 321}],
        "resource_id": "model",
    }
    check_error(post(client, {"samples": [sample, {}]}), 400, "hook.unreadable", "sample 1: pre_inference")


@pytest.mark.parametrize("sample", ["[sample['a'], 2, 3]", "{'x': [[sample['a'], 2, 3]]}"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_cortex_hooks_get_an_onnx_sessions_outputs(tmp_path, sample, outputs):
    code = f"""
        def pre_inference(sample, metadata):
            assert [(each.name, each.type) for each in metadata] == [("x", "tensor(float)")]
            return {sample}
        def post_inference(result, metadata):
            return {{each.name: output[0] for each, output in zip(metadata, result, strict=True)}}
        """
    x, y, z = ((name, TensorProto.FLOAT, ["rows", 3]) for name in "xyz")
    nodes = [("Neg", ["x"], ["y"]), ("Abs", ["x"], ["z"])]
    save_onnx(make_folder(tmp_path, inference=code) / "net.onnx", nodes[:outputs], [x], [y, z][:outputs])
    expected = [dict([("y", [-a, -2, -3]), ("z", [a, 2, 3])][:outputs]) for a in (1, 7)]
    assert post(Client(tmp_path), {"samples": [{"a": 1}, {"a": 7}]}).json()["predictions"] == expected


def test_cortex_samples_keyed_by_an_onnx_input(tmp_path):
    reply = post(Client(linear_folder(tmp_path, "onnx")), {"samples": [{"x": row} for row in ROWS]})
    assert reply.json()["predictions"] == SCORES


def test_hugging_face_requests_to_a_pipeline():
    direct, texts = transformers.pipeline("text-classification", sst2_folder()), ["A lovely film", "Dull"]
    with Client(sst2_folder()) as client:
        for inputs in (texts[0], texts, {"text": texts[0], "text_pair": texts[1]}):
            assert post(client, {"inputs": inputs}).json() == direct(inputs)
        document = {"inputs": texts, "parameters": {"top_k": 2}, "options": {"wait_for_model": True}}
        assert post(client, document).json() == direct(texts, top_k=2)
        reply = post(client, {"inputs": texts, "parameters": {"topk": 2}})
        assert "topk" in check_error(reply, 422, "input.parameters")["error"]
