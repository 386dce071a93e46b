"""Generated signatures, requests and predictions, compared with MLflow's own scoring code."""

import base64
import json
import math
import random

import mlflow
import numpy as np
import pandas as pd
import pydantic
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc.scoring_server import invocations
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType, Array, Map, Object, Property
from sklearn.linear_model import Ridge

from mimeserve.testing import Client
from tests.support.models import CSV, JSON, check_error, linear, needs_torch

QUICK = {"pip_requirements": []}
WORDS = ["a", "007", "é ü", "", "true", "1.5"]
BYTES = [b"hi", b"\xff\x00\x01", b"x" * 70]
CELLS = {
    "boolean": [True, False, True, None],
    "integer": [0, -7, 2**31 - 1, 3.0],
    "long": [1, 2**53 + 1, -5],
    "float": [0.5, 0.1, 3, None],
    "double": [0.1, 1e300, 2, None],
    "string": [*WORDS, None],
    "binary": [base64.encodebytes(each).decode() for each in BYTES],
    "datetime": ["2020-01-02T03:04:05", "1999-12-31T00:00:00"],
}
NESTED = [
    (Array(DataType.string), [["a"], ["b", "c"]]),
    (Array(DataType.double), [[0.5, 1.5], [2.5, 3.5]]),
    (Array(Array(DataType.long)), [[[1, 2], [3, 4]]]),
    (Object([Property("k", DataType.long)]), [{"k": 1}, {"k": 2}]),
    (Map(DataType.string), [{"k": "v"}, {"l": "w"}]),
    (AnyType(), [1, "a"]),
]
TENSORS = {
    "float32": [0.5, 0.1, 2],
    "float64": [0.1, 3],
    "int64": [1, 2**53 + 1],
    "uint8": [0, 255],
    "bool": [True, False],
    "str": WORDS,
    "bytes": ["hi", "there"],
    "object": WORDS,
}


def describe(data):
    """All that a model could tell of its input, as JSON. A NumPy scalar counts as its value."""
    if isinstance(data, (np.generic, np.ndarray)) and not data.shape:
        data = data.item()
    if isinstance(data, pd.DataFrame):
        cells = [[repr(name), str(column.dtype), describe(column.tolist())] for name, column in data.items()]
        return {"index": data.index.tolist(), "columns": cells}
    if isinstance(data, np.ndarray):
        return [str(data.dtype), list(data.shape), describe(data.tolist())]
    if isinstance(data, dict):
        return {name: describe(item) for name, item in data.items()}
    if isinstance(data, list):
        return list(map(describe, data))
    return "missing" if data is None or data != data else repr(data)


class Spy(mlflow.pyfunc.PythonModel):
    """It answers with what it got, or with what a test has set."""

    answer = None

    def predict(self, context, model_input, params=None):
        return {"got": describe(model_input), "params": params} if Spy.answer is None else Spy.answer


class Pair:
    def __init__(self, folder):
        self.ours, self._model = Client(folder), mlflow.pyfunc.load_model(folder)

    def theirs(self, body, content_type=JSON):
        """None if MLflow refuses."""
        try:
            reply = invocations(body, content_type, self._model, self._model.metadata.get_input_schema())
        except MlflowException:
            return None
        return json.loads(reply.response, parse_constant=lambda _: None)

    def compare(self, document):
        body = json.dumps(document)
        expected, reply = self.theirs(body), self.ours.post(body, JSON)
        assert reply.status < 500, (body, reply.body)
        if expected is not None:
            assert (reply.content_type, reply.json()) == (JSON, expected), body
        return expected is not None


@pytest.fixture(scope="module")
def spied(tmp_path_factory):
    """Saving is slow, so one model is saved, and its signature is rewritten."""
    folder = tmp_path_factory.mktemp("spy")
    mlflow.pyfunc.save_model(folder, python_model=Spy(), **QUICK)

    def with_signature(*inputs, params=None):
        logged = Model.load(folder)
        logged.signature = ModelSignature(Schema(list(inputs)), params=params) if inputs else None
        logged.save(folder / "MLmodel")
        return Pair(folder)

    return with_signature


