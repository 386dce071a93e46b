"""Bodies long enough to be read in several pieces, at the real size of a piece."""

import json

import numpy as np
import pytest

from mimeserve import Options
from mimeserve.serializers.formats.numerals import fast_read
from mimeserve.serializers.limits import Limits, has_long_digits
from tests.support.fast_paths import CSV, JSON, LINES, OPTIONS, outcome, plain_paths

LONG = np.random.default_rng(0).standard_normal((2000, 10)).tolist()
SHORT = (np.arange(200_000) % 10).reshape(-1, 10).tolist()
WRITERS = {
    JSON: json.dumps,
    LINES: lambda rows: "\r\n".join(map(json.dumps, rows)),
    CSV: lambda rows: "".join(",".join(map(str, row)) + "\n" for row in rows),
}


@pytest.mark.parametrize("content_type", WRITERS)
@pytest.mark.parametrize("parts", [[LONG], [SHORT], [LONG, SHORT], [SHORT, LONG], [LONG, SHORT, LONG]])
def test_rows_of_any_density_and_type_are_joined(content_type, parts):
    rows = [row for part in parts for row in part]
    body = WRITERS[content_type](rows).encode()
    if content_type == JSON:
        array = fast_read.read_json(body, Options())
    else:
        array = fast_read.read_rows(body, Options(), bracketed=content_type == LINES)
    np.testing.assert_array_equal(array, np.array(rows), strict=True)


@pytest.mark.parametrize("content_type", WRITERS)
@pytest.mark.parametrize(
    "rows",
    [
        [[2**53 + 1] * 10, *SHORT, *LONG],
        [*LONG, *SHORT, [2**53 + 1] * 10],
        [*SHORT, *[[1]] * 200_000],
        [*LONG, [[1]] + [1] * 9],
    ],
    ids=["exact first", "exact last", "narrower", "nested"],
)
def test_pieces_that_do_not_agree_get_the_plain_answer(content_type, rows):
    body = WRITERS[content_type](rows).encode()
    fast = outcome(body, content_type, OPTIONS[2])
    with plain_paths():
        assert fast == outcome(body, content_type, OPTIONS[2])


@pytest.mark.parametrize("content_type", WRITERS)
def test_a_long_number_in_a_late_piece(content_type):
    body = WRITERS[content_type]([*LONG, [0.125] * 10]).replace("0.125,", f"0.{'1' * 4001},").encode()
    assert json.loads(outcome(body, content_type, OPTIONS[2]))["type"] == "limit.number_length"


@pytest.mark.parametrize("limit", [1, 2, 7, 8, 20, 100])
def test_a_long_number_is_seen_wherever_it_starts(limit):
    bodies = (b"," * start + b"1" * (limit + 1) for start in range(3 * limit))
    assert all(has_long_digits(body, Limits(number_length=limit)) for body in bodies)


@pytest.mark.parametrize("limit", [50, 100, 4000])
def test_usual_floats_do_not_look_long(limit):
    assert not has_long_digits(json.dumps(LONG).encode(), Limits(number_length=limit))
