import numpy as np
import pytest

from mimeserve import RequestError, decode, encode
from tests.support.models import NPY, npy, read


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"\x93NUM", "bad_header"),
        (b"\x93NUMPY", "bad_header"),
        (b"\x93NUMPY\x09\0", "bad_header"),
        (npy([1])[:40], "bad_header"),
        (with_header("{'descr': '<f4'}"), "bad_header"),
        (with_header("(" * 5000), "bad_header"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", b"1234"), "bad_header"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}"), "wrong_size"),
        (with_header("{'descr': '<U0', 'fortran_order': False, 'shape': (1000000000000,)}"), "bad_dtype"),
        (with_header("{'descr': '|b1', 'fortran_order': False, 'shape': (1,)}", b"\2"), "bad_dtype"),
        (npy([1]) + b"more", "wrong_size"),
        (npy({"a": 1}), "pickled"),
        (npy(np.zeros(1, [("a", "O")])), "pickled"),
    ],
)
def test_refusals(body, code):
    with pytest.raises(RequestError) as raised:
        decode(body, NPY)
    assert (raised.value.status, raised.value.type) == (400, f"npy.{code}")


def test_a_structured_array_is_a_table():
    table = decode(npy(np.array([(1, "x")], [("a", "i4"), ("b", "U1")])), NPY)
    assert table.to_records() == [{"a": 1, "b": "x"}]


def test_text_labels_are_written_without_pickle():
    assert read(*encode(np.array(["a", "bc"], dtype=object), NPY)) == ["a", "bc"]
