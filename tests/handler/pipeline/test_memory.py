"""Memory follows the data's size, and a reply that cannot fit is refused before it is built."""

import io
import json
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from mimeserve import decode, encode
from tests.support.cases import LINES
from tests.support.models import CSV, JSON, NPY, check_error

NPZ, TENSORS = "application/x-npz", "application/x-safetensors"
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.file"
LIMIT, MB, LONG = 6_553_500, 10**6, "x" * 10_000
MODEL = "import sys\ndef model_fn(_): return lambda data: sys.predict(data)"


def traced(action):
    """Its result, and the most that Python, NumPy and Arrow each held."""
    usual = pa.default_memory_pool()
    POOLS.append(pool := pa.proxy_memory_pool(usual))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


POOLS = []  # a pool must outlive its buffers


@pytest.fixture
def ask(serve, monkeypatch):
    """The reply of a model that returns `prediction`, or calls it, if no more than `most` is held."""

    def ask(prediction, accept=JSON, body="[[1], [2]]", content_type=JSON, limit=LIMIT, most=None):
        predict = prediction if callable(prediction) else lambda _: prediction
        monkeypatch.setattr(sys, "predict", predict, raising=False)
        client = serve(inference=MODEL, config={"handler": {"max_reply_bytes": limit}})
        if most is None:
            return client.post(body, content_type, accept)
        reply, peak = traced(lambda: client.post(body, content_type, accept))
        assert peak < most
        return reply

    return ask


def test_a_frame_with_a_text_column(ask):
    frame = pd.DataFrame({"n": range(40_000), "s": [f"r{n}" for n in range(40_000)]})
    assert ask(frame, most=30 * MB).json() == frame.to_dict("records")


@pytest.mark.parametrize("accept", [NPY, NPZ])
def test_text_is_not_padded_to_be_refused(ask, accept):
    reply = ask(["x" * 20_000, *["a"] * 10_000], accept, most=10 * MB)
    check_error(reply, 413, "limit.reply_bytes", f"at least 800,080,000 as {accept}", f"{PARQUET} would fit")


def test_parquet_with_one_long_cell(ask):
    texts = ["x" * 100_000, *["a"] * 200_000]
    body = pd.DataFrame({"s": texts}).to_parquet()
    reply = ask(lambda table: table["s"].tolist(), body=body, content_type=PARQUET, most=50 * MB)
    assert reply.json() == texts


