"""Arrow's, polars' and pandas' own types come out exact, or not at all."""

import datetime
import io
import json
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from mimeserve import Options, Serializer, Table, encode
from mimeserve.serializers.formats.catalog import active
from mimeserve.serializers.registries import Registry
from mimeserve.serializers.values import from_prediction
from mimeserve.serializers.values.joining import cut
from tests.support.bodies import refusal

BIG, REFUSED = 2**53 + 1, (406, "media.cannot_hold")
ARROW, PARQUET = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"
COLUMNS = {"id": [BIG, None], "n": [1, None], "ok": [None, True], "p": [0.5, None], "label": ["b", None]}
TYPES = [pa.int64(), pa.int8(), pa.bool_(), pa.float32(), pa.dictionary(pa.int8(), pa.string())]
TABLE = pa.table(COLUMNS, pa.schema(zip(COLUMNS, TYPES, strict=True)))
DTYPES = ["Int64", "Int8", "boolean", "Float32", "category"]
PANDAS = pd.DataFrame(
    {name: pd.array(COLUMNS[name], kind) for name, kind in zip(COLUMNS, DTYPES, strict=True)}
)
POLARS = pl.from_arrow(TABLE)
TABLES = {
    "arrow": TABLE,
    "batch": TABLE.to_batches()[0],
    "chunks": pa.concat_tables([TABLE[:1], TABLE[1:]]),
    "polars": POLARS,
    "nullable": PANDAS,
    "arrow-backed": TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "arrays": {name: TABLE[name].chunk(0) for name in COLUMNS},
    "chunked arrays": {name: TABLE[name] for name in COLUMNS},
    "polars series": POLARS.to_dict(),
    "pandas series": dict(PANDAS.items()),
}


def arrow_backed(items):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(items)))


def as_arrow(prediction, accept=ARROW):
    body = encode(prediction, accept)[0]
    return parquet.read_table(io.BytesIO(body)) if accept == PARQUET else pa.ipc.open_stream(body).read_all()


@pytest.mark.parametrize("prediction", TABLES.values(), ids=TABLES)
def test_a_table_is_exact_in_every_format(prediction):
    records = TABLE.to_pylist()
    expected = COLUMNS if isinstance(prediction, dict) else records
    assert repr(json.loads(encode(prediction, "application/json")[0])) == repr(expected)
    assert repr(list(map(json.loads, encode(prediction, "application/jsonlines")[0].splitlines()))) == repr(
        records
    )
    csv = f"id,n,ok,p,label\n{BIG},1,,0.5,b\n,,true,,\n"
    assert encode(prediction, "text/csv; header=present")[0].decode() == csv
    for accept in (ARROW, PARQUET):
        table = as_arrow(prediction, accept)
        assert table.to_pydict() == COLUMNS
        assert table.schema.types[:4] == TYPES[:4]
        assert pa.types.is_dictionary(table["label"].type)
    for accept in ("application/x-npy", "application/x-npz", "application/x-safetensors"):
        assert refusal(encode, prediction, accept) == REFUSED


@pytest.mark.parametrize("make", [pa.array, pl.Series, lambda items: pd.Series(items, dtype="Int64")])
def test_a_lone_column_and_columns_in_a_tuple(make):
    assert encode(make([1, None]), "application/json")[0] == b"[1,null]"
    assert encode((make([BIG, None]), make([1, 2])), "text/csv")[0] == f"{BIG},1\n,2\n".encode()
    assert as_arrow((make([1, None]), np.arange(2))).to_pydict() == {"0": [1, None], "1": [0, 1]}
    assert refusal(encode, make([1, None]), "application/x-npy") == REFUSED
    assert np.load(io.BytesIO(encode(make([BIG, 1]), "application/x-npy")[0])).tolist() == [BIG, 1]


def test_a_nested_table_keeps_its_names():
    for table in (TABLE, POLARS):
        assert json.loads(encode({"t": (table,)}, "application/json")[0]) == {"t": [TABLE.to_pylist()]}


def test_categories_keep_their_order_and_those_not_used():
    column = pd.Series(pd.Categorical(["low"], ["low", "mid", "high"], ordered=True))
    (written,) = as_arrow(column)[0].chunks
    assert (written.dictionary.to_pylist(), written.type.ordered) == (["low", "mid", "high"], True)
    assert as_arrow(pd.cut(pd.Series([1]), [0, 2]))[0].to_pylist() == ["(0, 2]"]


