"""Tables read through pyarrow and by the careful readers reach the model alike, or get the same error."""

import csv
import io
import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mimeserve import Options
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.handler.models.estimators.estimator import Estimator
from mimeserve.serializers.formats.arrow import columns as arrow_columns
from mimeserve.serializers.formats.arrow import gate
from mimeserve.serializers.formats.csv import arrow_sheet
from mimeserve.serializers.formats.csv.serializer import Csv
from mimeserve.serializers.formats.json import arrow_records
from mimeserve.serializers.formats.numerals import fast_read
from mimeserve.serializers.values.texts import TextColumn

CASES = int(os.environ.get("TABLE_CASES", "200"))
CSV, JSON, LINES, PARQUET = "text/csv", "application/json", "application/jsonlines", "application/parquet"
CELLS = {
    "price": [1.5, -2.25, 1e-7, 3.0, 4, -0.0, 0.1 + 0.2, 1e15],
    "count": [0, 7, -3, 2**40],
    "plan": ["basic", "Île", "a, b", 'say "hi"', "two\r\nlines", "007", "NA", "日本", "},{", ""],
    "flag": [True, False],
    "day": ["2024-02-29", "2023-12-31", "1999-01-02 03:04:05", "1960-01-02T03:04:05.000"],
    "note": ["x", "one, two", "12"],
    "id": ["007", "0012", "9"],
}
ODD_CELLS = [None] * 8 + [np.nan, np.inf, 2**53 + 1, 2**63, -(2**70), 1.0, 1, True, "", " ", "1,234", "1,5"]
ODD_CELLS += [
    "n/a",
    "NULL",
    "nan(1)",
    "0x1F",
    "0X1",
    "1 234,5",
    "я, 1",
    "12:30",
    "192.168.100.200",
    "1.100.200",
    "\u22121,5",
    "+1",
    "-0",
    "1e999",
    " 1",
    "a ",
    "a\t",
    "1_0",
    ".",
    "03/04/2024",
]
ODD_CELLS += ["1.234", "1.5", "1,234,567", "1.234,5", "1,234.5", "1'234", ",5", "5,", "-0,0", "1,5e3"]
ODD_DAYS = ["2023-02-29", "0000-01-01", "2024-01-01 10", "2024-01-01 24:00:00", "2024-01-01T10:00+01", ""]
ODD_DAYS += ["2024-01-01 23:59:60", "2024-01-01 10:00:00.123456", "9999-12-31", "2024-01-01T10:00:00Z", None]
ODD_BYTES = [
    *(bytes([mark]) for mark in b'",;\t \r\n\0\x1a\xff\\{}[]:-0.e'),
    b"\n\n",
    b"\xef\xbb\xbf",
    b"null",
]
ODD_BYTES += [b"\\ud800", b"\\udc00", b"\\u0022", b"\xed\xa0\x80", b"{}", b",,,,,,\n", b"\x0c", b"sep=,\n"]
ODD_MEMBERS = [
    "-0",
    "-NaN",
    "Inf",
    "NaN.5",
    "1e999",
    "1E2",
    "01",
    "[1]",
    "{}",
    '1, "count": 2',
    'null, "count": 2',
]
ODD_MEMBERS += ['1, "new": 2', "1}\n{", "1} {", "0" * 5000, '"\\udc00"', '1}, null, {"count": 1']
DECLARED = """input: {columns: {price: float32, count: int64, plan: {dtype: str, nullable: true}, flag: bool,
    day: 'datetime64[s]', note: {dtype: category, categories: [x, 'one, two', '12']}}}"""
