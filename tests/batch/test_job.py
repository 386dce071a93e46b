"""`mimeserve batch`, from the input files to the output."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import zipfile

import pytest

from mimeserve.testing import Client
from tests.support.models import linear, make_folder

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

PLAIN = 'name,size\nZoë,1\n"two\nlines, ""quoted""",2\n007,3\n5" disk,4.5\n'
RECORDS = [
    {"name": name, "size": size}
    for name, size in [("Zoë", 1), ('two\nlines, "quoted"', 2), ("007", 3), ('5" disk', 4.5)]
]
SEMICOLONS = 'name;size\nZoë;1\n"two\nlines, ""quoted""";2\n007;3\n5" disk;4,5\n'
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def as_parquet(rows):
    parquet.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO(), row_group_size=3)
    return buffer.getvalue()


SAVED = {
    "plain.csv": PLAIN,
    "UPPER.CSV": PLAIN.rstrip(),
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "sep.csv": "sep=|\n" + SEMICOLONS.replace(";", "|"),
    "title.csv": "Customers\n\n" + PLAIN.replace("007", "\n\n007") + "\n\n",
    "bom.csv": PLAIN.encode("utf-8-sig"),
    "utf16.csv": PLAIN.encode("utf-16"),
    "windows.csv": PLAIN.replace("\n", "\r\n").replace("two\r", "two").encode("cp1252"),
    "a.csv.GZ": gzip.compress(PLAIN.encode()),
    "a.csv.bz2": bz2.compress(PLAIN.encode()),
    "a.jsonl.xz": lzma.compress(LINES.encode()),
    "a.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "a.zip": zipped({"__MACOSX/._a.csv": "\0", "a.csv": PLAIN}),
    "utf16.ndjson": (LINES + "\n").encode("utf-16"),
    "a.parquet": as_parquet(RECORDS),
    "a.parquet.gz": gzip.compress(as_parquet(RECORDS)),
    "inside.parquet.gz": as_parquet(RECORDS),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(batch, name):
    assert batch({name: SAVED[name]}) == RECORDS


@pytest.mark.parametrize("out", ["o.csv", "o.tsv", "o.csv.gz", "o.csv.zip", "o.jsonl.zst", "o.parquet"])
def test_an_output_can_be_read_again(batch, out):
    assert batch({out: batch({"a.csv": PLAIN}, out=out).read_bytes()}) == RECORDS


def test_types_are_those_of_the_whole_file(batch, tmp_path):
    text = "n,code,late\n1,007,\n2,008,\n3,009,\n4,010,\n,A1,x\n6.5,011,y\n"
    found = batch({"a.csv": text}, out="o.csv", config=None).read_bytes()
    assert found == Client(tmp_path / "model").post(text, *["text/csv; header=present"] * 2).body
    assert found.startswith(b"n,code,late\n1.0,007,\n")


def test_a_name_that_the_locale_cannot_read(batch, tmp_path):
    batch({os.fsdecode(b"M\xe4rz.csv"): "name,size\na,1\nb,x\n"}, "--rejects", "bad.csv")
    assert "M\ufffdrz.csv,3," in (tmp_path / "bad.csv").read_text("utf-8")


def test_parquet_gets_one_schema(batch):
    rows = [{"n": 1, "late": None}] * 2 + [{"n": 2, "late": "x"}, {"n": 2.5, "late": None}]
    table = parquet.read_table(
        batch({"a.jsonl": "\n".join(map(json.dumps, rows))}, out="o.parquet", config=None)
    )
    assert (table.schema.types, table.to_pylist()) == ([pa.float64(), pa.string()], rows)


def test_kept_columns(batch, tmp_path):
    model = make_folder(tmp_path / "linear", linear())
    rows = [{"id": id, "a": 1, "b": 2, "c": 3} for id in (None, None, 2**60 + 1, 7, None)]
    files = {"a.jsonl": "\n".join(map(json.dumps, rows))}
    table = parquet.read_table(batch(files, "--keep", "id", model=model, out="o.parquet"))
    assert table["id"].to_pylist() == [row["id"] for row in rows]
    files = {"in/1.csv": "id,a,b,c\n007,1,2,3\n", "in/2.csv": "c,b,id,a\n3,2,1.50,1\n"}
    found = batch(files, "--keep", "id", model=model)
    assert [list(row.values()) for row in found] == [["007", 321, 6], ["1.50", 321, 6]]


def test_a_folder_for_a_model_that_goes_by_position(batch, tmp_path):
    files = {
        "in/1.csv": "a,b,c\n1,2,3\n",
        "in/2.csv": "c,a,b\n3,1,2\n",
        "in/3.parquet": as_parquet([{"b": 2, "c": 3, "a": 1}]),
        "in/4.csv": "",
        "in/_SUCCESS": "",
        "in/.1.csv.crc": "\0",
    }
    model = make_folder(tmp_path / "linear", linear())
    for _ in range(2):  # the name keeps the first output from being input to the second run
        assert batch(files, model=model, out="in/_out.jsonl") == [[321, 6]] * 3
    assert "5.csv: expected the first file's columns" in batch({"in/5.csv": "a,b,d\n1,2,3\n"}, model=model)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_no_rows(batch, name, out):
    path = batch({name: "name,size\n" if name == "a.csv" else ""}, out=out)
    assert len(parquet.read_table(path) if out == "o.parquet" else path.read_bytes()) == 0


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "Title\n" + PLAIN + "\nx,big\n", "a.csv, line 9: column 2: expected a number, found 'big'"),
        ("a.csv", PLAIN + 'x,"1\ny,2\n', "a.csv, line 7: a quote is never closed"),
        ("a.csv", PLAIN + ",\n", "a.csv, line 7: an empty row may be padding"),
        ("a.jsonl", LINES + "\n{\n", "a.jsonl, line 6: "),
        ("a.parquet", as_parquet([{"name": "a", "size": "big"}]), "a.parquet, row 1: "),
        ("a.csv.gz", gzip.compress(PLAIN.encode())[:-9], "a.csv.gz: Compressed file ended"),
        ("a.xlsx", "", "--content-type"),
    ],
    ids=range(7),
)
def test_an_error_names_its_place(batch, name, content, expected):
    assert expected in batch({name: content})