def test_a_time_keeps_its_zone_and_its_nanoseconds():
    times = pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo"))
    for column in (times, pl.from_arrow(times), times.to_pandas()):
        assert encode(column, "application/json")[0] == b'["1970-01-01T09:00:00.000000001+09:00",null]'
        assert as_arrow(column)[0].chunk(0) == times


@pytest.mark.parametrize(
    ("items", "as_json"),
    [
        ([[BIG, None], None], f"[[{BIG},null],null]"),
        ([{"a": 1}, {"a": None}], '[{"a":1},{"a":null}]'),
        ([datetime.date(2024, 3, 31), None], '["2024-03-31",null]'),
        ([datetime.timedelta(seconds=90), None], '["PT90S",null]'),
        ([Decimal("0.10"), Decimal(BIG)], f"[0.1,{BIG}]"),
        ([Decimal(1), Decimal(BIG)], f"[1,{BIG}]"),
        ([Decimal("0.12345678901234567891")], None),
    ],
)
@pytest.mark.parametrize("make", [pa.array, pl.Series, arrow_backed])
def test_other_types(make, items, as_json):
    assert as_arrow(make(items))[0].to_pylist() == items
    if as_json is None:
        assert refusal(encode, make(items), "application/json, text/csv, application/x-npy") == REFUSED
    else:
        assert encode(make(items), "application/json")[0].decode() == as_json


def test_tensors_keep_their_shape_and_durations_their_nanoseconds():
    tensors = np.arange(12).reshape(2, 2, 3)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    assert json.loads(encode(column, "application/json")[0]) == tensors.tolist()
    durations = pd.Series([1], dtype=pd.ArrowDtype(pa.duration("ns")))
    assert encode(durations, "application/json")[0] == b'["PT0.000000001S"]'


def test_polars_objects_are_written_as_what_they_are():
    assert as_arrow(pl.Series(["a"], dtype=pl.Object))[0].to_pylist() == ["a"]


def test_a_share_of_a_batch_and_one_flat_row_keep_their_types():
    for table in (TABLE, POLARS, PANDAS):
        share = cut(from_prediction(table), [0, 1, 2])[1]
        assert as_arrow(share).schema.types[:4] == as_arrow(share.only_row()).schema.types[:4] == TYPES[:4]
        assert json.loads(encode(share.only_row(), "application/json")[0]) == TABLE.to_pylist()[1]


def test_a_user_s_encoder_gets_plain_objects():
    class Spy(Serializer):
        media_type = "text/x-spy"

        def encode(self, value, options):
            return repr([type(value), type(value["t"]), type(value["t"].columns[0]), type(value["c"][0])])

    formats = Registry([Spy()])
    body, _ = formats.write(from_prediction({"t": TABLE, "c": (POLARS["n"],)}), formats.offers(""), Options())
    assert body.decode() == repr([dict, Table, np.ndarray, np.ndarray])
    assert active.get().encoders[0].encode({"a": np.ones(1)}, Options()) == b'{"a":[1.0]}'


def test_polars_needs_no_pyarrow():
    code = f"""
import sys; sys.modules["pyarrow"] = None
import datetime, mimeserve, polars
frame = polars.DataFrame({COLUMNS} | {{"day": [datetime.date(2024, 3, 31)] * 2, "m": [1, 2]}})
print(mimeserve.encode(frame.cast({{"label": polars.Categorical}}), "text/csv")[0].decode(), end="")
"""
    found = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert found == f"{BIG},1,,0.5,b,2024-03-31,1\n,,true,,,2024-03-31,2\n"


@pytest.mark.parametrize("accept", ["application/json", "text/csv", "application/jsonlines", ARROW])
def test_a_text_cell_costs_little_however_long_another_is(accept):
    texts = ["x" * 5000] + ["a"] * 5000
    for prediction in (pd.DataFrame({"t": texts}), [[text] for text in texts]):
        encode(["warm"], accept)
        tracemalloc.start()
        encode(prediction, accept)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 600 * len(texts)


def test_npy_refuses_text_that_it_would_cut_or_pad_beyond_reason():
    for texts in (["a\0"], ["x" * 100_000] + ["a"] * 1000):
        assert refusal(encode, texts, "application/x-npy") == REFUSED


def test_pandas_arrays_are_as_exact_as_its_series():
    assert encode(pd.array([BIG, None], "Int64"))[0] == b"[%d,null]" % BIG
    assert encode({"a": pd.Categorical(["a", None]), "b": [1, 2]}, "text/csv")[0] == b"a,1\n,2\n"
