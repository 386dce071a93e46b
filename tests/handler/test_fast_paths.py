"""With and without orjson and simdjson, models and hooks get the same things, and clients the same errors."""

import json
import re
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimeserve.serializers.formats.numerals import fast_arrays
from mimeserve.testing import Client
from tests.support.fast_paths import CSV, JSON, LINES, plain_paths
from tests.support.models import make_folder

WIDTH = 18  # more than the fast path leaves to Python
NAMES = [f"c{place}" for place in range(WIDTH)]
SPY = """
import numpy as np, pandas as pd, torch

def exactly(thing):
    if isinstance(thing, pd.DataFrame):
        return "frame", [(name, exactly(each.to_numpy()), str(each.dtype)) for name, each in thing.items()]
    if isinstance(thing, (np.ndarray, torch.Tensor)):
        is_writable = isinstance(thing, np.ndarray) and thing.flags.writeable
        return repr((type(thing), thing.dtype, thing.shape, is_writable)), exactly(thing.tolist())
    if isinstance(thing, dict):
        return repr(type(thing)), [(key, exactly(item)) for key, item in thing.items()]
    if isinstance(thing, (list, tuple)):
        return repr(type(thing)), list(map(exactly, thing))
    return repr((type(thing), thing))

class Spy:
    seen = []

    def __call__(self, data, **params):
        self.seen.append(exactly((data, params)))
        return data

class Net(torch.nn.Module):
    seen = Spy.seen

    def forward(self, x, weights=None):
        return Spy()(x, weights=weights)
"""
CALLABLE = "def model_fn(_): return Spy()\n"
ROWS = {"shape": [-1, WIDTH]}
MODELS = {
    "callable": (CALLABLE, None),
    "module": ("def model_fn(_): return Net()\n", None),
    "predict_fn": (CALLABLE + "def predict_fn(data, model): return model(data)\n", None),
    "pre_inference": (
        "def model_fn(_): return Net()\ndef pre_inference(sample, _): return Spy()(sample)\n",
        None,
    ),
    "float32": (CALLABLE, {"tensor": {"dtype": "float32", **ROWS}}),
    "uint8": (CALLABLE, {"tensor": {"dtype": "uint8", **ROWS}}),
    "tensors": (CALLABLE, {"tensors": {"x": ROWS, "y": {"dtype": "int64", "optional": True}}}),
    "any columns": (CALLABLE, {"columns": dict.fromkeys(NAMES)}),
    "uint8 columns": (CALLABLE, {"columns": {**dict.fromkeys(NAMES[:-1], "uint8"), NAMES[-1]: "float64"}}),
    "schema": (CALLABLE, {"json": {}}),
}
ODD = st.sampled_from([300, 1.0, 0.5, -0.0, 2**53 + 1, 2**64, 1e39, None, True, "x", [1], {}])


@st.composite
def matrices(draw):
    """Integers or floats, perhaps with a last column of the other kind, and up to two odd cells."""
    count = draw(st.sampled_from([1, 2, 17]))
    step, last = draw(st.sampled_from([(1, 1), (1, 0.5), (0.5, 1), (1.0, 1)]))
    rows = [[*((row + place) * step for place in range(WIDTH - 1)), last] for row in range(count)]
    for _ in range(draw(st.integers(0, 2))):
        rows[draw(st.integers(0, count - 1))][draw(st.integers(0, WIDTH - 1))] = draw(ODD)
    return rows


