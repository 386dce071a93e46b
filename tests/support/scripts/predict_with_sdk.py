"""Run by SDK 2.x's Python: calls two local endpoints with its Predictor, and prints what came back."""

import json
import sys
from pathlib import Path

import boto3
import cloudpickle
import numpy as np
import pandas as pd
from sagemaker import Predictor, Session
from sagemaker.deserializers import CSVDeserializer, JSONDeserializer, NumpyDeserializer
from sagemaker.serializers import CSVSerializer, JSONSerializer, NumpySerializer

built, iris_url, frame_url, flowers = Path(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4])


def predict(url, data, serializer, deserializer):
    runtime = boto3.client("sagemaker-runtime", endpoint_url=url)
    session = Session(
        sagemaker_client=boto3.client("sagemaker", endpoint_url=url), sagemaker_runtime_client=runtime
    )
    return Predictor("model", session, serializer, deserializer).predict(data)


def translators(name):
    """The pair that ModelBuilder gives its Predictor."""
    held = cloudpickle.loads((built / name / "code" / "serve.pkl").read_bytes())
    schema = held[1] if isinstance(held, tuple) else held
    return schema.input_serializer, schema.output_deserializer


pairs = [translators("mlflow")] + [
    (serializer(), deserializer())
    for serializer in (JSONSerializer, CSVSerializer, NumpySerializer)
    for deserializer in (JSONDeserializer, CSVDeserializer, NumpyDeserializer)
]
labels = [np.array(predict(iris_url, np.array(flowers), *pair), int).ravel().tolist() for pair in pairs]
frame = predict(frame_url, pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]}), *translators("added"))
print(json.dumps({"labels": labels, "frame": frame.to_dict("list")}))