PICKY = """
from mimeserve import RequestError

def model_fn(_):
    return None

def predict_fn(table, _):
    sizes = list(table["size"])
    if 13 in sizes:
        raise RequestError("unlucky")
    if 500 in sizes:
        raise KeyError("a bug")
    return sizes[:1] if 99 in sizes else sizes
"""


def test_rejects(batch, tmp_path):
    text = b'name,size\n\xc3\xa9,1\n"b\nb",x\nc,13\n-d\ne\xff,2\nf,3\n'
    batch({"a.csv": text}, "--rejects", "bad.csv", "--chunk-rows", "9", inference=PICKY)
    assert records(tmp_path / "out.jsonl") == [1, 3]
    found = list(csv.DictReader(io.StringIO((tmp_path / "bad.csv").read_text())))
    assert [(each["file"], each["line"], each["type"], each["row"]) for each in found] == [
        ("a.csv", "3", "csv.not_a_number", '"b\nb",x'),
        ("a.csv", "5", "request.rejected", "c,13"),
        ("a.csv", "6", "csv.ragged", "-d"),
        ("a.csv", "7", "text.bad_encoding", "e\\xff,2"),
    ]
    assert found[1]["message"] == "unlucky"


def test_a_short_row_is_bad_even_in_a_batch_of_its_own(batch, tmp_path):
    assert batch({"a.csv": "1,2\n3,4\n5\n"}, "--rejects", "bad.jsonl", config=None) == [[1, 2], [3, 4]]
    assert [each["row"] for each in records(tmp_path / "bad.jsonl")] == ["5"]


def test_unreadable_rows_cost_no_calls_of_the_model(batch, tmp_path):
    counting = "def model_fn(_): return lambda data: [len(data)] * len(data)"
    text = "name,size\n" + "a,1\nb,x\n" * 50
    assert (
        batch({"a.csv": text}, "--rejects", "bad.jsonl", "--chunk-rows", "100", inference=counting)
        == [50] * 50
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,size\na,1\nb,2\nc,500\nd,1\n", "a.csv, lines 4 to 5: predict_fn failed"),
        ("name,size\na,99\nb,2\n", "each of 2 rows"),
        ("name,other\na,1\n", "a.csv: "),
        ("name,size\na,x\n", "No row could be scored"),
        ("name,size\n" + "a,x\n" * 1000 + "a,1\n", "first 1,000 rows"),
    ],
    ids=range(5),
)
def test_what_is_no_rows_fault(batch, tmp_path, text, expected):
    assert expected in batch(
        {"a.csv": text},
        "--rejects",
        "bad.csv",
        "--chunk-rows",
        "2000" if len(text) > 99 else "2",
        inference=PICKY,
    )
    assert not (tmp_path / "bad.csv").exists()


def test_a_file_given_as_output_is_pointed_to_the_right_flag(batch):
    assert "The file to write is -o" in batch({"a.csv": PLAIN}, "--output", "label,scores.csv")


def test_the_input_is_not_overwritten(batch, tmp_path):
    assert "overwritten" in batch({"a.csv": PLAIN}, "--rejects", "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8") == PLAIN


def test_hooks_that_read_and_write_get_bare_types(batch):
    hooks = """
    def model_fn(_): return None
    def transform_fn(model, body, content_type, accept):
        assert content_type == accept == "text/csv"
        return body, accept
    """
    assert batch({"a.csv": PLAIN}, out="o.csv", inference=hooks).read_text("utf-8") == PLAIN
