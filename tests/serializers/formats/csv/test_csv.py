import numpy as np
import pytest

from mimeserve import Options, RequestError, Table, decode, encode
from mimeserve.serializers.formats.csv.serializer import Csv
from tests.support.models import CSV

NUMBERS = [[1.5, 2, 3], [4, 5000.25, -6]]
PLAIN = "1.5,2,3\n4,5000.25,-6\n"
COMMAS = "1,5;2;3\n4;5000,25;-6\n"


def read(body, params=None, **hints):
    body = body.encode() if isinstance(body, str) else body
    value = Csv().decode(body, Options(params or {}, **hints))
    if "columns" in hints:
        return dict(zip(value.labels, (column.tolist() for column in value.columns), strict=True))
    return (value.to_matrix() if isinstance(value, Table) else value).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        COMMAS,
        COMMAS.replace(";", "\t"),
        '"1,5",2,3\n4,"5000,25",-6',
        '1.5,2,3\n4,"5,000.25",-6',
        "1,5;2;3\n4;5.000,25;-6",
        "sep=|\n" + PLAIN.replace(",", "|"),
        '\n 1.5 , "2" ,3 \n \n\n4,\t5000.25,-6\n\n',
        "+1.5,02,3.\n.4E1,500025e-2,-6",
        "é,b,c\n" + PLAIN,
        '"a\nlong; name",b,c\n' + PLAIN,
        "a, b;c, d;e\n" + COMMAS,
        "Scores\nMarch, 1st quarter\n\na,b,c\n" + PLAIN,
        "Scores;;\n;;\na;b;c\n" + COMMAS,
        ",a,b,c\nr1,1.5,2,3\nr2,4,5000.25,-6",
        ",0,1,2\n0,1.5,2,3\n1,4,5000.25,-6",
        "1,5;2;3\n4;5 000,25;-6",
        "a,b,c,\n1.5,2,3,\n4,5000.25,-6,\n",
    ],
)
def test_as_it_is_saved_and_typed(text, newline, encoding):
    assert read(text.replace("\n", newline).encode(encoding), wants="numbers") == NUMBERS


@pytest.mark.parametrize(
    ("body", "params", "value"),
    [
        ("1,5\n2,5", {}, [[1, 5], [2, 5]]),
        ("1,5\n2,5", {"decimal": ","}, [[1.5], [2.5]]),
        ("1,234;5,678", {}, [[1.234, 5.678]]),
        ("1,234\t5", {"decimal": "point"}, [[1234, 5]]),
        ("1.234;5", {"decimal": "comma"}, [[1234, 5]]),
        ("a;b\n1,5;2,5", {}, [[1.5, 2.5]]),
        ("a\tb\n1,5\t2,5\n3,5\t4,5", {}, [[1.5, 2.5], [3.5, 4.5]]),
        ("a,\n1,2\n3,4", {"header": "present"}, [[1, 2], [3, 4]]),
        ("1,2\n,\n,\n", {"empty_rows": "skip"}, [[1, 2]]),
        ("1,2\n,\n", {"empty_rows": "keep"}, [[1, 2], [np.nan, np.nan]]),
        ("1\n\n3\n", {"empty_rows": "keep"}, [[1], [np.nan], [3]]),
        ("1 2", {"delimiter": "space"}, [[1, 2]]),
        ("0,1\n5,6", {"header": "present"}, [[5, 6]]),
        ("x\n5", {"header": "PRESENT"}, [[5]]),
        ("TRUE,false\n1,0", {}, [[1, 0], [1, 0]]),
        ('NA,n/a,NULL\n"",#N/A,None\n1,-Inf,2', {}, [[np.nan] * 3, [np.nan] * 3, [1, -np.inf, 2]]),
        ("1,2\n,\n3,4", {}, [[1, 2], [np.nan, np.nan], [3, 4]]),
    ],
)
def test_readings(body, params, value):
    np.testing.assert_array_equal(read(body, params), value, strict=False)


def test_a_declared_width_settles_a_trailing_separator():
    assert read("1,2,\n3,4,", wants="numbers", shape=(-1, 2)) == [[1, 2], [3, 4]]
    assert len(read("1,2,\n3,4,", wants="numbers", shape=(-1, 3))[0]) == 3


def test_batch_transform_keeps_a_last_row_of_missing_values():
    assert len(read("1,2\n,\n", line_per_row=True)) == 2


