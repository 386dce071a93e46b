import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from safetensors.torch import save

from mimeserve import encode
from mimeserve.serializers.values.arrays import BFLOAT16
from tests.support.bodies import assert_same, read, refusal

SAFETENSORS = "application/x-safetensors"


def one(dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"])
def test_both_directions(dtype):
    array = np.array([[0, 1, 2], [3, 4, 5]]).astype(dtype)
    assert_same(read(save({"x": torch.from_numpy(array)}, {"by": "test"}))["x"], array)
    assert_same(load(encode(array.T, SAFETENSORS)[0])["output_0"], array.T)


def test_bfloat16_is_exact_and_marked():
    tensor = torch.tensor([[1.5, -3e38, 1e-3]]).bfloat16()
    array = read(save({"x": tensor}))["x"]
    assert (array.tolist(), array.dtype.metadata) == (tensor.tolist(), BFLOAT16.metadata)


def test_names_keep_the_headers_order():
    assert list(read(save({name: torch.ones(1) for name in "abcdefgh"}))) == list("abcdefgh")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"[[1,2,3]]", 400, "safetensors.bad_header"),
        (one("F32", [1], b"1234")[:-1], 400, "safetensors.bad_header"),
        (one("F32", [10**12], b"1234"), 400, "safetensors.bad_header"),
        (one("F8_E5M2", [1], b"1"), 400, "safetensors.bad_dtype"),
        (one("BOOL", [1], b"\2"), 400, "safetensors.bad_dtype"),
        (one("F32", [10**12, 0], b""), 413, "limit.parts"),
    ],
)
def test_refusals(body, status, code):
    assert refusal(read, body, SAFETENSORS) == (status, code)


def test_text_cannot_be_written():
    assert refusal(encode, ["a"], SAFETENSORS) == (406, "media.cannot_hold")
