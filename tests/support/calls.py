"""Each kind of user code, written so that it adds a line to a file whenever it is called."""

from collections import Counter
from typing import NamedTuple

import cloudpickle
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from tests.support.models import CSV, JSON, linear, make_folder

COUNT = """
def count(name):
    with open({log!r}, "a") as log:
        print(name, file=log)
"""
PREDICT = "def predict_fn(data, model):\n count('predict_fn')\n return {}\n"
HOOKS = f"""
import json, torch
def input_fn(body, content_type):
 count('input_fn')
 return torch.tensor(json.loads(body), dtype=torch.float32)
{PREDICT.format("model(data)")}
def output_fn(prediction, accept):
 count('output_fn')
 return json.dumps(prediction.tolist())
"""
TRANSFORM = """
import json
def transform_fn(model, body, content_type, accept):
 count('transform_fn')
 return json.dumps(1 / json.loads(body))
"""
SUBCLASS = """
from mimeserve.handler import Handler
class Own(Handler):
 def inference(self, data):
  count('inference')
  return self.model(data)
"""
STOCK = """
def handle(rows, context):
 for row in rows or ():
  count('handle')
 return rows and [1 / row["body"]["n"] for row in rows]
"""
FORMAT = """
from mimeserve import CannotHold, Serializer, registry
class Own(Serializer):
 media_type = "text/x-own"
 def decode(self, body, options):
  count('decode')
  return [list(map(float, body.split()))]
 def encode(self, value, options):
  count('encode')
  return b"own"
registry.register(Own())
"""
FROM_HUGGING_FACE = "if 0:\n import transformers\ndef model_fn(_): return None\n"
HELPER = "def inputs_of(data): return data.pop('inputs')\n"
USERS = pd.DataFrame({"age": [20.0, 30, 45], "spend": [1.5, 7, 3]})
BY_NAME = make_pipeline(make_column_transformer(("passthrough", ["spend", "age"])), Ridge()).fit(
    USERS, [1, 2, 4]
)
ROW, SHORT_ROW = ("[[1, 2, 3]]", JSON), ("[[1, 2]]", JSON)


class Kind(NamedTuple):
    code: str
    good: list
    """Requests that get a 200, and call each of `calls` once."""
    bad: list
    """Requests that fail in the code, and call each of `calls` but output_fn and encode once."""
    calls: tuple = ("predict_fn",)
    file: str = "inference"


KINDS = {
    "hooks": Kind(HOOKS, [ROW], [SHORT_ROW], ("input_fn", "predict_fn", "output_fn")),
    "transform_fn": Kind(TRANSFORM, [("2", JSON)], [("0", JSON)], ("transform_fn",)),
    "tensor": Kind(PREDICT.format("model(data)"), [ROW, ("1,2,3", CSV)], [SHORT_ROW]),
    "estimator": Kind(
        PREDICT.format("model.predict(data)"),
        [("spend,age\n1,20", CSV), ('[{"age": 20, "spend": 1}]', JSON), ("20,1", CSV)],
        [('[{"age": 20, "spend": null}]', JSON), ROW],
    ),
    "huggingface": Kind(
        FROM_HUGGING_FACE + HELPER + PREDICT.format("inputs_of(data).upper()"),
        [('{"inputs": "a"}', JSON)],
        [('{"inputs": [1]}', JSON), ('{"other": [1]}', JSON)],
    ),
    "subclass": Kind(SUBCLASS, [ROW], [SHORT_ROW], ("inference",), "handler_py"),
    "stock": Kind(STOCK, [('{"n": 2}', JSON)], [('{"n": 0}', JSON)], ("handle",), "handler_py"),
    "format": Kind(
        FORMAT, [("1 2 3", "text/x-own", "text/x-own")], [("1 2", "text/x-own")], ("decode", "encode")
    ),
}


def make(path, name, config=None):
    """The folder, and a function that says what has been called since it last said."""
    kind, log = KINDS[name], path.with_suffix(".log")
    example = dict(
        zip(["example_json"], [body for body, sent, *_ in kind.good if sent == JSON], strict=False)
    )
    files = {kind.file: COUNT.format(log=str(log)) + kind.code, **example}
    make_folder(path, None if name == "estimator" else linear(), config=config, **files)
    if name == "estimator":
        (path / "model.pkl").write_bytes(cloudpickle.dumps(BY_NAME))
    log.touch()

    def calls():
        found = Counter(log.read_text().split())
        log.write_text("")
        return found

    return path, calls


def check_one_call_each(name, post, calls):
    kind = KINDS[name]
    calls()  # those of the warm-up
    for request in kind.good:
        reply = post(*request)
        assert (reply.status, calls()) == (200, Counter(kind.calls)), (request, reply.body)
    for request in kind.bad:
        assert post(*request).status >= 400, request
        assert calls() == Counter(set(kind.calls) - {"output_fn", "encode"}), request
