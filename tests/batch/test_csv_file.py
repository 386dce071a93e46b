"""A CSV file gives the same rows through `mimeserve batch` as through the endpoint."""

import csv
import io
import json
import random

import pytest

from mimeserve.batch import csv_file, records
from mimeserve.testing import Client
from tests.support.models import make_folder

NAMES = ["a", "b", "007", "Zoë", "€ 5", "two\nlines", 'say "hi"', "x, y; z", "1,5", ""]
NUMBERS = [["1", "2.5", "-0.25"], ["1", "2,5", "1,234"], ["7", "1.234", "1.234,5"], ["7", "1,234", "1,234.5"]]
COLUMNS = {"both": {"name": "str", "size": "float64"}, "name": {"name": "str"}, "size": {"size": "float64"}}


def random_file(generator, columns):
    choice = generator.choice
    delimiter, end = choice(",,;\t"), choice(["\n", "\r\n", "\r"])
    quoting = choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    cells = {"name": NAMES, "size": choice(NUMBERS) + choice([[], [], [""], ["3.5"]])}
    text = io.StringIO()
    text.write(choice(["", "", "", f"sep={delimiter}{end}", f"Customers{end}{end}"]))
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerows([columns] * choice([0, 1, 1, 1]))
    for _ in range(generator.randint(2, 9)):
        writer.writerow([choice(cells[name]) for name in columns])
        text.write(choice([""] * 15 + [end, f"  {end}", delimiter * (len(columns) - 1) + end]))
    return text.getvalue().encode(choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@pytest.mark.parametrize("columns", COLUMNS)
def test_random_files_give_the_endpoints_rows(batch, tmp_path, monkeypatch, columns):
    monkeypatch.setattr(records, "_BLOCK", 16)
    monkeypatch.setattr(csv_file, "_SCAN_ROWS", 3)
    config = {"handler": {"input": {"columns": COLUMNS[columns]}}}
    model = make_folder(tmp_path / "echo", inference="def model_fn(_): return lambda x: x", config=config)
    generator, answered = random.Random(0), 0
    with Client(model) as client:
        for _ in range(150):
            content = random_file(generator, list(COLUMNS[columns]))
            content_type = "text/csv" + generator.choice(["", "", "; empty_rows=keep", "; empty_rows=skip"])
            reply = client.post(content, content_type, "application/jsonlines")
            (tmp_path / "out.jsonl").unlink(missing_ok=True)
            found = batch({"a.csv": content}, "--content-type", content_type, model=model)
            if reply.status == 200:
                assert found == list(map(json.loads, reply.body.splitlines())), (content, content_type)
                answered += 1
            elif reply.json()["type"] != "body.empty":
                assert "Error: a.csv" in found, (content, content_type, reply.body)
    assert 50 < answered < 150


def test_one_late_byte_settles_the_charset_and_is_reported(batch, caplog):
    found = batch({"a.csv": b"name,size\na,1\nb,2\n\xe9,3\n"})
    assert [row["name"] for row in found] == ["a", "b", "é"]
    assert "a.csv is not UTF-8" in caplog.text


def test_a_bad_row_hides_no_decimal_mark_and_moves_no_line(batch, tmp_path):
    text = 'Title\n\nname;size\n"a\na";1,234\n\nb;2,5;ragged\nc;1,234.5\n'
    found = batch({"a.csv": text}, "--rejects", "bad.jsonl")
    assert [row["size"] for row in found] == [1234, 1234.5]
    assert json.loads((tmp_path / "bad.jsonl").read_text())["line"] == 7


def test_the_decimal_mark_is_that_of_the_whole_file(batch):
    found = batch({"a.csv": "name;size\na;1,234\nb;2\nc;1,234.5\n"})
    assert [row["size"] for row in found] == [1234, 2, 1234.5]


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize(
    ("separator", "usual", "odd"),
    [(";", "1,5", "1.234"), (";", "1,5", "2.5"), (";", "1.5", "1,234"), (",", "1.5", '"1,234"')],
)
def test_a_decimal_mark_that_the_endpoint_doubts(batch, tmp_path, separator, usual, odd, rows):
    text = f"name{separator}size\n" + f"2.5{separator}{usual}\n" * rows + f"b{separator}{odd}\n"
    found = batch({"a.csv": text}, "--rejects", "bad.csv", "--chunk-rows", "100")
    assert "cannot tell the decimal mark" in found
    assert f"line {rows + 2}" in found
    assert Client(tmp_path / "model").post(text, "text/csv").json()["type"] == "csv.ambiguous"


def test_addresses_are_text(batch):
    files = {"a.csv": "ip;size\n192.168.100.200;1,5\n"}
    assert batch(files, config=None) == [{"ip": "192.168.100.200", "size": 1.5}]
