import numpy as np
import pytest

from mimeserve import RequestError, decode, encode
from tests.support.models import JSON


@pytest.mark.parametrize(
    ("text", "dtype"), [("[[1, 2]]", "int64"), ("[1, 2.5]", "float64"), ("[9007199254740993]", "int64")]
)
def test_rectangular_numbers_are_an_array(text, dtype):
    array = decode(text, JSON)
    assert (array.dtype, array.tolist()) == (dtype, eval(text))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [1, 2.5]}', {"a": [1, 2.5]}),
        ("[[1], [2, 3]]", [[1], [2, 3]]),
        ("[1, true, null]", [1, True, None]),
        ("[9007199254740993, 0.5]", [9007199254740993, 0.5]),
        ("[]", []),
        ("3", 3),
    ],
)
def test_anything_else_is_a_plain_value(text, value):
    assert repr(decode(text, JSON)) == repr(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["é",\n x]', "line 2, column 2 (byte 8): expected a value, found 'x]'"),
        ("[1 2]", "line 1, column 4 (byte 3): expected ',' or a closing bracket, found '2]'"),
        ('{"a": -1e999}', "expected a number that float64 can hold, found '-1e999'"),
        (" \n", "the body is empty but for white space"),
    ],
)
def test_errors(text, message):
    with pytest.raises(RequestError) as raised:
        decode(text, JSON)
    assert (raised.value.status, raised.value.message) == (400, f"{JSON}: {message}")


def test_non_finite_numbers_are_null_unless_asked_for():
    value = {"nan": np.array([np.nan, -np.inf, 0.1], "f4"), "inf": [float("inf"), "nan"]}
    assert encode(value)[0] == b'{"nan":[null,null,0.1],"inf":[null,"nan"]}'
    literal = b'{"nan":[NaN,-Infinity,0.1],"inf":[Infinity,"nan"]}'
    assert encode(value, f"{JSON}; nonfinite=literal") == (literal, JSON)
