"""No fast path declines ordinary input. If one did, the answers would stay right and only be slow."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mimeserve import Options, encode
from mimeserve.serializers.formats.csv.serializer import Csv
from mimeserve.serializers.formats.json import document, lines, writer
from mimeserve.serializers.formats.json.document import Json
from mimeserve.serializers.formats.json.lines import JsonLines
from mimeserve.serializers.formats.numerals import chunks, digits, fast_read
from mimeserve.serializers.formats.numerals.parsed import ParsedNumbers
from mimeserve.serializers.values import value_of
from mimeserve.serializers.values.texts import LEAST_ROWS, TextColumn

MEGABYTE = 2**20
NUMBERS = Options(wants="numbers")
COLUMNS = Options(columns={"id": "str", "price": "float64", "count": "int64", "city": "str"})


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\r\n" for row in rows)


def forbid(owner, name):
    return patch.object(owner, name, side_effect=AssertionError(f"{name} was called"))


@pytest.fixture(scope="module", params=[2, 2000], ids=["small", "large"])
def matrix(request):
    return np.random.default_rng(0).standard_normal((request.param, 32))


@pytest.fixture(scope="module", params=[LEAST_ROWS, 40_000], ids=["small", "large"])
def frame(request):
    rows = np.arange(request.param)
    cities = np.resize(["Köln", 'a "new", small town', "Oslo"], len(rows))
    prices = np.where(rows % 50 == 20, np.nan, rows / 8 - 0.3)
    return pd.DataFrame({"id": [f"{row:07}" for row in rows], "price": prices, "count": rows, "city": cities})


@pytest.mark.parametrize(
    ("serializer", "write"),
    [
        (Json(), json.dumps),
        (Json(), lambda rows: json.dumps(np.ravel(rows).tolist())),
        (JsonLines(), lambda rows: "\n".join(map(json.dumps, rows))),
        (Csv(), as_csv),
    ],
    ids=["JSON", "flat JSON", "JSON Lines", "CSV"],
)
def test_simdjson_reads_numbers_and_a_large_body_in_pieces(matrix, serializer, write):
    body = write(matrix.tolist()).encode()
    assert len(matrix) == 2 or len(body) > MEGABYTE
    with (
        forbid(Json, "_decode_plain"),
        forbid(Csv, "_decode_plain"),
        forbid(lines, "parse_lines"),
        patch.object(fast_read, "_parse", wraps=fast_read._parse) as parse,
    ):
        np.testing.assert_array_equal(serializer.decode(body, NUMBERS).ravel(), matrix.ravel())
    assert max(len(call.args[0]) for call in parse.call_args_list) < 3 * chunks.PIECE_BYTES


def test_simdjson_reads_numbers_below_a_header(matrix):
    body = as_csv([[f"x{place}" for place in range(32)], *matrix.tolist()]).encode()
    with patch.object(Csv, "_decode_plain", wraps=Csv()._decode_plain) as plain:
        np.testing.assert_array_equal(Csv().decode(body, NUMBERS).columns[0], matrix[:, 0])
    assert [call.args[0].count(b"\n") for call in plain.call_args_list] == [2]


def test_simdjson_reads_numbers_in_an_envelope(matrix):
    body = json.dumps({"instances": matrix.tolist()}).encode()
    instances = value_of(Json().decode(body, NUMBERS)).members()["instances"]
    assert isinstance(instances, ParsedNumbers)
    np.testing.assert_array_equal(instances.read_array(), matrix)


@pytest.mark.parametrize("accept", [Json.media_type, JsonLines.media_type, Csv.media_type])
def test_orjson_writes_numbers(matrix, accept):
    with forbid(digits, "cells"), forbid(lines, "dump_lines"):
        assert str(matrix[-1, -1]).encode() in encode(matrix, accept)[0]


@pytest.mark.parametrize("accept", [Json.media_type, JsonLines.media_type])
def test_a_table_is_written_by_columns(frame, accept):
    with forbid(writer, "_write_each"), forbid(lines, "dump_lines"):
        assert encode(frame[["id", "price"]], accept)[0].count(b'{"id":"0') == len(frame)


@pytest.mark.parametrize(
    ("serializer", "write"),
    [
        (Json(), lambda frame: frame.to_json(orient="records")),
        (Json(), lambda frame: frame.to_json(orient="records", indent=2).replace("\n", "\r\n") + "\r\n"),
        (Json(), lambda frame: json.dumps({"instances": frame.replace(np.nan, None).to_dict("records")})),
        (JsonLines(), lambda frame: frame.to_json(orient="records", lines=True)),
    ],
    ids=["compact", "indented", "in an envelope", "JSON Lines"],
)
def test_pyarrow_reads_records(frame, serializer, write):
    body = write(frame).encode()
    assert len(frame) == LEAST_ROWS or len(body) > MEGABYTE
    with forbid(document, "check_brackets"), forbid(lines, "check_brackets"):  # the other readers' first step
        value = serializer.decode(body, COLUMNS)
    (records,) = (value.members() or {"": value}).values()
    columns = {name: field.read_column().data for name, field in records.fields().items()}
    assert "data" not in vars(records)
    pd.testing.assert_frame_equal(pd.DataFrame(columns), frame)


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}])
def test_pyarrow_reads_csv(frame, dialect):
    body = frame.to_csv(index=False, **dialect).encode()
    assert len(frame) == LEAST_ROWS or len(body) > MEGABYTE
    with forbid(Csv, "_decode_plain"):
        table = Csv().decode(body, COLUMNS)
    pd.testing.assert_frame_equal(pd.DataFrame(dict(zip(table.names, table.columns, strict=True))), frame)


def test_pyarrow_reads_iso_dates(frame):
    times = np.datetime64("2024-03-31T00:00:00") + frame["count"].to_numpy()
    column = TextColumn(pa.array(times.astype(str).tolist(), pa.large_string()))
    np.testing.assert_array_equal(column.read_iso_dates("datetime64[s]"), times, strict=True)
