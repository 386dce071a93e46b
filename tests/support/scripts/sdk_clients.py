"""Run by SDK 2.x's Python: calls two local endpoints with each of its clients, and prints what came back."""

import json
import sys
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from botocore.exceptions import ClientError
from sagemaker import Predictor, Session
from sagemaker import base_deserializers as readers
from sagemaker import base_serializers as writers

numbers_url, text_url, rows = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
np.save("rows.npy", rows)

SENT = {
    "CSV": (writers.CSVSerializer(), rows),
    "CSV of a frame": (writers.CSVSerializer(), pd.DataFrame(rows, columns=list("abc"))),
    "Numpy": (writers.NumpySerializer(), rows),
    "JSON": (writers.JSONSerializer(), np.array(rows)),
    "JSONLines": (writers.JSONLinesSerializer(), rows),
    "Identity": (writers.IdentitySerializer(), Path("rows.npy").read_bytes()),
    "SparseMatrix": (writers.SparseMatrixSerializer(), scipy.sparse.csr_matrix(rows)),
    "Data": (writers.DataSerializer(), "rows.npy"),
    "TorchTensor": (writers.TorchTensorSerializer(), torch.tensor(rows)),
}
READ = {
    "String": (readers.StringDeserializer(), json.loads),
    "Bytes": (readers.BytesDeserializer(), json.loads),
    "CSV": (readers.CSVDeserializer(), lambda cells: np.array(cells, float).tolist()),
    "Stream": (readers.StreamDeserializer(), lambda pair: json.load(pair[0])),
    "Numpy": (readers.NumpyDeserializer(), np.ndarray.tolist),
    "NPZ": (readers.NumpyDeserializer(accept="application/x-npz"), lambda named: named["arr_0"].tolist()),
    "JSON": (readers.JSONDeserializer(), list),
    "Pandas": (readers.PandasDeserializer(), lambda frame: frame.to_numpy().tolist()),
    "JSONLines": (readers.JSONLinesDeserializer(), list),
    "TorchTensor": (readers.TorchTensorDeserializer(), torch.Tensor.tolist),
}


def connect(url):
    runtime = boto3.client("sagemaker-runtime", endpoint_url=url)
    return Session(
        sagemaker_client=boto3.client("sagemaker", endpoint_url=url), sagemaker_runtime_client=runtime
    )


def predict(session, serializer, data, deserializer, finish):
    try:
        return finish(Predictor("model", session, serializer, deserializer).predict(data))
    except ClientError as error:
        return str(error)


numbers, text = connect(numbers_url), connect(text_url)
results = {sent: {read: predict(numbers, *SENT[sent], *READ[read]) for read in READ} for sent in SENT}
results["String"] = predict(text, writers.StringSerializer(), "café, 1", readers.JSONDeserializer(), str)
print(json.dumps(results))
