"""A prediction that holds bytes is JSON, unless the client asks for something else."""

import json

import pytest

from tests.support.models import CSV, JSON, check_error

MODEL = "import numpy as np, pandas as pd, pyarrow as pa\ndef model_fn(_): return lambda rows: {}"


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("[b'hi', None]", '["aGk=", null]'),
        ("np.array([b'hi', b'hi'])", '["aGk=", "aGk="]'),
        ("pd.Series([b'hi', bytearray(b'hi')])", '["aGk=", "aGk="]'),
        ("pd.DataFrame({'a': [b'hi'], 'n': [1]})", '[{"a": "aGk=", "n": 1}]'),
        ("pa.table({'a': [[b'hi'], None]})", '[{"a": ["aGk="]}, {"a": null}]'),
        ("{'a': b'hi', 'n': np.ones(1)}", '{"a": "aGk=", "n": [1]}'),
    ],
)
def test_bytes_inside_a_prediction_are_base64(serve, prediction, expected):
    client = serve(inference=MODEL.format(prediction))
    for accept in (None, "*/*", JSON):
        reply = client.post("[[1], [2]]", JSON, accept)
        assert (reply.content_type, reply.json()) == (JSON, json.loads(expected))
    in_lines = json.loads(expected.replace("=", "=\\n"))
    assert client.post('{"inputs": [[1], [2]]}', JSON).json() == {"predictions": in_lines}
    check_error(client.post("[[1], [2]]", JSON, CSV), 406, "media.cannot_hold")


def test_bytes_alone_are_sent_as_they_are(serve):
    client = serve(inference=MODEL.format("b'hi'"))
    for body in ("[[1]]", '{"inputs": [[1]]}'):
        reply = client.post(body, JSON)
        assert (reply.content_type, reply.body) == ("application/octet-stream", b"hi")