@pytest.mark.parametrize(
    ("body", "params", "code", "words"),
    [
        ("1,x,3\n4,5,6", "", "not_a_number", "row 1, column 2"),
        ("x,NA,z\n4,5,6", "", "not_a_number", "row 1, column 1"),
        ("x\n1\n2", "", "not_a_number", "header=present"),
        ("a,b\n1,2", ";header=absent", "not_a_number", "row 1, column 1"),
        ("a,b\n\n1,2\n3,x", "", "not_a_number", "row 4, column 2"),
        ("name,age\nbob,3", "", "not_a_number", "header=present"),
        ("1,2\n1_0,2", "", "not_a_number", "'1_0'"),
        ("1,2\n1e999,2", "", "not_a_number", "'1e999'"),
        ("Scores\n1,2,3", ";header=absent", "ragged", "row 2"),
        ("1;2;3\n4;5", "", "ragged", "row 2: expected 3 cells"),
        ('1,2\n3,"4', "", "syntax", "row 2: expected a closing quote"),
        ('1,"2"3', "", "syntax", "row 1"),
        ("1,2".encode("utf-16-le"), "", "syntax", "UTF-16"),
        ("[[1,2],[3,4]]", "", "syntax", "looks like application/json"),
        ("1,234\t5", "", "ambiguous", "decimal=point or decimal=comma"),
        ("1,5;2.5", "", "ambiguous", "row 1, column 2"),
        ("1,5;1.234", "", "ambiguous", "'1.234'"),
        ("a,b;c\nd,e;f", "", "ambiguous", "delimiter"),
        ("1\n\n3", "", "ambiguous", "row 2"),
        ("1,2\n,\n", "", "ambiguous", "empty_rows=skip"),
        ("a;b\n1.200;950", "", "ambiguous", "'1.200'"),
        ("$1,5%\n3,4", "", "not_a_number", "row 1"),
        ("a,b\n1,2,3\n4,5,6", ";header=present", "ragged", "row 2"),
    ],
)
def test_refusals(body, params, code, words):
    with pytest.raises(RequestError) as raised:
        decode(body, CSV + params)
    assert (raised.value.status, raised.value.type) == (400, f"csv.{code}")
    assert words in raised.value.message


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("Report 2024\n\nNote,n\n007,1\n", "007"),
        ('note,n\n" a ""b"",\r\nc " ,1', ' a "b",\r\nc '),
        ("a; b,1", "a; b"),
        ("a, b;1", "a, b"),
        ("note|n\na, b|1", "a, b"),
        ("note|x,1", "note|x"),
        ("NA,1", "NA"),
        ("bob;1,0", "bob"),
        (",1", ""),
    ],
)
def test_text_stays_text(body, text):
    columns = read(body, columns={"note": "str", "n": "int64"}, required=frozenset({"note", "n"}))
    assert list(columns.values()) == [[text], [1]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('192.168.100.200,1.234,"a, b"', [["192.168.100.200"], [1.234]]),
        ('192.168.100.200,"1,234.5",a', [["192.168.100.200"], [1234.5]]),
        ('1.100.200,1.234,"1,2,3"', [["1.100.200"], [1.234]]),
        ("1.100.200\t1.5\ta, b", [["1.100.200"], [1.5]]),
        ("1.100.200;2;a, b", [["1.100.200"], [2]]),
        (";2;a\n192.168.100.200;1,5;a", [["", "192.168.100.200"], [2, 1.5]]),
        ("192.168.100.200;1,5;a\n10.0.0.1;2;b", [["192.168.100.200", "10.0.0.1"], [1.5, 2]]),
        ("1.234.567;1,5;a\n192.168.100.200;1.234;b", [[1234567, 192168100200], [1.5, 1234]]),
        ('"1,234,567",1.5,a', [[1234567], [1.5]]),
        ("192.168.100.200;1.234;a, b", "'1.234'"),
        ("1.100.200;1.234;a", "'1.234'"),
        ('192.168.100.200,"1,234",a', "'1,234'"),
    ],
)
def test_addresses_and_versions_are_text_and_prove_no_decimal_mark(rows, expected):
    delimiter = next(mark for mark in ";\t," if mark in rows)
    body, columns = f"{delimiter.join('ixn')}\n{rows}", dict.fromkeys("ixn")
    if isinstance(expected, str):
        with pytest.raises(RequestError, match=f"decimal mark of {expected}"):
            read(body, columns=columns)
    else:
        assert list(read(body, columns=columns).values())[:2] == expected


