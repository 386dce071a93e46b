import pytest
from onnx import TensorProto

from mimeserve.testing import Client
from tests.support.artifacts import linear_folder, save_onnx
from tests.support.models import CSV, JSON, SCORES, check_error, make_folder

HOOK = """
    import onnxruntime
    def model_fn(folder):
        return onnxruntime.InferenceSession(folder + "/net.onnx", providers=["CPUExecutionProvider"])
"""


@pytest.mark.parametrize("inference", [None, HOOK])
def test_named_inputs_and_outputs(tmp_path, inference):
    inputs = [("ids", TensorProto.INT64, ["n"]), ("words", TensorProto.STRING, ["n"])]
    outputs = [("negated", TensorProto.INT64, ["n"]), ("same", TensorProto.STRING, ["n"])]
    nodes = [("Neg", ["ids"], ["negated"]), ("Identity", ["words"], ["same"])]
    save_onnx(make_folder(tmp_path, inference=inference) / "net.onnx", nodes, inputs, outputs)
    client = Client(tmp_path)
    reply = client.post('{"words": ["007", "b"], "ids": [9007199254740993, 2]}', JSON)
    assert reply.json() == {"negated": [-9007199254740993, -2], "same": ["007", "b"]}
    check_error(client.post('{"words": ["a"], "ids": [1.5]}', JSON), 422, "input.not_an_integer", "ids")


def test_columns_from_the_settings(tmp_path):
    make_folder(tmp_path, config={"handler": {"input": {"columns": dict.fromkeys("abc", "int64")}}})
    assert Client(linear_folder(tmp_path, "onnx")).post("c,b,a\n3,2,1\n6,5,4\n", CSV).json() == SCORES


def test_a_shared_dimension_is_not_broadcast(tmp_path):
    a, b, total = ((name, TensorProto.FLOAT, ["N"]) for name in ("a", "b", "total"))
    save_onnx(tmp_path / "net.onnx", [("Add", ["a", "b"], ["total"])], [a, b], [total])
    client = Client(tmp_path)
    assert client.post('{"a": [1, 2], "b": [3, 4]}', JSON).json() == [4, 6]
    check_error(client.post('{"a": [1, 2], "b": [3]}', JSON), 422, "input.shape", "like 'a'")
