"""Run by an SDK's own Python: writes an artifact of each kind, and the request its client would send."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xgboost
from sagemaker.serve.builder.schema_builder import SchemaBuilder
from sagemaker.serve.detector.pickler import save_pkl, save_xgboost
from sagemaker.serve.marshalling.custom_payload_translator import CustomPayloadTranslator
from sagemaker.serve.model_format.mlflow.utils import _copy_directory_contents
from sagemaker.serve.model_server.torchserve.prepare import prepare_for_torchserve
from sagemaker.serve.spec.inference_spec import InferenceSpec
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from mimeserve.sagemaker import add_to

OUT, LOGGED, VERSION = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
if VERSION == "2":
    from sagemaker.serializers import JSONSerializer

    XGBOOST = "xgboost"
else:
    from sagemaker.core.serializers import JSONSerializer
    from sagemaker.serve.constants import Framework

    XGBOOST = Framework.XGBOOST


class Spec(InferenceSpec):
    """Fails unless it gets the kind of value that its sample is."""

    def __init__(self, kind, function):
        self.kind, self.function = kind, function

    def load(self, model_dir):
        return self.function

    def invoke(self, input_object, model):
        assert type(input_object) is self.kind, type(input_object)
        return model(input_object)


class Staged(Spec):
    def preprocess(self, input_data):
        return input_data + 1

    def postprocess(self, predictions):
        return None


class Pipes(CustomPayloadTranslator):
    def serialize_payload_to_bytes(self, payload):
        return "|".join(map(str, payload)).encode()

    def deserialize_payload_from_stream(self, stream):
        return [int(cell) for cell in stream.read().split(b"|")]


def imports_sdk(value):
    import sagemaker.serve  # noqa: F401


def build(name, held, schema, request, requirements=None):
    folder = OUT / name
    save_pkl(folder / "code", schema if held is None else (held, schema))
    prepare_for_torchserve(
        model_path=str(folder),
        shared_libs=[],
        dependencies={"auto": False, **(requirements or {})},
        session=None,
        image_uri="example/image",
        inference_spec=held if isinstance(held, InferenceSpec) else None,
    )
    writer = getattr(schema, "custom_input_translator", None) or schema.input_serializer
    reader = getattr(schema, "custom_output_translator", None) or schema.output_deserializer
    body = writer.serialize(request)
    (OUT / f"{name}.body").write_bytes(body.encode() if isinstance(body, str) else body)
    (OUT / f"{name}.json").write_text(
        json.dumps({"content_type": writer.CONTENT_TYPE, "accept": reader.ACCEPT})
    )


def build_spec(name, function, sample, request, kind=Spec, **translators):
    schema = SchemaBuilder(sample, function(sample), **translators)
    build(name, kind(type(sample), function), schema, request)


X, y = load_iris(return_X_y=True)
flowers, iris = X[[0, 60, 120]], SchemaBuilder(X[:1], y[:1])
rows = np.array([[1.0, 2.0], [3.0, 4.0]])
frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]})

build("estimator", LogisticRegression(max_iter=500).fit(X, y), iris, flowers, {"custom": ["scikit-learn"]})
_copy_directory_contents(LOGGED, str(OUT / "mlflow"))
build("mlflow", None, iris, flowers)
save_xgboost(OUT / "xgboost" / "code", xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y))
build("xgboost", XGBOOST, iris, flowers)

linear = torch.nn.Linear(2, 1, bias=False)
linear.weight.data = torch.tensor([[1.0, 10.0]])
module = torch.nn.Sequential(linear, torch.nn.Dropout(0.99))
build("module", module, SchemaBuilder(torch.ones(1, 2), torch.ones(1, 1)), torch.tensor(rows).float())

build_spec("array", lambda x: x * 2, rows[:1], rows, kind=Staged)
build_spec("tensor", lambda x: x * 2, torch.ones(1, 2), torch.tensor(rows).float())
build_spec("frame", lambda x: pd.DataFrame({"sum": x["a"] + x["b"]}), frame[:1], frame)
build("unnamed", Spec(pd.DataFrame, lambda x: x["b"].to_numpy()), SchemaBuilder(frame, frame[["b"]]), frame)
build_spec("text", lambda x: x.upper(), "hi", 'say "é"')
build_spec("bytes", lambda x: x[::-1], b"ab", b"/etc\xff")
build_spec("list", lambda x: [sum(row) for row in x], [[1, 2]], [[1, 2], [3, 4]])
build_spec("dict", lambda x: {"count": len(x["words"])}, {"words": ["a"]}, {"words": ["a", "b"]})
pipes = Pipes("text/pipes", "text/pipes")
build_spec("custom", lambda x: x[::-1], [1], [1, 2, 3], input_translator=pipes, output_translator=pipes)
build_spec("custom_in", lambda x: x[::-1], [1], [1, 2, 3], input_translator=pipes)

build("imports_sdk", Spec(np.ndarray, imports_sdk), iris, flowers)
build("holds_sdk", Spec(np.ndarray, lambda x: JSONSerializer().serialize(x)), iris, flowers)

add_to(OUT / "added")
build_spec("added", lambda x: pd.DataFrame({"sum": x["a"] + x["b"]}), frame[:1], frame)
