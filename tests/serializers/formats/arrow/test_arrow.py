"""Arrow's two forms, and what Parquet shares with them."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mimeserve import encode
from tests.support.bodies import SMALL, assert_same, read, refusal

STREAM, FILE = "application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
each_format = pytest.mark.parametrize("format", [STREAM, FILE, PARQUET])


def write(table, format, rows=2):
    table, sink = pa.table(table), io.BytesIO()
    if format == PARQUET:
        parquet.write_table(table, sink, row_group_size=rows)
    else:
        new = pa.ipc.new_stream if format == STREAM else pa.ipc.new_file
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table, rows)
    return sink.getvalue()


def objects(*items):
    return np.fromiter(items, object)


DAY, CUBE = datetime.date(2024, 2, 29), np.arange(12, dtype="f4").reshape(3, 2, 2)
COLUMNS = {
    **{kind: (np.array([1, 0, 1], kind),) * 2 for kind in ("?", "u1", "i4", "i8", "f2", "f4", "f8")},
    "null among small integers": ([1, None, 3], np.array([1, np.nan, 3])),
    "null among large integers": ([2**62 + 1, None, 3], objects(2**62 + 1, None, 3)),
    "text": (["007", None, "é"], objects("007", None, "é")),
    "text views": (pa.array(["a" * 20, None, ""], pa.string_view()), objects("a" * 20, None, "")),
    "dictionary": (pa.array(["b", None, "a"]).dictionary_encode(), objects("b", None, "a")),
    "dates": ([DAY, None, DAY], np.array([DAY, "NaT", DAY], "M8[D]")),
    "zoned times": (pa.array([0, 1, 2], pa.timestamp("ms", "+02:00")), np.array([0, 1, 2], "M8[ms]")),
    "decimals": ([decimal.Decimal("1.25")] * 3, np.array([1.25] * 3)),
    "ragged lists": ([[1], None, [2, 3]], objects([1], None, [2, 3])),
    "lists": ([[1, 2], [3, 4], [5, 6]], np.array([[1, 2], [3, 4], [5, 6]])),
    "lists of text": ([["a"], ["b"], ["c"]], np.array([["a"], ["b"], ["c"]], object)),
    "nested lists": (CUBE.tolist(), CUBE.astype("f8")),
    "tensors": (pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE), CUBE),
    "no rows": (pa.array([], pa.int8()), np.array([], "i1")),
}


@each_format
@pytest.mark.parametrize(("column", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_columns(format, column, expected):
    if format == PARQUET and isinstance(column, pa.StringViewArray) and pa.cpp_version_info.major < 21:
        pytest.skip("this pyarrow cannot write text views to Parquet")
    value = read(write({"x": column}, format))
    assert_same(value["x"] if expected.ndim > 1 else value.columns[0], expected)


def test_runs_are_expanded():
    runs = pa.RunEndEncodedArray.from_arrays([3, 4], ["a", None])
    assert read(write({"x": runs}, STREAM)).columns[0].tolist() == ["a", "a", "a", None]


@each_format
def test_the_index_of_pandas_is_dropped_unless_declared(format):
    frame = pd.DataFrame({"id": [7, 3, 9], "a": [1, 2, 3]})
    assert read(write(frame.iloc[[2, 0, 1]], format)).names == ["id", "a"]
    assert read(write(frame.set_index("id"), format)).names == ["a"]
    assert read(write(frame.set_index("id"), format), columns={"id": None}).names == ["a", "id"]


@each_format
def test_pyarrow_reads_the_reply(format):
    body, _ = encode({"id": np.array([2**62 + 1, 2]), "p": np.float32([0.5, 1]), "s": ["a", None]}, format)
    opener = {STREAM: pa.ipc.open_stream, FILE: pa.ipc.open_file}.get(format)
    table = opener(body).read_all() if opener else parquet.ParquetFile(io.BytesIO(body)).read()
    assert table.equals(pa.table({"id": [2**62 + 1, 2], "p": np.float32([0.5, 1]), "s": ["a", None]}))
    for value in (CUBE, [1, "a"]):
        assert refusal(encode, value, format) == (406, "media.cannot_hold")


@each_format
def test_refusals(format):
    name, body = "parquet" if format == PARQUET else "arrow", write({"x": [1, 2, 3]}, format)
    assert refusal(read, b"1,2,3", format) == (400, f"{name}.bad_header")
    assert refusal(read, body[:-20], format) == (400, f"{name}.corrupt")
    assert refusal(read, write({"x": [{"a": 1}]}, format), format) == (400, f"{name}.bad_column")


def test_invalid_arrow_data():
    outside = pa.DictionaryArray.from_arrays([5], ["a"], safe=False)
    for body in (write({"x": outside}, STREAM), write({"x": [1]}, STREAM) * 2):
        assert refusal(read, body, STREAM) == (400, "arrow.corrupt")


LONG = "x" * 10_000
BOMBS = {
    "zeros": np.zeros(200_000),
    "nulls": pa.nulls(200_000),
    "one long text": [LONG * 200],
    "dictionary": pa.DictionaryArray.from_arrays([0] * 1000, [LONG]),
    "one long list": [[True] * 200_000],
}


@each_format
@pytest.mark.parametrize("column", BOMBS.values(), ids=BOMBS)
def test_what_unpacks_past_a_limit(format, column):
    assert refusal(read, write({"x": column}, format, 10**6), format, limits=SMALL)[0] == 413


@pytest.mark.parametrize(("length", "value"), [(2**31 - 1, 1), (100_000, LONG)], ids=["long", "wide"])
def test_runs_that_unpack_past_a_limit(length, value):
    runs = pa.RunEndEncodedArray.from_arrays([length], [value])
    assert refusal(read, write({"x": runs}, STREAM, length), STREAM)[0] == 413


@pytest.mark.parametrize("format", [STREAM, FILE])
def test_a_buffers_own_promise_is_checked(format):
    body, size = write({"x": np.zeros(1234)}, format, 1234), (8 * 1234).to_bytes(8, "little")
    lying = body.replace(size, (2**40).to_bytes(8, "little"))
    assert refusal(read, lying, format) == (413, "limit.decompressed_bytes")