def table_documents(rng, pools):
    for rows in (1, 3):
        names = rng.sample(list(pools), len(pools)) if rng.random() < 0.5 else list(pools)
        records = [{name: rng.choice(pools[name]) for name in names} for _ in range(rows)]
        data, columns = [list(each.values()) for each in records], {n: [r[n] for r in records] for n in names}
        index = rng.choice([list(range(rows)), [7, 3, 3][:rows], ["x", "y", "z"][:rows]])
        yield {"dataframe_split": {"columns": names, "data": data}}
        yield {"dataframe_split": {"columns": names, "data": data, "index": index}}
        yield {"dataframe_records": records}
        for key in ("inputs", "instances"):
            yield from ({key: each} for each in (records, columns, records[0]))
            if len(names) == 1:
                yield from ({key: each} for each in (columns[names[0]], data[0][0]))


@pytest.mark.parametrize("seed", range(48))
def test_columns(spied, seed):
    rng = random.Random(seed)
    kinds = rng.sample(list(CELLS.items()), rng.randint(1, 3)) + rng.sample(NESTED, seed % 3 == 0)
    pools = {f"c{place}": pool for place, (_, pool) in enumerate(kinds)}
    specs = [ColSpec(kind, name) for name, (kind, _) in zip(pools, kinds, strict=True)]
    if seed % 4 == 1:
        specs.append(ColSpec("string", "absent", required=False))
        pools["extra"] = [1]
    pair = spied(*specs)
    assert sum(map(pair.compare, table_documents(rng, pools))) >= 3


@pytest.mark.parametrize("kinds", [["string"], ["double"], ["binary"], ["long", "string"]], ids=str)
def test_columns_without_names(spied, kinds):
    pair, rows = spied(*map(ColSpec, kinds)), [[CELLS[kind][row] for kind in kinds] for row in range(2)]
    names = list("ba"[: len(kinds)])
    assert pair.compare({"dataframe_split": {"data": rows, "index": ["x", "y"]}})
    assert pair.compare({"dataframe_split": {"data": rows, "columns": names}})
    assert pair.compare({"dataframe_records": [dict(zip(names, row, strict=True)) for row in rows]})
    assert pair.compare({"dataframe_records": rows})
    if len(kinds) == 1:
        assert all(pair.compare({"inputs": each}) for each in (rows, [row[0] for row in rows], rows[0][0]))


@pytest.mark.parametrize("seed", range(32))
def test_tensors(spied, seed):
    rng, count = random.Random(seed), seed // 8 % 3
    dtypes = [list(TENSORS)[seed % 8], *rng.sample(list(TENSORS), count == 2)]
    names = ["x", "y"][:count] or [None]
    shapes = [rng.choice([(), (1,), (3,), (2, 2)]) for _ in dtypes]
    specs = zip(dtypes, shapes, names, strict=True)
    pair = spied(*(TensorSpec(np.dtype(dtype), (-1, *shape), name) for dtype, shape, name in specs))
    arrays = {
        name or "any": np.array(rng.choices(TENSORS[dtype], k=2 * math.prod(shape)), object).reshape(
            2, *shape
        )
        for dtype, shape, name in zip(dtypes, shapes, names, strict=True)
    }
    nested = {name: array.tolist() for name, array in arrays.items()}
    flat = {name: (a.reshape(2, -1) if a.ndim > 1 else a).tolist() for name, a in arrays.items()}
    records, cells = ([{name: each[name][row] for name in each} for row in (0, 1)] for each in (nested, flat))
    lone = next(iter(nested.values()))
    assert pair.compare({"inputs": nested if count else lone})
    assert pair.compare({"instances": records if count else lone})
    pair.compare({"inputs": lone})
    pair.compare({"dataframe_records": cells})
    pair.compare(
        {"dataframe_split": {"columns": list(flat), "data": [list(each.values()) for each in cells]}}
    )


def test_numbered_columns_in_another_order(spied):
    pair = spied(ColSpec("double"), ColSpec("double"))
    assert pair.compare({"dataframe_split": {"columns": [1, 0], "data": [[1.5, 2.5]]}})


def test_records_of_distinct_keys_are_not_filled_out(spied):
    body = json.dumps({"dataframe_records": [{f"k{n}": 1} for n in range(2000)]})
    assert spied().ours.post(body, JSON).json()["type"] == "input.ragged"


def test_no_signature(spied):
    pair, rng = spied(), random.Random(0)
    pools = [*CELLS.values(), *(pool for _, pool in NESTED)]
    for _ in range(25):
        chosen = dict(zip("abc", rng.sample(pools, rng.randint(1, 3)), strict=False))
        assert sum(map(pair.compare, table_documents(rng, chosen))) >= 6
    assert pair.compare({"dataframe_split": {"data": [[1, 2.5], [3, 4.5]], "index": [5, 6]}})
    assert pair.compare({"inputs": [[1, 2], [3, 4]]})
    assert pair.ours.post('{"inputs": {"ragged": [[1], [2, 3]]}}', JSON).status == 200


