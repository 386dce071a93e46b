import collections
import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from transformers.modeling_outputs import SequenceClassifierOutput

from mimeserve import RequestError, encode
from tests.support.models import CSV, JSON, NPY, read

Pair = collections.namedtuple("Pair", "label score")


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    best: np.int64


# Each prediction as JSON, as CSV with a header, and as NPY. None is a 406.
PREDICTIONS = [
    (
        torch.tensor([[0.1, 2]], requires_grad=True) * 1,
        "[[0.1,2.0]]",
        "0,1\n0.1,2.0\n",
        [[np.float32(0.1), 2]],
    ),
    (torch.tensor([1.5], dtype=torch.bfloat16), "[1.5]", "0\n1.5\n", [1.5]),
    (torch.eye(2).to_sparse(), "[[1.0,0.0],[0.0,1.0]]", "0,1\n1.0,0.0\n0.0,1.0\n", [[1, 0], [0, 1]]),
    (scipy.sparse.csr_matrix([[0, 2]]), "[[0,2]]", "0,1\n0,2\n", [[0, 2]]),
    (torch.tensor(3), "3", "0\n3\n", 3),
    (np.float32(0.1), "0.1", "0\n0.1\n", np.float32(0.1)),
    (True, "true", "0\ntrue\n", True),
    ("é", '"é"', "0\né\n", "é"),
    (np.array(["a", 'b,"c'], object), '["a","b,\\"c"]', '0\na\n"b,""c"\n', ["a", 'b,"c']),
    ([np.str_("a"), np.str_("")], '["a",""]', '0\na\n""\n', ["a", ""]),
    ([np.int64(1), np.int64(2)], "[1,2]", "0\n1\n2\n", [1, 2]),
    ([torch.ones(2), torch.zeros(2)], "[[1.0,1.0],[0.0,0.0]]", "0,1\n1.0,1.0\n0.0,0.0\n", [[1, 1], [0, 0]]),
    ({"a": np.float32(0.1), np.int64(2): np.bool_(1)}, '{"a":0.1,"2":true}', "a,2\n0.1,true\n", None),
    ((np.array([1, 2]), np.ones((2, 2), int)), "[[1,2],[[1,1],[1,1]]]", "0,1_0,1_1\n1,1,1\n2,1,1\n", None),
    (Pair("x", 0.5), '{"label":"x","score":0.5}', "label,score\nx,0.5\n", None),
    ([Pair("x", np.float32(0.1))], '[{"label":"x","score":0.1}]', "label,score\nx,0.1\n", None),
    ([("x", 1), ("y", 2)], '[["x",1],["y",2]]', "0,1\nx,1\ny,2\n", None),
    (Result(torch.ones(1, 1), np.int64(0)), '{"scores":[[1.0]],"best":0}', "scores,best\n1.0,0\n", None),
    (SequenceClassifierOutput(logits=torch.ones(1, 1)), '{"logits":[[1.0]]}', "logits\n1.0\n", [[1]]),
    (pd.Series([1.5, None]), "[1.5,null]", "0\n1.5\nnan\n", [1.5, np.nan]),
    (pd.DataFrame({"a": [1], "b": [0.5]}), '[{"a":1,"b":0.5}]', "a,b\n1,0.5\n", [[1, 0.5]]),
    (
        pd.DataFrame({"a": [2**53 + 1], "b": [0.5]}),
        f'[{{"a":{2**53 + 1},"b":0.5}}]',
        f"a,b\n{2**53 + 1},0.5\n",
        None,
    ),
    (
        pd.DataFrame({"n": pd.array([None], "Int64"), "t": ["x"], "d": pd.to_datetime(["2024-03-31"])}),
        '[{"n":null,"t":"x","d":"2024-03-31"}]',
        "n,t,d\n,x,2024-03-31\n",
        None,
    ),
    (pd.Series({"cat": 0.1}), '[{"index":"cat","value":0.1}]', "index,value\ncat,0.1\n", None),
    ({"n": pd.NA, "t": pd.Timedelta("90s")}, '{"n":null,"t":"PT90S"}', "n,t\n,PT90S\n", None),
    ([[1, 2], [3]], "[[1,2],[3]]", None, None),
    ({"a": {"b": [1]}}, '{"a":{"b":[1]}}', None, [1]),
    (np.array([1j]), None, None, [1j]),
]


def written(prediction, accept):
    try:
        return encode(prediction, accept)[0]
    except RequestError as error:
        assert (error.status, error.type) == (406, "media.cannot_hold")
        return None


@pytest.mark.parametrize(("prediction", "as_json", "as_csv", "as_npy"), PREDICTIONS)
def test_prediction(prediction, as_json, as_csv, as_npy):
    assert written(prediction, JSON) == (as_json and as_json.encode())
    assert written(prediction, f"{CSV}; header=present") == (as_csv and as_csv.encode())
    body = written(prediction, NPY)
    np.testing.assert_equal(body and read(body, NPY), as_npy)
