"""The fast paths and the plain ones give the same values, or the same error."""

import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mimeserve import Options, RequestError, decode, encode
from mimeserve.serializers.formats.numerals import fast_arrays, fast_read
from mimeserve.serializers.values.arrays import cast, to_array
from tests.support.fast_paths import CSV, JSON, LINES, check_same, plain_paths

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


edges = st.sampled_from([2**53, 2**53 + 1, 2**63, -(2**63) - 1, 2**64, -0.0, 1e39, float("nan")])
numbers = st.sampled_from(
    [st.integers(-9, 300), st.floats(-1e9, 1e9), st.integers(0, 9) | st.floats() | edges]
)


@st.composite
def nested(draw, dimensions=(1, 2, 3)):
    shape = [draw(st.sampled_from([1, 2, 2, 3, 6])) for _ in range(draw(st.sampled_from(dimensions)))]
    size = int(np.prod(shape))
    return (
        np.array(draw(st.lists(draw(numbers), min_size=size, max_size=size)), object).reshape(shape).tolist()
    )


PIECES = [
    *'[],"{}:;-+.e0\n\r\t \\\0',
    "],[",
    "[1]",
    "[]",
    "null",
    "true",
    "1e999",
    "-0",
    "\r\n",
    "\ufeff",
    "\\u005b",
]


@st.composite
def damaged(draw, texts):
    text = draw(texts)
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(st.sampled_from(["", *PIECES])) + text[start + draw(st.integers(0, 2)) :]
    return text.encode()


leaves = nested() | st.sampled_from(["[", "é", None, True, 1.5, [], {}])
objects = st.dictionaries(st.sampled_from(["a", "b", "["]), leaves, max_size=2)


@seeded
@given(damaged((nested() | objects | st.lists(objects, max_size=2).map(lambda x: {"in": x})).map(json.dumps)))
def test_json_in(body):
    check_same(body, JSON)


@st.composite
def records(draw):
    """Enough of them, with lists long enough, to be read together."""
    first = draw(st.dictionaries(st.sampled_from(["a", "b", "["]), leaves, max_size=2))
    first["x"] = draw(st.lists(draw(numbers), min_size=17, max_size=17))
    rows = [first] * 17
    others = st.fixed_dictionaries(dict.fromkeys(first, leaves)) | objects | leaves
    for _ in range(draw(st.integers(0, 2))):
        changed = st.builds(lambda number: first | {"x": [*first["x"][1:], number]}, draw(numbers) | leaves)
        rows[draw(st.integers(0, 16))] = draw(others | changed | st.just(dict(reversed(first.items()))))
    return draw(st.sampled_from([rows, {"in": rows}]))


@seeded
@given(damaged(records().map(json.dumps)))
def test_records_in(body):
    check_same(body, JSON)


@st.composite
def csv_texts(draw):
    rows = draw(nested([2]))
    header = draw(st.sampled_from([[], [list("abcdef")[: len(rows[0])]]]))
    end = draw(st.sampled_from(["\n", "\r\n"]))
    return end.join(",".join(map(str, row)) for row in header + rows) + draw(st.sampled_from(["", end]))


@seeded
@given(damaged(csv_texts()))
def test_csv_in(body):
    check_same(body, CSV)


@seeded
@given(damaged(nested().map(lambda rows: "\n".join(map(json.dumps, rows)))))
def test_json_lines_in(body):
    check_same(body, LINES)


ROW = ",".join("1" * 20)
RECORDS = ",".join([f'{{"a":[{ROW}],"b":[1]}}'] * 20)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("[[1,2],[3],[4,5,6]]", JSON),
        ("[[1,[2]],[3,4]]", JSON),
        ("[[1,2],[[],[3,4]]]", JSON),
        ("[9007199254740993,0.5]", JSON),
        (f'{{"a":[{ROW},[1]]}}', JSON),
        (f'{{"a":[{ROW}],"a":2}}', JSON),
        (f'{{"\\u005b":1,"a":[{ROW},[1]]}}', JSON),
        (f'[{RECORDS},{{"a":[{ROW[2:]},[1]],"b":[1]}}]', JSON),
        (f'[{RECORDS},{{"a":[{ROW[2:]}],"b":[1]}},{{"a":[{ROW},1],"b":[1]}}]', JSON),
        (f'[{RECORDS},{{"a":[{ROW}],"b":[1],"a":2}}]', JSON),
        (f'[{RECORDS},{{"b":[1],"a":[{ROW}]}}]', JSON),
        (f'[{RECORDS},{{"a":[{ROW[2:]},9007199254740993],"b":1}},{{"a":[{ROW[2:]},0.5],"b":1}}]', JSON),
        ("1,2],[3,4", CSV),
        ("1,[2]\n3,4", CSV),
        ("1\r,2", CSV),
        ("[1,2],[3,\n4]", LINES),
        ("[1,2],[3,4]\n[5,6]", LINES),
    ],
)
def test_known_traps(body, content_type):
    check_same(body.encode(), content_type)


@pytest.mark.parametrize("template", ["[%s]", '{"instances":[%s],"note":"["}'])
def test_the_long_lists_of_records_give_an_array_without_becoming_lists(template):
    value = fast_read.read_json((template % RECORDS).encode(), Options(wants="numbers"))
    column = (value.members() or {"instances": value})["instances"].fields()["a"]
    assert column.read_array().shape == (20, 20)
    assert "data" not in vars(column)
    assert repr(column.data) == repr([[1] * 20] * 20)


def test_ragged_numbers_are_scanned_once_however_deep():
    body = f'{{"x":{"[" * 20}[{ROW}],[1]{"]" * 20}}}'.encode()
    with patch.object(fast_arrays, "read_array", wraps=fast_arrays.read_array) as read_array:
        assert fast_read.read_json(body, Options(wants="numbers")).json() == json.loads(body)
    assert read_array.call_count == 1


def test_a_body_of_many_small_parts_is_not_visited_part_by_part():
    body = json.dumps({str(n): {str(key): [1] for key in range(500)} for n in range(100)}).encode()
    with patch.object(fast_arrays, "read_array", wraps=fast_arrays.read_array) as read_array:
        assert fast_read.read_json(body, Options(wants="numbers")).json() == json.loads(body)
    assert 0 < read_array.call_count < 10_000


@seeded
@given(
    hnp.arrays(
        hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.unsigned_integer_dtypes() | hnp.floating_dtypes(),
        st.sampled_from([(), (3,), (2, 3), (2, 17), (0, 2), (2, 1, 2)]),
    ),
    st.sampled_from([JSON, f"{JSON}; nonfinite=literal", CSV]),
    st.booleans(),
)
def test_out(array, accept, transposed):
    def written():
        try:
            body, label = encode(array.T if transposed else array, accept)
            back = cast(to_array(decode(body, label)), array.dtype.newbyteorder("="))
        except RequestError as error:
            return error.to_json()
        return repr(back.tolist())

    fast = written()
    with plain_paths():
        assert fast == written()


@pytest.mark.parametrize("legacy", [False, "1.13"])
@pytest.mark.parametrize("repeats", [1, 100])
def test_float32_is_short_and_exact_without_orjson_however_numpy_prints(legacy, repeats):
    texts = ["0.1", "-0.0", "0.33333334", "16777216.0", "1e-45", "3.4028235e+38"] * repeats
    with plain_paths(), np.printoptions(legacy=legacy):
        assert encode(np.array(texts, np.float32), JSON)[0].decode() == f"[{','.join(texts)}]"