def generate_prediction(rng):
    columns = [
        [1, 2],
        [0.25, math.nan],
        ["a", None],
        [True, False],
        BYTES[1:],
        [[1, 2], [3]],
        [{"k": b"hi"}, {"k": b""}],
        list(pd.to_datetime(["2020-01-02", "2020-01-03"])),
        list(pd.to_datetime(["2020-01-02T03:04:05.25Z", "2020-01-03T00:00:00.5Z"])),
    ]
    first, second = rng.sample(columns, 2)
    index = rng.choice([None, [5, 3], ["x", "y"], pd.Index([1, 2], name="id"), columns[-2]])
    return rng.choice(
        [
            pd.Series(first, index, name=rng.choice([None, "score"])),
            pd.DataFrame({"a": first, 7: second}, index),
            pd.DataFrame({"a": pd.Categorical(["u", "v"]), "b": first}, index),
            np.array(rng.choice(columns[:5])),
            np.arange(8).reshape(2, 2, 2),
            first,
            (first, second),
            {"a": first, "b": np.array([1.5, 2.5]), "c": np.int32(3)},
            [{"a": first[0]}, {"a": second[0]}],
            rng.choice([*BYTES, bytearray(b"hi"), "text", 5]),
        ]
    )


def test_replies(spied, monkeypatch):
    pair, rng = spied(ColSpec("long", "a")), random.Random(0)
    for _ in range(200):
        monkeypatch.setattr(Spy, "answer", generate_prediction(rng))
        assert pair.compare({rng.choice(["dataframe_records", "inputs", "instances"]): [{"a": 1}, {"a": 2}]})


def test_merged_requests_get_their_own_replies(spied, monkeypatch):
    monkeypatch.setenv("MIMESERVE_MERGE_BATCHES", "true")
    sizes = []

    def predict(self, context, model_input, params=None):
        sizes.append(len(model_input))
        return model_input["a"] * 2

    monkeypatch.setattr(Spy, "predict", predict)
    pair = spied(ColSpec("long", "a"))
    frames = [{"data": [[1]]}, {"data": [[2], [3]], "index": [0, 1]}, {"data": [[4]], "index": [9]}]
    bodies = [json.dumps({"dataframe_split": {"columns": ["a"], **frame}}) for frame in frames]
    model = pair.ours.model
    replies = model([model.request(body.encode(), {"Content-Type": JSON}) for body in bodies])
    assert max(sizes) == 3
    assert [json.loads(reply.whole()) for reply in replies] == list(map(pair.theirs, bodies))


@pytest.mark.parametrize("beside", [[], [ColSpec(Array(DataType.string), "tags")]], ids=["flat", "nested"])
@pytest.mark.parametrize("key", ["dataframe_records", "inputs", "instances", None])
def test_nothing_is_lost_in_a_cast(spied, beside, key):
    client = spied(ColSpec("integer", "n"), ColSpec("boolean", "b"), ColSpec("float", "f"), *beside).ours

    def post(**cells):
        records = [{"n": 1, "b": True, "f": 0.5, "tags": ["a"], **cells}]
        return client.post(json.dumps({key: records} if key else records), JSON)

    assert b'"float32",["0.5"]' in post().body
    check_error(post(n=1.9), 422, "input.not_an_integer", "1.9")
    check_error(post(n=2**31), 422, "input.out_of_range")
    check_error(post(b=2), 422, "input.out_of_range")
    assert all(b'["True"]' not in post(b=text).body for text in ("0", "false"))


def test_rare_spellings(spied):
    pair = spied(ColSpec("long", "inputs"))
    assert pair.compare({"inputs": {"inputs": [1, 2]}}) and pair.compare({"inputs": [1, 2]})
    assert pair.compare({"dataframe_split": {"columns": ["inputs"], "data": [1, 2]}})
    pair = spied(ColSpec("datetime", "at"))
    assert pair.compare({"inputs": {"at": ["2020-01-02T03:04:05.123456789"]}, "id": 1})
    assert spied(ColSpec("long")).compare({"dataframe_split": {"data": [[1, 2]]}})
    assert spied(TensorSpec(np.dtype("int64"), (-1, 2))).compare({"dataframe_split": {"data": [[[1, 2]]]}})


