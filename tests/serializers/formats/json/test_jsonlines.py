import numpy as np
import pandas as pd
import pytest

from mimeserve import RequestError, decode, encode

LINES = "application/jsonlines"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("text", ["[1,2]\n[3,4]", "\n [1, 2] \r\n\r\n[3,4]\r\n", "[1,2]\r[3,4]\r"])
def test_as_it_is_saved(text, encoding):
    assert decode(text.encode(encoding), "application/x-ndjson").tolist() == [[1, 2], [3, 4]]


def test_a_line_is_always_a_row():
    assert decode("1\n2", LINES).tolist() == [[1], [2]]
    assert decode('{"a": "x\u2028y"}', LINES) == [{"a": "x\u2028y"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[1]\n\n  [2,]", "line 3, column "),
        ("[1],[2]", "line 1, column 4 (byte 3): expected nothing more"),
        ("[1,\n2]", "looks like application/json"),
    ],
)
def test_errors(text, words):
    with pytest.raises(RequestError) as raised:
        decode(text, LINES)
    assert raised.value.type == "json.syntax"
    assert words in raised.value.message


@pytest.mark.parametrize(
    ("value", "body"),
    [
        (np.array([[0.1, np.nan]], "f4"), b"[0.1,null]\n"),
        (np.array([1, 2]), b"1\n2\n"),
        ({"a": np.eye(2, dtype=int), "b": ["x\n", "y"]}, b'{"a":[1,0],"b":"x\\n"}\n{"a":[0,1],"b":"y"}\n'),
        (pd.DataFrame({"a": [1], "b": ["x"]}), b'{"a":1,"b":"x"}\n'),
        ({"a": 1}, b'{"a":1}\n'),
    ],
)
def test_replies(value, body):
    assert encode(value, LINES) == (body, LINES)
