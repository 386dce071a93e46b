import json

import pytest
import torch

from tests.support.models import CSV, JSON, NPY, linear, npy

MERGE = {"merge_batches": True}
COUNTING = """
import torch
from tests.support.models import linear

class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.rows = linear(), []

    def forward(self, x):
        self.rows.append(len(x))
        assert not (x == 13).any(), "unlucky"
        y = self.linear(x)
        return {result}

def model_fn(model_dir):
    return Counting()
"""


def batch(client, *requests):
    model = client.model
    responses = model(
        [model.request(body, {"Content-Type": content_type}) for body, content_type in requests]
    )
    return [json.loads(each.body) if each.status == 200 else each.status for each in responses]


@pytest.mark.parametrize("signature", [{}, {"input": {"tensor": {"dtype": "float32", "shape": [-1, 3]}}}])
def test_formats_and_row_counts_share_a_pass(serve, signature):
    client = serve(inference=COUNTING.format(result="{'y': y}"), config={"handler": MERGE | signature})
    replies = batch(
        client, (b"[[1,0,0]]", JSON), (b"[[", JSON), (b"2,0,0\n3.5,0,0", CSV), (npy([[4, 0, 0]], "f4"), NPY)
    )
    assert replies == [{"y": [[1, 1]]}, 400, {"y": [[2, 2], [3.5, 3.5]]}, {"y": [[4, 4]]}]
    assert batch(client, (b"[[1,0,0]]", JSON), (b"2,0,0", CSV)) == [{"y": [[1, 1]]}, {"y": [[2, 2]]}]
    assert client.model.info.model.rows == [1, 4, 2]  # the first pass shows how to split


def test_only_the_guilty_request_fails(serve):
    client = serve(inference=COUNTING.format(result="y"), config={"handler": MERGE})
    bodies = [b"[[1,0,0]]", b"[[13,0,0]]", b"[[1,0]]", b"[2,0,0]", b"[[1e39,0,0]]"]
    assert batch(client, *[(body, JSON) for body in bodies]) == [[[1, 1]], 500, 422, [2, 2], 422]


@pytest.mark.parametrize(
    "result",
    [
        "y.sum()",
        "[y, y * 2]",
        "(y, 'label')",
        "'ab'",
        "{}",
        "y.T",
        "y.T.tolist()",
        "torch.stack([y, -y])",
        "y[:, 0].squeeze()",
        "{'y': y, 'labels': ['a', 'b']}",
    ],
)
def test_a_result_that_does_not_split_by_rows(serve, result):
    client = serve(inference=COUNTING.format(result=result), config={"handler": MERGE})
    requests = [(b"[[1,0,0]]", JSON), (b"[[2,0,0]]", JSON)]
    assert batch(client, *requests) == [batch(client, request)[0] for request in requests]


def test_a_merged_pass_loses_no_digits(serve):
    client = serve(linear().double(), config={"handler": MERGE})
    for _ in range(2):  # before and after the model has refused float32
        assert batch(client, (b"[[0.1,0,0]]", JSON), (b"0.2,0,0", CSV)) == [[[0.1, 0.1]], [[0.2, 0.2]]]


def test_tables_and_flat_rows(serve):
    code = """
    class Upper(list):
        def __call__(self, frame):
            self.append(len(frame))
            return frame.assign(b=frame.a.str.upper())

    def model_fn(_): return Upper()
    """
    client = serve(inference=code, config={"handler": MERGE | {"input": {"columns": {"a": "str"}}}})
    passes = client.model.info.model
    for _ in range(20):  # the first batches are also run request by request
        passes.clear()
        replies = batch(client, (b'{"a": "x"}', JSON), (b"a\ny\nz", CSV))
        assert replies == [{"a": "x", "b": "X"}, [{"a": "y", "b": "Y"}, {"a": "z", "b": "Z"}]]
    assert passes == [3]


def test_a_hook_is_still_called_for_each_request(serve):
    client = serve(torch.nn.Identity(), "def predict_fn(data, model): return [len(data)]", {"handler": MERGE})
    assert batch(client, (b"[[1]]", JSON), (b"[[2]]", JSON)) == [[1], [1]]
