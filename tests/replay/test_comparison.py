import io
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mimeserve import encode
from mimeserve.replay.comparison import Comparison
from mimeserve.replay.records import Answer
from mimeserve.replay.report import Latencies
from tests.support.models import CSV, JSON, NPY, npy

PARQUET, LINES = "application/vnd.apache.parquet", "application/jsonlines"


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def differences(content_type, old, new, comparison=None):
    old, new = (body.encode() if isinstance(body, str) else body for body in (old, new))
    comparison = comparison or Comparison(1e-6, 0)
    return list(comparison.compare_answers(Answer(content_type, old), Answer(content_type, new, 200)))


@pytest.mark.parametrize(
    ("content_type", "old", "new"),
    [
        (JSON, '{"a": [0.10000000149011612, 1e2], "b": "\\u00e9"}', '{"b":"é","a":[0.1,100.0]}'),
        (JSON, "[NaN, null, Infinity]", "[NaN,null,Infinity]"),
        (LINES, '{"a": 1}\r\n{"a": 2}', '{"a":1}\n{"a":2}\n'),
        (CSV, '1.000000000000000000e+00, 2,"cat",nan,\r\n', "1.0,2,cat,NaN,"),
        (CSV, "1.0,0,-0,1,1e+5,0.5000", "1,0.0,-0.0,0.99999994,100000,0.5"),
        (CSV, "0.500000,0,0.0,1,1e-5,0.000000e+00", "0.5,-0,-0.0,0.99999994,1e-05,0.0"),
        (JSON, "[-3.4028234663852886e38, 1000000.0]", "[-3.4028235e38, 1000000.06]"),
        (NPY, npy([1], "u1"), npy([1], "i8")),
        (PARQUET, parquet(a=["a"]), parquet(a=pa.array(["a"], pa.large_string()))),
        (CSV, "1,2\r\n\r\n", "1,2"),
        (CSV, "cat;0.10000000149\n", "cat;0.1"),
        ("", "[\n  0.10000000149\n]", "[0.1]"),
        (NPY, npy(np.float32([0.1]), "f8"), npy([0.1], "f4")),
        (PARQUET, parquet(a=[0.1, None]), parquet(a=[0.10000001, None])),
        ("image/png", b"same", b"same"),
    ],
)
def test_what_does_not_count(content_type, old, new):
    comparison = Comparison(1e-6, 0)
    assert (differences(content_type, old, new, comparison), comparison.ambiguities) == ([], {})