@pytest.mark.parametrize("header", [b"", b"a,b,c,d,e,f,g,h\n"])
def test_a_large_csv_whose_reply_is_too_large(ask, header):
    body = header + b"11,22,33,44,55,66,77,88\n" * 200_000
    reply = ask(lambda data: data, body=body, content_type=CSV, limit=LIMIT // 10, most=40 * MB)
    check_error(reply, 413, "limit.reply_bytes", "fewer rows")


@pytest.mark.parametrize(
    ("form", "content_type"),
    [("{}", CSV), ("{}\r\n", CSV), ("[{}]", JSON), ("[[{}]]", JSON), ("[{}]\n", LINES)],
)
@pytest.mark.parametrize("last", [7, 0.5])
def test_a_long_row_is_read_in_pieces(form, content_type, last):
    numbers = [*range(300_000), last]
    body = form.format(",".join(map(str, numbers))).encode()
    array, peak = traced(lambda: decode(body, content_type))
    assert array.ndim == (1 if form == "[{}]" else 2)
    assert (array.ravel().tolist(), array.dtype) == (numbers, type(last))
    assert peak < 12 * MB


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
@pytest.mark.parametrize("nested", [False, True])
def test_rows_share_the_text_of_a_dictionary(write, nested):
    column = pa.DictionaryArray.from_arrays([0, None, 1] * 5000, [LONG, "a"])
    write(
        pa.table({"s": pa.ListArray.from_arrays(range(0, 15_001, 3), column) if nested else column}),
        file := io.BytesIO(),
    )
    value, peak = traced(lambda: decode(file.getvalue()))
    assert (value["s"].ravel() if nested else value.columns[0]).tolist() == [LONG, None, "a"] * 5000
    assert peak < 10 * MB


REPEATED = {
    "list": [LONG] * 10_000,
    "records": [{"s": LONG}] * 10_000,
    "named": {"s": np.array([LONG] * 10_000, object)},
    "pandas": pd.DataFrame({"s": pd.Categorical.from_codes([0] * 10_000, [LONG])}),
    "arrow": pa.table({"s": pa.DictionaryArray.from_arrays([0] * 10_000, [LONG])}),
    "polars": pl.DataFrame({"s": pl.Series([LONG], dtype=pl.Categorical).gather([0] * 10_000)}),
}


@pytest.mark.parametrize("accept", [JSON, LINES, CSV, NPZ])
@pytest.mark.parametrize("kind", REPEATED)
def test_repeated_text_is_measured_first(ask, kind, accept):
    check_error(ask(REPEATED[kind], accept, most=20 * MB), 413, "limit.reply_bytes", f"as {accept}")


@pytest.mark.parametrize("is_binary", [False, True])
def test_repeated_text_in_v2(ask, is_binary):
    tensor = {"name": "x", "shape": [1], "datatype": "INT64", "data": [1]}
    body = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": is_binary}})
    check_error(ask([LONG] * 20_000, body=body, most=20 * MB), 413, "limit.reply_bytes")


@pytest.mark.parametrize("cell", [LONG, LONG.encode()], ids=["text", "bytes"])
def test_repeated_text_fits_in_parquet_as_plain_text(ask, cell):
    value = {"s": [cell, None, cell[:1]] * 2000, "n": np.arange(6000).astype("M8[ms]")}
    value = (
        pd.DataFrame(value, dtype=object).astype({"n": "M8[ms]"}).assign(c=pd.Categorical(["a", "b"] * 3000))
    )
    small = parquet.read_table(io.BytesIO(ask(value[:3], PARQUET).body))
    table = parquet.read_table(io.BytesIO(ask(value, PARQUET, most=10 * MB).body))
    assert table.schema == small.schema
    assert table["s"].to_pylist() == value["s"].tolist()
    check_error(ask(value, ARROW, most=10 * MB), 413, "limit.reply_bytes", f"{PARQUET} would fit")
    assert feather.read_table(io.BytesIO(ask(value, ARROW, limit=30 * MB).body))["s"].equals(table["s"])


@pytest.mark.parametrize("accept", [JSON, CSV, PARQUET, ARROW])
def test_a_very_wide_row_is_not_split_into_columns(ask, accept):
    reply = ask({"x": NOISE[None]} if accept != CSV else NOISE[None], accept, limit=MB, most=20 * MB)
    check_error(reply, 413, "limit.reply_bytes", "fewer rows")


def test_a_406_builds_no_other_reply(ask):
    reply = ask(REPEATED["list"], TENSORS, most=10 * MB)
    check_error(reply, 406, "media.cannot_hold", JSON, CSV, NPY, "text/plain", PARQUET, ARROW)


@pytest.mark.parametrize("first", [JSON, LINES, CSV, NPY, "text/plain"])
def test_a_format_that_cannot_hold_the_reply_gives_way_however_large_it_is(ask, first):
    frame = pa.table({"s": [LONG] * 1000, "d": [None] * 999 + [Decimal("0.12345678901234567890123")]})
    assert ask(frame, f"{first}, {PARQUET};q=0.5").content_type == PARQUET


NOISE = np.random.default_rng(0).random(140_000)
FITTING = {
    "tall": (NOISE.reshape(-1, 20), [JSON, LINES, CSV, NPY, NPZ, TENSORS, PARQUET, ARROW]),
    "wide": (NOISE.reshape(2, -1), [JSON, LINES, CSV]),
    "nulls": ([[None] * 1001] * 2, [PARQUET, ARROW, "application/vnd.apache.arrow.stream"]),
    "digits": (np.ones(70_000, "u1"), [JSON, CSV, PARQUET]),
    "table": (pd.DataFrame({"x": NOISE[:35_000], "s": "a,b"}), [JSON, CSV]),
    "texts": (["", "é", "abc"] * 100, [JSON, LINES, CSV, NPY, NPZ, "text/plain", ARROW]),
    "recoded": (["é" * 1000] * 100, [f"{CSV}; charset=latin-1"]),
    "lists": ([[1], [2, 3], []] * 100, [JSON, LINES]),
}


@pytest.mark.parametrize(
    ("kind", "accept"), [(kind, accept) for kind, (_, formats) in FITTING.items() for accept in formats]
)
def test_a_reply_may_fill_the_limit_to_the_byte(ask, kind, accept):
    value = FITTING[kind][0]
    body = ask(value, accept, limit=2**40).body
    assert ask(value, accept, limit=len(body)).body == body
    check_error(ask(value, accept, limit=len(body) - 1), 413, "limit.reply_bytes")


def test_a_quoted_line_break_may_lie_between_two_pieces():
    table = decode("n,s\r\n" + '1,"a\nb"\r\n' * 40_000, f"{CSV}; header=present")
    assert table.columns[1].tolist() == ["a\nb"] * 40_000


def test_a_long_table_is_written_whole():
    days = np.zeros(40_000, "M8[s]")
    days[-1] += np.timedelta64(1, "s")
    frame = pd.DataFrame({"n": range(40_000), "t": days})
    rows = [(n, f"1970-01-01T00:00:0{int(n == 39_999)}") for n in range(40_000)]
    assert json.loads(encode(frame, JSON)[0]) == [{"n": n, "t": t} for n, t in rows]
    assert encode(frame, CSV)[0].decode() == "".join(f"{n},{t}\n" for n, t in rows)


def test_lines_do_not_drop_one_of_two_columns_of_a_name(ask):
    check_error(ask(pd.DataFrame([[1, 2]], columns=["a", "a"]), LINES), 406, "media.cannot_hold", "distinct")