SETTINGS = ["", "keep: [id, price, count]", DECLARED, f"{DECLARED}, keep: [day], max_elements: 205"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    frame = pd.DataFrame({name: (cells * 10)[:9] for name, cells in CELLS.items() if name != "id"})
    frame["day"] = pd.to_datetime(frame["day"], format="ISO8601")
    steps = (StandardScaler(), ["price", "count"]), (OneHotEncoder(), ["plan", "flag", "day"])
    fitted = make_pipeline(make_column_transformer(*steps)).fit(frame)
    loaded = []
    for settings in SETTINGS:
        folder = tmp_path_factory.mktemp("model")
        joblib.dump(fitted, folder / "model.joblib")
        (folder / "model-config.yaml").write_text(f"handler: {{{settings}}}")
        with patch.object(Estimator, "function", lambda _, frame: np.zeros(len(frame))):
            loaded.append(LocalModel(folder))
    return loaded


def make_table(draw):
    names, rows = list(CELLS), draw.choice([1, 2, 5, 14, 30])
    if draw.random() < 0.1:
        names.pop()
    if draw.random() < 0.3:
        draw.shuffle(names)
    table = {name: draw.choices(draw.choices(CELLS[name], k=4), k=rows) for name in names}
    for _ in range(draw.choice([0, 0, 0, 1, 1, 2])):
        cells = table[name := draw.choice(names)]
        odd = draw.choice(ODD_DAYS if name == "day" and draw.random() < 0.7 else ODD_CELLS)
        for row in range(rows) if draw.random() < 0.2 else [draw.randrange(rows)]:
            cells[row] = odd
    return table


def with_decimal_comma(cell):
    return str(cell).replace(".", ",") if isinstance(cell, float) else cell


def write_csv(draw, table):
    text, ending = io.StringIO(), draw.choice(["\n", "\r\n"])
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
    delimiter = draw.choice(",,,,\t;;;")
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    if draw.random() < (0.7 if delimiter == ";" else 0.1):
        table = {name: list(map(with_decimal_comma, cells)) for name, cells in table.items()}
    if draw.random() < 0.2:
        table = {name: table[name] for name in CELLS if name in table and name != "id"}
    else:
        table = {"": range(len(table[next(iter(table))])), **table} if draw.random() < 0.1 else table
        writer.writerow(table)
    writer.writerows(zip(*table.values(), strict=True))
    return text.getvalue().removesuffix(draw.choice(["", ending]))


def write_records(draw, table):
    records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    if draw.random() < 0.1:
        del draw.choice(records)[draw.choice(list(table))]
    if draw.random() < 0.2:
        records[-1] = dict(reversed(records[-1].items()))
    if draw.random() < 0.2:
        draw.choice(records)[draw.choice(["price", "count", "id"])] = "@"
    is_ascii = draw.random() < 0.5
    return [
        json.dumps(each, ensure_ascii=is_ascii).replace('"@"', draw.choice(ODD_MEMBERS)) for each in records
    ]


def write_json(draw, table):
    around = ["[%s]"] * 3 + ['{"instances": [%s]}', ' {"dataframe_records":\n[%s]}\n', '{"rows":[%s]}']
    return draw.choice(around) % draw.choice([",", ",\n  "]).join(write_records(draw, table))


def write_lines(draw, table):
    ending = draw.choice(["\n", "\r\n"])
    return ending.join(write_records(draw, table)) + draw.choice(["", ending])


def write_parquet(draw, table):
    def column(cells):
        try:
            return pa.array(cells)
        except (pa.ArrowException, OverflowError):
            return pa.array(map(str, cells)).dictionary_encode()

    file, arrow = io.BytesIO(), pa.table({name: column(cells) for name, cells in table.items()})
    parquet.write_table(arrow, file, row_group_size=draw.choice([4, 100]))
    return file.getvalue()


def make_body(draw, content_type):
    write = {CSV: write_csv, JSON: write_json, LINES: write_lines, PARQUET: write_parquet}[content_type]
    if isinstance(body := write(draw, make_table(draw)), bytes):
        return body
    charset = draw.choice(["utf-8"] * 8 + ["utf-8-sig", "windows-1252" if content_type == CSV else "utf-8"])
    body = body.encode(charset, errors="replace")
    for _ in range(draw.choice([0] * 6 + [1, 1, 2])):
        edges = [place + draw.randrange(2) for place, mark in enumerate(body) if mark in b'\n"{}']
        place = draw.choice([0, len(body), draw.randrange(len(body)), draw.choice(edges or [0])])
        body = body[:place] + draw.choice(ODD_BYTES) + body[place + draw.randrange(2) :]
    return body


def outcome(model, body, content_type, is_fast):
    """The frames that the estimator got with the reply, and whether any text stayed in Arrow's memory."""
    frames, texts = [], []

    def record(_, frame):
        frames.append([(name, repr(cells.dtype), repr(cells.tolist())) for name, cells in frame.items()])
        frames.append(repr((frame.index, frame.columns)))
        return np.zeros(len(frame))

    def for_pandas(column, original=TextColumn.for_pandas):
        texts.append(column)
        return original(column)

    with ExitStack() as stack:
        for change in [
            *((module, "LEAST_ROWS", 1 if is_fast else sys.maxsize) for module in (gate, arrow_columns)),
            (fast_read, "simdjson", fast_read.simdjson if is_fast else None),
            (Estimator, "function", record),
            (TextColumn, "for_pandas", for_pandas),
        ]:
            stack.enter_context(patch.object(*change))
        (reply,) = model([model.request(body, {"content-type": content_type, "accept": JSON})])
    return (frames, reply.status, reply.body), bool(texts)


@pytest.mark.filterwarnings("ignore:The .future.infer_string")
@pytest.mark.parametrize("content_type", [CSV, JSON, LINES, PARQUET])
def test_the_model_gets_the_same_frame_or_the_client_the_same_error(models, content_type):
    seen = Counter()
    for seed in range(CASES):
        draw = random.Random(f"{content_type} {seed}")
        model, body = draw.choice(models), make_body(draw, content_type)
        with pd.option_context("future.infer_string", draw.random() < 0.8):  # off, as before pandas 3
            careful, was_fast = outcome(model, body, content_type, is_fast=False)
            assert not was_fast
            fast, was_fast = outcome(model, body, content_type, is_fast=True)
        assert fast == careful, (seed, body)
        seen["fast" if was_fast else "careful" if fast[1] == 200 else "refused"] += 1
    print(seen)
    assert seen["fast"] > max(CASES / 5, 2 * seen["careful"])
    assert seen["refused"] > CASES / 10


@pytest.mark.parametrize("rows", [gate.LEAST_ROWS // 2, gate.LEAST_ROWS])
@pytest.mark.parametrize("name", [b"a", b'"a, b"'])
def test_points_between_thousands_are_read_alike_in_any_number_of_rows(rows, name):
    head, options = b"id,price,sold\n", Options(keep=("id",))
    table = Csv().decode(head + b"%b,1.5,1.234.567\n" % name * rows, options)
    assert [set(each) for each in table.columns[1:]] == [{1.5}, {"1.234.567"}]
    table = Csv().decode(head + b'%b,"1,5",1.234.567\n' % name * rows, options)
    assert [set(each) for each in table.columns[1:]] == [{1.5}, {1234567}]


@pytest.mark.parametrize("first", ["1,5", "1,234", "2"])
def test_a_european_spreadsheet_is_read_by_columns(first):
    body = f"id;price\r\nKöln;{first}\r\n" + "Zürich;-0,25\r\n" * gate.LEAST_ROWS
    with patch.object(Csv, "_decode_plain", side_effect=AssertionError):
        table = Csv().decode(body.encode("windows-1252"), Options(keep=("id",)))
    assert [each[:2].tolist() for each in table.columns] == [
        ["Köln", "Zürich"],
        [float(first.replace(",", ".")), -0.25],
    ]


@pytest.mark.parametrize("filler", [{}, None])
def test_empty_records_below_a_wide_one_are_not_given_cells(filler):
    wide, options = {f"num{place}": None for place in range(500)}, Options(keep=("num0",))
    assert arrow_records.read_document(json.dumps([wide] * 100).encode(), options).shape == (100,)
    with patch.object(arrow_records, "_parse", side_effect=AssertionError):
        assert arrow_records.read_document(json.dumps([wide] + [filler] * 5000).encode(), options) is None


@pytest.mark.parametrize("around", ["[%s]", '{"rows": [%s]}'])
@pytest.mark.parametrize(
    "stray", [*',{}[]":\n\x0c1', "null", ",null", "{}", '{"a"', '{"a":"x"}', '},{"', "],["]
)
def test_a_stray_mark_in_a_list_of_records_is_not_overlooked(around, stray):
    text = around % '{"a":"x"},{"a":"y"},{"a":"z"}'
    for place in range(len(text) + 1):
        body = (text[:place] + stray + text[place:]).encode()
        if value := arrow_records.read_document(body, Options(keep=("a",))):
            (records,) = (value.members() or {"": value}).values()
            found = [{key: cell} for key, cells in records.fields().items() for cell in cells.data]
            assert found == records.data, body  # which json.loads reads


def test_a_wide_body_is_not_searched_again_for_each_column():
    body = b"id,a,b,c\n" + b"x,-0.0,-0.0,-0.0\n" * gate.LEAST_ROWS
    with patch.object(arrow_sheet, "has_minus_zero", wraps=gate.has_minus_zero) as search:
        Csv().decode(body, Options(keep=("id",)))
    assert search.call_count == 1


def test_a_model_of_numbers_does_not_import_pyarrow():
    code = """
import sys
from mimeserve import Options
from mimeserve.serializers.formats.catalog import active
options = Options(wants="numbers", columns={"a": "float32", "b": "float32"})
bodies = {"text/csv": b"a,b\\n" + b"1,NA\\n" * 9999, "application/jsonl": b'{"a":1,"b":2}\\n' * 9999}
for kind, body in bodies.items():
    active.get().decoder(kind, body).decode(body, options)
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