def test_an_empty_cell_of_csv_is_missing(spied):
    pair, body = spied(ColSpec("string", "s"), ColSpec("long", "n")), "s,n\na,1\n,2\n"
    ours, theirs = pair.ours.post(body, CSV).json(), pair.theirs(body, CSV)["predictions"]
    assert ours["got"]["columns"][0][2] == theirs["got"]["columns"][0][2] == ["'a'", "missing"]


def test_binary_outside_an_envelope(spied):
    client = spied(ColSpec("binary", "blob")).ours
    parquet = pd.DataFrame({"blob": [b"hi"]}).to_parquet()
    for sent in (('[{"blob": "aGk="}]', JSON), ("blob\naGk=\n", CSV), (parquet, "application/x-parquet")):
        assert client.post(*sent).json()["got"]["columns"][0][2] == ["b'hi'"]
    tf_serving = {"signature_name": "", "instances": [{"blob": {"b64": "aGk="}}]}
    assert b"b'hi'" in client.post(json.dumps(tf_serving), JSON).body
    check_error(client.post('[{"blob": "h!"}]', JSON), 422, "input.dtype", "base64")


@pytest.mark.parametrize("specs", [[], [TensorSpec(np.dtype("str"), (-1,))]], ids=["none", "tensor"])
def test_padded_text_is_limited(spied, specs):
    body = json.dumps({"inputs": ["x" * 100_000] + ["a"] * 10_000})
    assert spied(*specs).ours.post(body, JSON).status == 413


def test_parameters_beside_a_prompt(spied):
    pair = spied(ColSpec("string", "prompt"), params=ParamSchema([ParamSpec("heat", "double", 1.0)]))
    assert pair.compare({"inputs": ["hi"], "params": {"heat": 0.25}})
    body = json.dumps({"prompt": "hi", "heat": 0.25})
    assert pair.ours.post(body, JSON).json()["params"] == pair.theirs(body)["params"] == {"heat": 0.25}


class Point(pydantic.BaseModel):
    x: float
    tags: list[str]


@pytest.mark.parametrize(
    ("hint", "good", "bad"), [(str, ["a", "b"], [1]), (Point, [{"x": 1, "tags": ["a"]}], [{"x": "far"}])]
)
def test_type_hints(tmp_path, hint, good, bad):
    class Hinted(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: list[hint], params=None):
            return repr(model_input)

    mlflow.pyfunc.save_model(tmp_path, python_model=Hinted(), **QUICK)
    pair = Pair(tmp_path)
    assert pair.compare({"inputs": good})
    assert pair.ours.post(json.dumps({"inputs": bad}), JSON).status == 422


@pytest.mark.parametrize("flavor", ["pytorch", "sklearn"])
@pytest.mark.parametrize(
    "specs",
    [[], [ColSpec("double", name) for name in "abc"], [TensorSpec(np.dtype("float32"), (-1, 3))]],
    ids=["none", "columns", "tensor"],
)
def test_flavors(tmp_path, monkeypatch, flavor, specs):
    monkeypatch.setenv("MIMESERVE_MLFLOW_CSV", "true")
    options = {"signature": ModelSignature(Schema(specs)) if specs else None, **QUICK}
    frame = pd.DataFrame([[1.0, 2, 3], [4, 5, 7]], columns=list("abc"), dtype=float)
    if flavor == "pytorch":
        needs_torch("2.2", "torch.export.Dim, without which MLflow saves no module")
        mlflow.pytorch.save_model(linear(), tmp_path / "m", serialization_format="pickle", **options)
    else:
        estimator = Ridge().fit(frame, [1, 2])
        estimator.coef_, estimator.intercept_ = np.array([1.0, 10, 100]), 0.0
        mlflow.sklearn.save_model(estimator, tmp_path / "m", serialization_format="cloudpickle", **options)
    pair = Pair(tmp_path / "m")
    assert pair.compare({"dataframe_split": frame.set_axis(["x", "y"]).to_dict("split")})
    assert pair.compare({"dataframe_records": frame.to_dict("records")})
    for key in ("inputs", "instances"):
        pair.compare({key: frame.to_numpy().tolist()})
        pair.compare({key: frame.to_dict("list")})
    if not specs or specs[0].name:
        body = frame.to_csv(index=False)
        assert pair.ours.post(body, CSV).json() == pair.theirs(body, CSV)