def test_what_looks_like_an_address_is_a_number_where_one_is_wanted():
    assert read("192.168.100.200;1,5", wants="numbers") == [[192168100200, 1.5]]


@pytest.mark.parametrize(
    ("body", "hints", "is_doubtful"),
    [
        ("0,1,2\n1.5,,3.0", {"wants": "numbers"}, True),
        ("0, 1, 2\n1.5, 2.0, 3.0", {}, True),
        ("0\nfine", {"wants": "text"}, True),
        ("Text\nfine", {"wants": "text"}, True),
        ("2020,2019\n5,6", {"wants": "numbers", "columns": dict.fromkeys(["2019", "2020"], "float64")}, True),
        ("1,2\n5,6", {"wants": "numbers", "columns": dict.fromkeys("12", "float64")}, False),
        ("0,1,2\n3,4.5,5", {}, False),
        ("0,1\n1.5,2.5", {}, False),
        ("0\n1", {"wants": "text"}, False),
        ("good\nfine", {"wants": "text"}, True),
        ("good film\nfine", {"wants": "text"}, False),
        ("text\nfine", {"wants": "text", "line_per_row": True}, False),
    ],
)
def test_a_likely_header_is_not_scored_as_a_row(body, hints, is_doubtful):
    if is_doubtful:
        with pytest.raises(RequestError, match=r"row 1: .* header=present or header=absent"):
            read(body, **hints)
        assert len(Csv().decode(body.encode(), Options({"header": "present"}, **hints))) == 1
    assert (
        len(Csv().decode(body.encode(), Options({"header": "absent"} if is_doubtful else {}, **hints))) == 2
    )


def test_a_row_of_data_is_never_a_title():
    for first in ("1,", "1"):
        with pytest.raises(RequestError, match="row 2"):
            read(first + "\nx,y\n3,4", columns={"x": "float64", "y": "float64"}, wants="numbers")


@pytest.mark.parametrize(
    ("cells", "params"),
    [
        ("2024-03-04\n2024/3/25", {}),
        ("04.03.2024\n25.03.2024", {}),
        ("3/4/2024\n3/25/2024", {}),
        ('4 Mar 2024\n"March 25th, 2024"', {}),
        ("20240304\n2024-03-25T01:00:00+01:00", {}),
        ("4/3/2024 12:00 AM\n2024-03-25", {"dates": "dmy"}),
    ],
)
def test_dates(cells, params):
    days = read("day\n" + cells, params, columns={"day": "datetime64[D]"})["day"]
    assert list(map(str, days)) == ["2024-03-04", "2024-03-25"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("04/03/2024", "dates=dmy"),
        ("25/03/2024\n03/25/2024", "cannot tell the day from the month"),
        ("2024-02-30", "a date that exists"),
        ("04/03/24", "four-digit year"),
        ("2024-03-04 10:30", "can hold"),
    ],
)
def test_dates_are_never_guessed(cells, words):
    with pytest.raises(RequestError, match=f"row 2, column 1: .*{words}"):
        read("day\n" + cells, columns={"day": "datetime64[D]"})


@pytest.mark.parametrize(
    ("accept", "body"),
    [
        ("text/csv", b"1.5,2.0\n"),
        ("text/csv; header=present", b"0,1\n1.5,2.0\n"),
        ("text/csv, application/json", b"0,1\n1.5,2.0\n"),
        ("text/csv; decimal=,", b"1,5;2,0\n"),
        ("text/csv; decimal=comma; delimiter=comma", b'"1,5","2,0"\n'),
        ("text/csv; delimiter=tab", b"1.5\t2.0\n"),
        ("text/csv; charset=utf-16le", "1.5,2.0\n".encode("utf-16-le")),
    ],
)
def test_replies(accept, body):
    assert encode(np.array([[1.5, 2]]), accept) == (body, CSV)


def test_a_bad_parameter_is_named():
    with pytest.raises(RequestError, match="parameter header: expected 'present' or 'absent'"):
        decode("1", "text/csv; header=maybe")


def test_a_broken_byte_does_not_garble_utf8():
    with pytest.raises(RequestError, match="found the byte 0xff"):
        read("name\nZoé\nRené\n".encode() + b"a\xff\n", columns={"name": "str"})
    # In Windows-1252, the last two characters of this name happen to be valid UTF-8.
    assert read("name\nZoé\n„Gruß“\n".encode("cp1252"), columns={"name": "str"}) == {
        "name": ["Zoé", "„Gruß“"]
    }
