"""The setting `stock_toolkit`, against the stock toolkit's own Transformer and default hooks."""

import itertools

import numpy as np
import pytest
from sagemaker_inference.transformer import Transformer
from sagemaker_pytorch_serving_container.default_pytorch_inference_handler import (
    DefaultPytorchInferenceHandler,
)
from ts.context import Context, RequestProcessor

from tests.support.models import CSV, JSON, NPY, linear, npy

STOCK = {"handler": {"stock_toolkit": True}}
BODIES = [
    (b"0.1,0.2,0.3", CSV),
    (b"0.1\n0.2\n0.3\n", CSV),
    (b"0.1,0.2,0.3\n4.5,5.5,6.5", CSV),
    (b"[[0.1, 0.2, 0.3]]", JSON),
    (b"[0.1, 0.2, 0.3]", JSON),
    (npy([[0.1, np.nan, 0.3], [np.inf, 1, 1]], "f4"), NPY),
]
SCRIPTS = {
    "none": "",
    "shape": "def predict_fn(data, model): return list(data.shape)",
    "integers": "def predict_fn(data, model): return data.nan_to_num(0, 0).int()",
    "array": "def predict_fn(data, model): return model(data).detach().numpy()",
    "formulas": "def predict_fn(data, model): return ['=1+1', 'é']",
    "output_fn": "def output_fn(prediction, accept): return str(prediction.tolist()).encode()",
}


def stock(script, body, content_type, accept):
    """The status, type and body that the toolkit hands to TorchServe."""
    exec(script, hooks := {})
    transformer = Transformer(defaults := DefaultPytorchInferenceHandler())
    transformer._initialized, transformer._model = True, linear()
    transformer._transform_fn = transformer._default_transform_fn
    for name in ("input_fn", "predict_fn", "output_fn"):
        setattr(transformer, f"_{name}", hooks.get(name, getattr(defaults, f"default_{name}")))
    context = transformer._context = Context("model", "", {}, 1, None, "")
    context.request_ids = {0: "id"}
    context.request_processor = [RequestProcessor({"Content-Type": content_type, "Accept": accept})]
    (reply,) = transformer.transform([{"body": body}], context)
    reply = reply.encode() if isinstance(reply, str) else reply
    return context.get_response_status(0)[0], context.get_response_content_type(0), reply


@pytest.mark.parametrize("name", SCRIPTS)
def test_replies_are_the_toolkits_byte_for_byte(serve, name):
    client = serve(linear(), SCRIPTS[name], STOCK)
    accepts = [f"{CSV}, {JSON};q=0.5"] if name == "output_fn" else [JSON, CSV, NPY]
    for (body, content_type), accept in itertools.product(BODIES, accepts):
        reply, expected = (
            client.post(body, content_type, accept),
            stock(SCRIPTS[name], body, content_type, accept),
        )
        assert expected[0] == 200
        assert (reply.status, reply.content_type, reply.body) == expected, (body, accept)


@pytest.mark.parametrize(
    "sent",
    [(b"[[1,", JSON, JSON), (b"[[1, 2]]", JSON, JSON), (b"1", "a/b", JSON), (b"[[1, 2, 3]]", JSON, "a/b")],
)
def test_a_clients_mistake_is_a_500(serve, sent):
    assert serve(linear(), None, STOCK).post(*sent).status == stock("", *sent)[0] == 500


def test_pickles_are_still_refused(serve):
    reply = serve(linear(), None, STOCK).post(npy([[1, 2, 3]], object), NPY)
    assert reply.status == 500 and "pickle" in reply.json()["message"]


def test_a_refusal_that_becomes_a_500_keeps_its_envelopes_fields(serve):
    reply = serve(linear(), config=STOCK).post('{"dataframe_split": 7}', "application/json")
    assert (reply.status, reply.json()["error_code"]) == (500, "INTERNAL_ERROR")
