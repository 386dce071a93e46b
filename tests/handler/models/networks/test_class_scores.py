"""Labels and probabilities of torch and ONNX classifiers."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, make_folder

ROWS = [[1.0, -2.0], [-3.0, 0.5], [0.25, 4.0]]
NAMES = ["cat", "dog", "eel"]


def layer(width):
    torch.manual_seed(1)
    return torch.nn.Linear(2, width).requires_grad_(False)


def columns(client, parameters, body=None):
    reply = client.post(body or json.dumps(ROWS), CSV if body else JSON, f"{JSON};{parameters}")
    assert reply.status == 200, reply.body
    return {name: [row[name] for row in reply.json()] for name in reply.json()[0]}


@pytest.mark.parametrize(
    "names",
    [
        {"2": "eel", "0": "cat", "1": "dog"},
        {str(at): [f"n0{at}", name] for at, name in enumerate(NAMES)},
        {"object_type_names": NAMES},
    ],
)
def test_logits(serve, names):
    client = serve(layer(3), config={"handler": {"logits": True}}, index_to_name_json=json.dumps(names))
    logits = layer(3)(torch.tensor(ROWS))
    found = columns(client, "output=label+probabilities+score+probability")
    assert found["label"] == [NAMES[at] for at in logits.argmax(1)]
    assert found["probability"] == pytest.approx(logits.softmax(1).max(1).values.tolist())
    for at, name in enumerate(NAMES):
        assert found[f"probability_{name}"] == pytest.approx(logits.softmax(1)[:, at].tolist())
        assert found[f"score_{name}"] == pytest.approx(logits[:, at].tolist())
    assert client.post(json.dumps(ROWS[0]), JSON, f"{JSON};output=label").json() == {
        "label": found["label"][0]
    }


def test_classes_may_share_a_name(serve):
    names = json.dumps({"object_type_names": ["crane", "eel", "crane"]})
    client = serve(torch.nn.Flatten(), config={"handler": {"logits": False}}, index_to_name_json=names)
    assert columns(client, "output=label+probability+probabilities", "0.625,0.25,0.125") == {
        "label": ["crane"],
        "probability": [0.625],
        "probability_crane_0": [0.625],
        "probability_eel": [0.25],
        "probability_crane_2": [0.125],
    }


@pytest.mark.parametrize("last", [torch.nn.Identity(), torch.nn.Flatten(0), torch.nn.Sigmoid()])
def test_one_number_for_two_classes(serve, last):
    settings = {"logits": not isinstance(last, torch.nn.Sigmoid), "keep": ["id"]}
    client = serve(torch.nn.Sequential(layer(1), last), config={"handler": settings})
    second = layer(1)(torch.tensor(ROWS)).sigmoid()[:, 0]
    reply = client.post('{"id": 7, "a": 1, "b": -2}', JSON, f"{JSON};output=label")
    assert reply.json() == {"id": 7, "label": int(second[0] > 0.5)}
    body = "id,a,b\n" + "".join(f"0{at}x,{a},{b}\n" for at, (a, b) in enumerate(ROWS))
    assert columns(client, "output=label+probabilities", body) == {
        "id": ["00x", "01x", "02x"],
        "label": (second > 0.5).int().tolist(),
        "probability_0": pytest.approx((1 - second).tolist()),
        "probability_1": pytest.approx(second.tolist()),
    }


@pytest.mark.parametrize(
    ("settings", "names", "words"),
    [
        ({}, "{}", "set logits"),
        ({"logits": False}, '{"object_type_names": ["a", "b", "c"]}', "expected probabilities"),
        ({"logits": True}, '{"0": "a", "1": "b"}', "names the classes"),
        ({"logits": True}, "[", "not JSON"),
    ],
)
def test_refusals_leave_plain_requests_alone(serve, settings, names, words):
    client = serve(layer(3), config={"handler": settings}, index_to_name_json=names)
    reply = client.post(json.dumps(ROWS), JSON, f"{JSON};output=probabilities")
    assert (reply.status, words in reply.json()["message"]) == (406, True), reply.body
    assert client.post(json.dumps(ROWS), JSON).status == 200


def test_a_setting_needs_logits(serve):
    with pytest.raises(LoadError, match="set logits"):
        serve(layer(3), config={"handler": {"output": ["probabilities"]}})


@pytest.mark.parametrize("has_zipmap", [False, True])
@pytest.mark.parametrize("classes", [[1, 2, 7], NAMES])
def test_a_converted_estimator(tmp_path, classes, has_zipmap):
    """The graph is as skl2onnx writes a LogisticRegression."""
    is_text, weights = classes is NAMES, layer(3).weight.numpy()
    kind, ml = TensorProto.STRING if is_text else TensorProto.INT64, {"domain": "ai.onnx.ml"}
    attributes = {"classlabels_strings" if is_text else "classlabels_ints": classes, **ml}
    attributes |= {
        "coefficients": weights.ravel().tolist(),
        "intercepts": [0.0] * 3,
        "post_transform": "SOFTMAX",
    }
    nodes = [helper.make_node("LinearClassifier", ["X"], ["label", "probabilities"], **attributes)]
    second = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, 3])
    if has_zipmap:
        keys = {"classlabels_strings" if is_text else "classlabels_int64s": classes}
        nodes.append(helper.make_node("ZipMap", ["probabilities"], ["output_probability"], **keys, **ml))
        each = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        second = helper.make_value_info("output_probability", helper.make_sequence_type_proto(each))
    given = helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 2])
    graph = helper.make_graph(
        nodes, "g", [given], [helper.make_tensor_value_info("label", kind, [None]), second]
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(
        helper.make_model(graph, opset_imports=sets, ir_version=8), make_folder(tmp_path) / "model.onnx"
    )
    client, wanted = Client(tmp_path), torch.tensor(np.array(ROWS) @ weights.T).softmax(1)
    assert columns(client, "output=label+probabilities") == {
        "label": [classes[at] for at in wanted.argmax(1)],
        **{
            f"probability_{name}": pytest.approx(wanted[:, at].tolist(), rel=1e-5)
            for at, name in enumerate(classes)
        },
    }
    assert columns(client, "keep=id", "id,a,b\n007,1,-2\n") == {
        "id": ["007"],
        "label": [classes[wanted[0].argmax()]],
    }