@pytest.mark.parametrize(
    ("content_type", "old", "new", "kind"),
    [
        (JSON, "[20000001.0]", "[20000000.0]", "whole number"),
        (LINES, '{"id": 1.2345678901234567e18}', '{"id": 1.2345678901e18}', "whole number"),
        (CSV, "1.000001e+07", "1.0000011e+07", "whole number"),
        (CSV, "9400111899223344556677.0", "9400111899223300000000.0", "whole number"),
        (NPY, npy([20000001], "f8"), npy([20000001], "f4"), "whole number"),
        (PARQUET, parquet(a=[20000001.0, None]), parquet(a=[20000002.0, None]), "whole number"),
        (CSV, "9007199254740993.0", "9007199254740992.0", "whole number"),
        (NPY, npy(["2020-01-01"], "M8[D]"), npy(["2020-01-01"], "U10"), "dtype"),
        (NPY, npy([], "i8"), npy([], "f8"), "dtype"),
        (PARQUET, *(parquet(a=pa.array([0], pa.timestamp("s", at))) for at in ("+05:00", "+09:00")), "dtype"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_may_be_an_id_or_a_label_is_doubted(content_type, old, new, kind):
    comparison = Comparison(1e-6, 0)
    assert differences(content_type, old, new, comparison) == []
    (doubt,) = comparison.ambiguities.values()
    assert doubt.kind == kind and doubt.old != doubt.new


@pytest.mark.parametrize(
    ("old", "new", "is_noted"), [("1.10", "1.1", True), ("7", "7.0", True), ("0.500000", "0.5", False)]
)
def test_other_digits_in_what_may_be_a_label_get_a_note(old, new, is_noted):
    comparison = Comparison(1e-6, 0)
    assert (differences(CSV, old, new, comparison), comparison.ambiguities) == ([], {})
    assert ("other digits" in comparison.note) == is_noted


@pytest.mark.parametrize(
    ("content_type", "old", "new", "kind", "place"),
    [
        (JSON, "[9007199254740993, 0.5]", "[9007199254740992, 0.5]", "label", "$[0]"),
        (JSON, '{"id": "007"}', '{"id": "7"}', "label", "$.id"),
        (JSON, "[true]", "[1]", "type", "$[0]"),
        (JSON, "[1, 0.5]", "[1.0, 0.5]", "type", "$[0]"),
        (JSON, '["1"]', "[1]", "type", "$[0]"),
        (JSON, "[NaN]", "[null]", "missing", "$[0]"),
        (JSON, "[0.5]", "[NaN]", "missing", "$[0]"),
        (JSON, "[Infinity]", "[1e308]", "number", "$[0]"),
        (JSON, "[[1], [2]]", "[[1]]", "row count", "$"),
        (JSON, "[[1], [2]]", "[1, 2]", "shape", "$[0]"),
        (JSON, "[[1, 2]]", "[[1]]", "shape", "$[0]"),
        (JSON, '{"p": [[1, 2], [3, 4]]}', '{"p": [[3, 4], [1, 2]]}', "row order", "$.p[0][0]"),
        (JSON, '[{"a": 1, "b": 2}]', '[{"a": 2, "b": 1}]', "column order", "$[0].a"),
        (JSON, '{"a": 1}', '{"a": 1, "b": null}', "names", "$"),
        (JSON, "[1", "[1 ", "bytes", "$"),
        (JSON, "[1]", "", "bytes", "$"),
        (CSV, "007,0.5", "7,0.5", "type", "$[0][0]"),
        (CSV, "007", "07", "label", "$[0][0]"),
        (CSV, "1,0.5", "2,0.5", "label", "$[0][0]"),
        (CSV, "1000000", "1000001.0", "label", "$[0][0]"),
        (CSV, "9007199254740993", "9007199254740992.0", "label", "$[0][0]"),
        (CSV, "9" * 400, "0.5", "label", "$[0][0]"),
        (CSV, "1;2", "1,2", "shape", "$[0]"),
        (CSV, "1\n\n", "1\n", "row count", "$"),
        (CSV, "true", "1", "type", "$[0][0]"),
        (JSON, '["1.10"]', '["1.1"]', "label", "$[0]"),
        (JSON, f"[{10**30 + 1}, 0.5]", f"[{10**30}, 0.5]", "label", "$[0]"),
        (CSV, "NA", "None", "label", "$[0][0]"),
        (CSV, "1e+999", "2e+999", "label", "$[0][0]"),
        (CSV, "12E-345", "13E-345", "label", "$[0][0]"),
        (CSV, "0e+12", "0e+13", "label", "$[0][0]"),
        (CSV, "1,", "1,nan", "missing", "$[0][1]"),
        (CSV, "a,b\n1,2", "b,a\n2,1", "column order", "$[0][0]"),
        (CSV, ",a\n0,5", ",a\n1,5", "label", "$[1][0]"),
        (CSV, "1\n\n2", "1\n2", "row count", "$"),
        (NPY, npy([1]), npy([1.0]), "type", "$[0]"),
        (NPY, npy([True]), npy([1]), "type", "$[0]"),
        (NPY, npy(np.zeros((0, 2))), npy(np.zeros((0, 3))), "label", "$"),
        (PARQUET, parquet(a=[1, None]), parquet(a=[2, None]), "label", "$[1][0]"),
        (PARQUET, parquet(a=[math.nan]), parquet(a=pa.array([None], "f8")), "missing", "$[1][0]"),
        (PARQUET, parquet(a=[1], b=[2]), parquet(b=[2], a=[1]), "column order", "$[0][0]"),
        (PARQUET, b"PAR1 one", b"PAR1 two", "bytes", "$"),
        ("text/plain", "a" * 99 + "b", "a" * 99 + "c", "label", "$, from offset 99"),
        ("application/x-own", "[1]", "[ 1]", "bytes", "$"),
        ("application/octet-stream", "[1]", "[ 1]", "bytes", "$"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_no_tolerance_hides(content_type, old, new, kind, place):
    (found,) = differences(content_type, old, new, Comparison(1e9, 1e9))
    assert (found.kind, found.place) == (kind, place)
    assert found.old != found.new


@pytest.mark.parametrize(
    "accept",
    [
        *(JSON, CSV, NPY, LINES, PARQUET, "text/tab-separated-values", "application/x-npz", "tensor/pt"),
        *("application/x-safetensors", "application/vnd.apache.arrow.file"),
        "application/vnd.apache.arrow.stream",
    ],
)
def test_every_format_of_numbers(accept):
    rows = np.random.default_rng(0).random((5, 3))

    def kinds(changed):
        bodies = (encode(np.ascontiguousarray(each), accept)[0] for each in (rows, changed * (1 + 1e-9)))
        return [each.kind for each in differences(accept, *bodies)]

    assert kinds(rows) == []
    assert kinds(rows + np.eye(5, 3) / 1000) == ["number"]
    assert kinds(rows[::-1]) == ["row order"]
    assert kinds(rows[:, ::-1]) == ["column order"]
    assert kinds(rows[1:]) == ["row count"]


@pytest.mark.parametrize(
    ("rtol", "atol", "count"),
    [(0, 0, 1), (0.25, 0, 0), (0.21, 0, 1), (0, 0.5, 0), (0, 0.4, 1), (math.nan, 1, 1)],
)
def test_tolerances_and_the_largest_error(rtol, atol, count):
    comparison = Comparison(rtol, atol)
    assert len(differences(JSON, "[2.0, 8.0]", "[2.5, 8.25]", comparison)) == count
    assert (comparison.absolute_error, comparison.relative_error) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (Answer(JSON, b"1"), Answer(JSON, b"1", 422), ["status"]),
        (Answer(JSON, b"1"), Answer(JSON, b"1", 307), ["status"]),
        (Answer(JSON, b"1", 500), Answer(JSON, b"1", 200), ["status"]),
        (Answer(JSON, b"1"), Answer(CSV, b"1", 200), ["content type"]),
        (Answer(CSV, b"1", 200), Answer("", b"1", 200), ["content type"]),
        (Answer("", b"[\n  1\n]", 200), Answer(JSON, b"[1]", 200), []),
        (Answer("", b"[1]", 200), Answer(JSON, b"[2]", 200), ["label"]),
        (Answer("", b"[1]", 200), Answer(CSV, b"1", 200), ["type"]),
        (Answer("", b"[ 1]"), Answer(JSON, b"[1]", 200), []),
        (Answer("Text/CSV; charset=utf-8", b"1"), Answer(CSV, b"1", 200), []),
    ],
)
def test_status_and_content_type(old, new, kinds):
    assert [each.kind for each in Comparison(0, 0).compare_answers(old, new)] == kinds


@pytest.mark.parametrize(
    ("content_type", "old", "new", "shown"),
    [
        (CSV, "a,b\n1,2", "1,2", ("2 rows, starting with ['a', 'b']", "1 row, starting with [1, 2]")),
        (CSV, "1", "1.5", ("1", "1.5")),
        (JSON, "{}", '{"b": 1}', ("keys that only it has: none", "keys that only it has: 'b'")),
    ],
)
def test_both_values_show_the_cause(content_type, old, new, shown):
    assert [(each.old, each.new) for each in differences(content_type, old, new)] == [shown]


def test_latencies_are_kept_in_few_bins():
    times = Latencies()
    assert times.summary() is None
    for microseconds in range(1, 10_001):
        times.add(microseconds / 1e6)
    assert times.summary() == {"median": 5, "p99": 9.9}
    assert len(times) < 300