def documents(rows):
    columns = dict(zip(NAMES, map(list, zip(*rows, strict=True)), strict=True))
    records = [dict(zip(NAMES, row, strict=True)) for row in rows]
    objects = [[{"x": row} for row in rows], [{"x": row, "y": 1} for row in rows]]
    params, frame = {"weights": rows[-1]}, {"columns": NAMES, "data": rows}
    for data in (rows, rows[0], [*rows[:-1], rows[0][1:]], {"x": rows}, columns, records, *objects):
        yield data
        yield from ({key: data} for key in ("instances", "inputs", "samples", "input_data"))
        yield {"signature_name": "", "inputs": data}
    yield from ({"inputs": rows, key: params} for key in ("params", "parameters"))
    yield from ({"dataframe_split": frame}, {"input_data": frame}, {"input_data": json.dumps(rows)})
    yield {"dataframe_records": records}
    for datatype in ("FP64", "UINT8"):
        yield {
            "id": "1",
            "inputs": [{"name": "x", "shape": [len(rows), WIDTH], "datatype": datatype, "data": rows}],
        }


def bodies(rows):
    yield from ((json.dumps(document), JSON) for document in documents(rows))
    yield "\n".join(map(json.dumps, rows)), LINES
    yield "\n".join(json.dumps({"x": row}) for row in rows), LINES
    yield from (("\n".join(",".join(map(str, row)) for row in each), CSV) for each in (rows, [NAMES, *rows]))


@pytest.fixture(scope="module", params=MODELS)
def client(request, tmp_path_factory):
    code, signature = MODELS[request.param]
    config = {"handler": {"input": signature}} if signature else None
    with Client(
        make_folder(tmp_path_factory.mktemp("spy") / "m", inference=SPY + code, config=config)
    ) as client:
        yield client


def outcome(client, body, content_type):
    """What each call of the user's code was given, and the reply less the request's own id."""
    seen = client.model.info.model.seen
    seen.clear()
    reply = client.post(body, content_type)
    text = re.sub(r"request [-\da-f]+", "", reply.body.decode())
    return list(seen), reply.status, repr(json.loads(text))


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(matrices())
def test_the_user_s_code_cannot_tell_the_paths_apart(client, rows):
    for body, content_type in bodies(rows):
        fast = outcome(client, body, content_type)
        with plain_paths():
            assert fast == outcome(client, body, content_type), body


def test_both_the_fast_path_and_the_user_s_code_are_reached(client):
    with patch.object(fast_arrays, "_flatten", wraps=fast_arrays._flatten) as flatten:
        outcomes = [outcome(client, *each) for each in bodies([list(range(WIDTH))] * 17)]
    assert sum(bool(seen) and status == 200 for seen, status, _ in outcomes) >= 20
    assert flatten.called


@pytest.mark.parametrize("last", ["Île", "a[", "\\", None, 7, ["a"], 0.5])
@pytest.mark.parametrize("stray", [3, [3], "3"])
def test_a_table_sent_as_many_tensors_is_read_alike(serve, last, stray):
    columns = {f"n{place}": ("FP64", [*range(199), stray if place == 5 else place]) for place in range(17)}
    columns["text"] = ("BYTES", ["é"] * 199 + [last])
    declared = {name: "str" if name == "text" else "float64" for name in columns}
    code = SPY + CALLABLE
    client = serve(inference=code, config={"handler": {"input": {"columns": declared}}})
    inputs = [
        {"name": name, "shape": [200], "datatype": datatype, "data": data}
        for name, (datatype, data) in columns.items()
    ]
    for body in (text := json.dumps({"id": "1", "inputs": inputs}), text.replace('a["', 'a\\u005b"')):
        fast = outcome(client, body, JSON)
        with plain_paths():
            assert fast == outcome(client, body, JSON)
        assert (fast[1] == 200) == (stray != [3] and isinstance(last, str | None))


def test_parameters_and_samples_arrive_as_they_were_written(serve):
    client, sent = serve(inference=SPY + MODELS["pre_inference"][0]), [0.5, *range(WIDTH)]
    assert "(<class 'int'>, 7)" in str(outcome(client, json.dumps({"samples": [sent]}), JSON)[0][0])
    document = {"inputs": [[1]], "params": {"weights": sent}}
    assert "(<class 'int'>, 7)" in str(outcome(client, json.dumps(document), JSON)[0])
