"""Torch models with no signature."""

from typing import Optional

import numpy as np
import pytest
import torch

from tests.support.models import CSV, JSON, NPY, ROWS, SCORES, check_error, linear, needs_torch, npy, read


class Scales(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = linear()

    def forward(self, x):
        return self.linear(x.float() / 255 if x.dtype == torch.uint8 else x)


class InPlace(Scales):
    def forward(self, x):
        return self.linear(x.mul_(2))


class Two(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0], [2.0]]))

    def forward(self, ids, scale):
        return self.embedding(ids) * scale


class Fails(torch.nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            raise RuntimeError("the café is closed")
        return x


def test_the_sent_dtype_is_tried_first(serve):
    assert serve(Scales()).post(npy([[255, 0, 0]], "u1"), NPY).json() == [[1, 1]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_model_may_write_to_its_input(serve, dtype):
    assert serve(InPlace()).post(npy([[1, 2, 3]], dtype), NPY).json() == [[642, 12]]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_types(serve, dtype):
    if dtype == torch.float16:
        needs_torch("2.2", "float16 products on a CPU")
    reply = serve(linear().to(dtype)).post("[[1,2,0]]", JSON, NPY)
    assert read(reply.body, NPY) == [[21, 3]]


def test_a_float64_model_gets_every_digit(serve):
    assert serve(linear().double()).post("[[0.1,0,0],[1e39,0,0]]", JSON).json() == [[0.1, 0.1], [1e39, 1e39]]
    assert serve(linear().double()).post("[[0.1,0,0]]", JSON).json() == [[0.1, 0.1]]


def test_a_frozen_model_has_no_parameters_to_go_by(serve):
    frozen = torch.jit.freeze(torch.jit.script(linear().eval()))
    assert serve(frozen).post(npy(ROWS, "f8"), NPY).json() == SCORES


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_embedding_gets_integers(serve, dtype):
    client = serve(torch.nn.Embedding.from_pretrained(torch.tensor([[1], [2]], dtype=dtype)))
    for body, content_type in [("[[1,0]]", JSON), ("1,0", CSV), (npy([[1.0, 0.0]]), NPY)]:
        assert client.post(body, content_type).json() == [[[2], [1]]]
    check_error(client.post("[[1.9]]", JSON), 422, "input.not_an_integer", "1.9")
    check_error(client.post("[[7]]", JSON), 422, "model.refused", "index out of range")


def test_named_inputs_go_to_forwards_parameters(serve):
    client = serve(Two())
    assert client.post('{"scale": [0.5], "ids": [1]}', JSON).json() == [[1.0]]
    check_error(client.post('{"ids": [1]}', JSON), 422, "input.names", "'scale'")
    check_error(client.post("[1]", JSON), 422, "input.names", "'ids', 'scale'")


@pytest.mark.parametrize(
    "body",
    [
        '{"anything": [[1,2,3],[4,5,6]]}',
        '{"a": [1,4], "b": [2,5], "c": [3,6]}',
        '[{"a": 1, "b": 2, "c": 3}, {"c": 6, "a": 4, "b": 5}]',
    ],
)
def test_a_one_input_model_takes_a_table_or_a_lone_name(serve, body):
    assert serve(linear()).post(body, JSON).json() == SCORES


def test_a_failure_of_the_model_is_a_500_with_its_last_line(serve):
    error = check_error(serve(Fails()).post("[1]", JSON), 500, "server.failed", "the café is closed")
    assert "forward" not in error["message"]


def test_dropout_is_off_and_npy_keeps_the_dtype(serve):
    reply = serve(torch.nn.Dropout(0.9)).post(npy(np.ones(50), "f2"), NPY, NPY)
    assert reply.body == npy(np.ones(50), "f2")


class Masked(torch.nn.Module):
    # TorchScript 2.1 cannot read `| None`.
    def forward(self, x, mask: Optional[torch.Tensor] = None, times: int = 1):  # noqa: UP045
        return (x if mask is None else x * mask).sum() * times


def test_optional_and_plain_parameters(serve):
    client = serve(Masked())
    assert client.post('{"x": [1,2,3], "mask": [1,1,0], "times": 2}', JSON).json() == 6
    check_error(client.post('{"x": [1,2,3], "masks": [1,1,0]}', JSON), 422, "input.names", "'masks'")
    check_error(client.post('{"mask": [1,1,0]}', JSON), 422, "input.names")
    check_error(client.post('{"x": [1], "times": 1.9}', JSON), 422, "input.not_an_integer", "$.times")
    check_error(client.post('{"x": [1], "times": [1,2]}', JSON), 422, "input.shape", "$.times")


@pytest.mark.parametrize("dtype", ["i8", "i4", "f8"])
def test_a_convolution_without_bias_takes_any_dtype(serve, dtype):
    convolution = torch.nn.Conv2d(1, 1, 2, bias=False)
    torch.nn.init.ones_(convolution.weight)
    assert serve(convolution).post(npy(np.ones((1, 1, 2, 2)), dtype), NPY).json() == [[[[4]]]]


def test_a_failed_guess_does_not_hide_the_first_complaint(serve):
    broken = torch.nn.Sequential(linear(), torch.nn.Linear(2, 1).double())
    check_error(serve(broken).post("[[1.5,2,3]]", JSON), 422, "model.refused", "Float and Double")


@pytest.mark.parametrize("body", ['{"a": 1, "b": 2, "c": 3}', '{"x": [1,2,3]}'])
def test_one_named_row_gets_one_line(serve, body):
    assert serve(linear()).post(body, JSON, CSV).body == b"321.0,6.0\n"


class Lengths(torch.nn.Module):
    def forward(self, texts: list[str]):
        return [len(text) for text in texts]


def test_a_module_that_takes_text(serve):
    client = serve(Lengths())
    for body, content_type in [('["007"]', JSON), ("007", CSV), ("007", "text/plain")]:
        assert client.post(body, content_type).json() == [3]
    check_error(client.post("[7]", JSON), 422, "input.not_text")
