"""A table that is written by columns holds what writing it cell by cell would give."""

import json
import random
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from mimeserve.serializers import CannotHold, Options
from mimeserve.serializers.formats.arrow.parquet import Parquet
from mimeserve.serializers.formats.csv import writer as csv_writer
from mimeserve.serializers.formats.json import lines
from mimeserve.serializers.formats.json.document import Json
from mimeserve.serializers.formats.numerals import fast_write
from mimeserve.serializers.values import ArrayValue, Table, from_prediction
from mimeserve.serializers.values.texts import TextColumn

PIECES = [
    *"ab07 ,;|:^~.'\"\\/%=+-@\t\r\n\0\x1f\x7f\x85\xa0é\u2028\u200b\u3000\ufeff\uff1d😀",
    "=A1",
    "+SUM(1)",
    "],[",
]
CASES = 100
FLOATS = [0.0, -0.0, 1.0, 0.1, 1e-5, 1e-7, 1e16, 1e21, 5e-324, 1 / 3, 65504.0]


def text(rng):
    return (
        "".join(rng.choices(PIECES, k=rng.randrange(4))) if rng.random() < 0.7 else f"{rng.randrange(999):05}"
    )


def column(rng, rows):
    kind = rng.choice(["f8", "f8", "f4", "f2", "i8", "u8", "?", "O", "O", "U", "arrow", "arrow", "other"])
    if kind[0] == "f":
        pool = FLOATS + [rng.random() for _ in range(9)] + rng.choice([[], [np.nan, np.inf, -np.inf]])
        with np.errstate(over="ignore"):
            return ArrayValue(np.array(rng.choices(pool, k=rows)).astype(kind))
    if kind in ("i8", "u8", "?"):
        return ArrayValue(np.array(rng.choices([0, 1, -7, 2**63 - 1], k=rows)).astype(kind))
    if kind == "other":
        pool = rng.choice([["a", 1, 0.5], ["a", b"b"], ["a", "\ud800"], ["a", np.nan], [None]])
        return ArrayValue(np.array(rng.choices(pool, k=rows), object))
    pool = [text(rng) for _ in range(rng.choice([2, 30]))] + [None] * (kind != "U" and rng.random() < 0.5)
    cells = rng.choices(pool, k=rows)
    if kind != "arrow":
        return ArrayValue(np.array(cells, kind))
    if rng.random() < 0.3:
        return TextColumn(pa.array(["before", *cells], pa.large_string())[1:], rng.choice([None, np.nan]))
    held = pa.array(["before", *cells], rng.choice([pa.string(), pa.large_string()]))[1:]
    return from_prediction(
        rng.choice([held, pa.chunked_array([held[:2], held[2:]]), held.dictionary_encode()])
    )


def prediction(rng, rows):
    if rng.random() < 0.2:
        return rng.choice([column(rng, rows), ArrayValue(np.resize(FLOATS, (rows, rng.randint(1, 3))))])
    width = rng.randint(1, 4)
    return Table([column(rng, rows) for _ in range(width)], [text(rng) for _ in range(width)])


def outcome(serializer, value, options):
    try:
        body = serializer.encode(value, options)
    except CannotHold as error:
        return str(error)
    return [json.loads(line, parse_constant=str) for line in body.split(b"\n") if line]


@pytest.mark.parametrize("has_orjson", [True, False])
@pytest.mark.parametrize("params", [{}, {"nonfinite": "literal"}])
def test_json_and_json_lines_hold_the_rows(params, has_orjson, monkeypatch):
    monkeypatch.setattr("mimeserve.serializers.room.BLOCK", 1)  # so that 300 rows are two blocks
    if not has_orjson:
        monkeypatch.setattr(fast_write, "orjson", None)
    for seed in range(CASES):
        rng, options = random.Random(seed), Options(params)
        value = prediction(rng, 300 if seed % 10 == 0 else rng.randint(1, 12))
        if isinstance(value, Table) and not value.has_distinct_names:
            assert "distinct keys" in outcome(lines.JsonLines(), value, options)
            continue
        with patch.object(lines, "dump_lines_at_once", return_value=None):
            rows = outcome(lines.JsonLines(), value, options)
        assert outcome(lines.JsonLines(), value, options) == rows, seed
        assert outcome(Json(), value, options) == [rows], seed


@pytest.mark.parametrize("other", ["007", "é日", "", "=A1", "a,b", " a", 'a"', None])
def test_a_column_of_ids_in_csv(other):
    cells = csv_writer._Cells(",", ".", Options())
    assert cells.objects(np.array(["a1", other], object)) == [b"a1", cells._object(other)]


def test_parquet_is_the_same_however_text_is_held():
    for seed in range(CASES):
        rng = random.Random(seed)
        cells = [rng.choice([text(rng), None]) for _ in range(rng.randint(1, 6))]
        columns = (
            TextColumn(pa.array(["a", *cells], pa.large_string())[1:]),
            ArrayValue(np.array(cells, object)),
        )
        held, plain = (Parquet().encode(Table([each], ["id"]), Options()) for each in columns)
        assert held == plain, seed
