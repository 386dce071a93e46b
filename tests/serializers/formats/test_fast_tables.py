"""Tables that are written by columns have the very bytes, and the errors, of the careful writers."""

import random
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from mimeserve.serializers import CannotHold, Options
from mimeserve.serializers.formats.arrow.parquet import Parquet
from mimeserve.serializers.formats.csv import writer as csv_writer
from mimeserve.serializers.formats.csv.serializer import Csv
from mimeserve.serializers.formats.json import lines
from mimeserve.serializers.formats.json.document import Json
from mimeserve.serializers.formats.numerals import fast_tables, fast_write
from mimeserve.serializers.room import UNLIMITED, NoRoom
from mimeserve.serializers.values import ArrayValue, Table, from_prediction
from mimeserve.serializers.values.texts import TextColumn

PIECES = [
    *"ab07 ,;|:^~.'\"\\/%=+-@\t\r\n\0\x1f\x7f\x85\xa0é\u2028\u200b\u3000\ufeff\uff1d😀",
    "=A1",
    "+SUM(1)",
    "],[",
]
CASES = 150
FLOATS = [0.0, -0.0, 1.0, 0.1, 1e-5, 1e-7, 1e16, 1e21, 5e-324, 1 / 3, 65504.0]
CSV_PARAMS = {
    "header": ["present"],
    "delimiter": [*",;|:^~", "tab", "space"],
    "decimal": ["comma"],
    "formulas": ["keep"],
}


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
        return serializer.encode(value, options)
    except (CannotHold, NoRoom) as error:
        return type(error), str(error)


@pytest.mark.parametrize("has_orjson", [True, False])
@pytest.mark.parametrize("serializer", [Csv(), Json(), lines.JsonLines()], ids=lambda each: each.media_type)
def test_the_fast_writer_changes_only_the_time(serializer, has_orjson, monkeypatch):
    written, write_rows = [], fast_tables.write_rows
    monkeypatch.setattr(fast_tables, "write_rows", lambda *it: written.append(write_rows(*it)) or written[-1])
    monkeypatch.setattr("mimeserve.serializers.room.BLOCK", 1)  # so that 300 rows are two blocks
    if not has_orjson:
        monkeypatch.setattr(fast_write, "orjson", None)
    for seed in range(CASES):
        rng = random.Random(seed)
        rows = 300 if seed % 10 == 0 else rng.randint(1, 12)
        value = prediction(rng, rows)
        choices = CSV_PARAMS | {"nonfinite": ["literal"]}
        params = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.3}
        options = Options(params, rows=rng.choice([rows, None, 1, 5]), line_per_row=rng.random() < 0.1)
        with monkeypatch.context() as careful:
            careful.setattr(fast_tables, "FEWEST_ROWS", sys.maxsize)
            careful.setattr(lines, "dump_lines_by_columns", lambda *_: None)
            body = outcome(serializer, value, options)
            rooms = [UNLIMITED, *([len(body), len(body) - 1, len(body) // 2] if type(body) is bytes else [0])]
            expected = [outcome(serializer, value, options._replace(room=room)) for room in rooms]
        monkeypatch.setattr(fast_tables, "FEWEST_ROWS", 1)
        assert [outcome(serializer, value, options._replace(room=room)) for room in rooms] == expected, seed
    assert sum(map(bool, written)) > CASES / 3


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


def test_no_character_that_csv_treats_apart_passes_for_usual():
    characters = [chr(code) for code in (*range(0x3100), *range(0xFE00, 0x10000))]
    texts = [form.format(each) for each in characters for form in ("{}", "a{}", "{}=A1", "a{}=A1")]
    is_unusual = pc.match_substring_regex(texts, csv_writer._UNUSUAL).to_pylist()
    usual = [each for each, found in zip(texts, is_unusual, strict=True) if not found]
    assert list(map(csv_writer._Cells(",", ".", Options()).text, usual)) == list(map(str.encode, usual))


def test_text_that_arrow_holds_does_not_become_objects():
    ids = from_prediction(pa.array([f"{row:05}" for row in range(1000)]))
    table = Table([ids, ArrayValue(np.full(1000, 0.5))], ["id", "p"])
    bodies = [each.encode(table, Options()) for each in (Csv(), Json(), lines.JsonLines())]
    assert [body[-23:] for body in bodies[1:]] == [b'{"id":"00999","p":0.5}]', b'{"id":"00999","p":0.5}\n']
    assert bodies[0].startswith(b"00000,0.5\n00001,0.5\n")
    assert "data" not in vars(ids)
