"""A merged reply is, byte for byte, the reply that its request gets alone."""

import json
import random

import pytest

from mimeserve import registry
from mimeserve.testing import Client
from tests.support.models import JSON, make_folder

pytest.importorskip("polars")

# The model looks each row up, so that the test chooses the values from which a result takes its types.
CODE = """
import pickle
import numpy as np, pandas as pd, polars as pl, pyarrow as pa, torch
from torch.nn.utils.rnn import pad_sequence

class Lookup:
    passes = []

    def __call__(self, rows):
        self.passes.append(len(rows))
        ids = rows[:, 0]
        cells = [self.cells[each] for each in ids]
        return eval(self.result, globals() | locals())

def model_fn(_):
    return Lookup()
"""
# It writes all that it can reach from the prediction.
OUTPUT_FN = """
def dump(found):
    if isinstance(found, dict):
        return repr(list(found)).encode() + dump(list(found.values()))
    if isinstance(found, (list, tuple)):
        return b"[%s]" % b",".join(map(dump, found))
    if isinstance(found, torch.Tensor):
        return repr((found, found.dtype, found.storage_offset(), found.untyped_storage().nbytes())).encode()
    if isinstance(found, np.ndarray):
        whole = found.base if isinstance(found.base, np.ndarray) else found
        cells = dump(whole.ravel().tolist()) if whole.dtype == object else whole.tobytes()
        return repr((found.dtype, found.shape)).encode() + cells
    if isinstance(found, pd.DataFrame):
        return dump(dict(found.items()))
    if isinstance(found, pd.Series):
        is_arrow = hasattr(found.array, "__arrow_array__")
        cells = found.array.__arrow_array__() if is_arrow else np.asarray(found)
        cells = cells.copy() if isinstance(cells, np.ndarray) else cells
        return repr((found.dtype, found.index.tolist())).encode() + dump(cells)
    if isinstance(found, (pa.Array, pa.ChunkedArray, pa.Table)):  # whose repr has an address
        return repr((type(found), str(found), b"secret" in pickle.dumps(found))).encode()
    return repr(found).encode()

def output_fn(prediction, accept):
    return dump(prediction)
"""
BIG = 2**53 + 1
# Most cells are of the first list. One of the second changes the type that a library gives them all.
GAPS = [5, 7, BIG], [None]
NANS = [5, 7, BIG], [float("nan")]
FRACTIONS = [0, 5, 7], [2.5]
TEXTS = [5, 7], ["secret"]
FLAGS = [True, False], [3]
WIDTHS = ["no", "ok"], ["a long secret"]
NO_TEXT = [None], ["secret"]
LENGTHS = [[3], [4]], [[3, 4, 5]]
KEYS = [{"a": 2}], [{"a": 2, "secret": 3}]
DAYS = ["2020-01-02", "2021-03-04"], ["2020-01-02T03:04:05"]
FLOATS = [0.5, 1.25, 3.0], [float("nan")]
WHOLE = [0, 5], [2.0]
BITS = [True, False], [0]
NULL_KEYS = [{"a": 2, "b": None}, {"a": 3}], [{"a": 2, "b": "secret"}]
NAN_KEYS = [{"a": 2, "b": float("nan")}, {"a": 3}], [{"a": 2, "b": 0.5}]
WORDS = ["a", "b"], ["c"]

VARYING = [
    *[("np.array(cells)", each) for each in (GAPS, NANS, FRACTIONS, TEXTS, FLAGS, WIDTHS)],
    *[("np.array(cells).tolist()", each) for each in (NANS, TEXTS, FLAGS)],
    *[("pd.DataFrame({'y': cells})", each) for each in (GAPS, FRACTIONS, TEXTS, NO_TEXT)],
    *[("pa.table({'y': cells})", each) for each in (FRACTIONS, NO_TEXT, KEYS)],
    *[
        (result, each)
        for result in ("np.array(cells)", "pd.DataFrame({'y': cells})")
        for each in (WHOLE, BITS)
    ],
    *[
        (result, each)
        for result in (
            "pd.DataFrame(cells)",
            "pd.DataFrame(cells).to_dict('records')",
            "pl.DataFrame(cells).to_dicts()",
        )
        for each in (NULL_KEYS, NAN_KEYS)
    ],
    ("pd.Series(cells)", GAPS),
    ("pd.DataFrame({'y': cells}).to_dict('records')", GAPS),
    ("pd.DataFrame(cells).to_dict('records')", KEYS),
    ("pd.DataFrame({'y': cells}).convert_dtypes()", FRACTIONS),
    ("pd.DataFrame({'y': pd.Categorical(cells)})", WIDTHS),
    ("pd.get_dummies(pd.Series(cells))", WIDTHS),
    ("pa.table({'y': pa.array(cells).dictionary_encode()})", WIDTHS),
    ("pl.DataFrame({'y': cells}, strict=False)", TEXTS),
    ("{'y': np.array(cells), 'ids': ids * 1}", NANS),
    ("np.array(cells, object)", GAPS),
    ("np.array(cells, 'datetime64')", DAYS),
    ("torch.tensor(cells)", FRACTIONS),
    ("pad_sequence(list(map(torch.tensor, cells)), batch_first=True)", LENGTHS),
    ("pad_sequence(list(map(torch.tensor, cells)), batch_first=True).tolist()", LENGTHS),
]
STEADY = [
    ("np.array(cells, float)", FLOATS),
    ("np.array(cells, 'U20')", WIDTHS),
    ("np.outer(cells, [1, 2])", FLOATS),
    ("torch.tensor(cells)[:, None] * 2", FLOATS),
    ("[row.clone() for row in torch.tensor(cells)[:, None]]", FLOATS),
    ("(torch.tensor(cells), {'ids': ids * 1})", FLOATS),
    ("cells", TEXTS),
    ("[{'id': int(each), 'y': cell} for each, cell in zip(ids, cells)]", LENGTHS),
    ("pd.DataFrame({'y': cells, 'id': ids})", WIDTHS),
    ("pd.DataFrame({'y': pd.array(cells, 'Int64')})", GAPS),
    ("pd.DataFrame({'y': ids}, index=cells)", WIDTHS),
    ("pd.DataFrame({'y': pd.Categorical(cells, ['c', 'b', 'a', 'z'], ordered=True)})", WORDS),
    ("pa.table({'y': cells, 'id': ids.astype('int16')})", WIDTHS),
    ("pa.table({'y': cells})", LENGTHS),
    ("pl.DataFrame({'y': cells, 'id': ids})", WIDTHS),
]


@pytest.fixture(scope="module", params=["", OUTPUT_FN], ids=["ours", "output_fn"])
def model(request, tmp_path_factory):
    config = {"handler": {"merge_batches": True}}
    folder = make_folder(tmp_path_factory.mktemp("lookup"), inference=CODE + request.param, config=config)
    return Client(folder).model


def answers(model, requests):
    sent = [model.request(body, {"Content-Type": JSON, "Accept": accept}) for body, accept in requests]
    return [
        (each.status, each.content_type, each.whole() if each.status == 200 else None) for each in model(sent)
    ]


def forget(model):
    """As a new worker would start."""
    model.service.pipeline.__post_init__()


@pytest.mark.parametrize("case", VARYING + STEADY, ids=lambda case: f"{case[0]} with {case[1][1]}")
def test_a_merged_reply_is_the_lone_reply(model, case):
    lookup, (result, (usual, odd)) = model.info.model, case
    lookup.result, lookup.cells = result, usual + odd
    rng, odd_id = random.Random(result), len(usual)
    formats = [
        each.media_type for each in registry.encoders if not each.media_type.startswith(("image", "audio"))
    ]
    rng.shuffle(formats)
    formats = [JSON] if model.info.hooks.output_fn else formats
    # A hook gets the model's own object, and the tables of Arrow and polars are not cut for it.
    is_steady = case in STEADY and not (model.info.hooks.output_fn and result.startswith(("pa.", "pl.")))
    accepts = iter(formats * 99)

    def request(ids):
        return json.dumps([[each] for each in ids]).encode(), next(accepts)

    def usual_request():
        return request(rng.choices(range(odd_id), k=rng.choice([1, 1, 2, 3])))

    # What is first learned of a model comes from the first request, so that is either kind.
    for first in ([0], [odd_id]):
        forget(model)
        singles = [request([each]) for each in dict.fromkeys([*first, *range(odd_id + 1)])]
        assert answers(model, singles) == [answers(model, [each])[0] for each in singles]
        forget(model)
        for neighbour in (first, [odd_id], [0, odd_id]):
            requests = [request(neighbour), usual_request(), usual_request()]
            expected = [answers(model, [each])[0] for each in requests]
            assert any(status in (200, 406) for status, _, _ in expected)
            lookup.passes.clear()
            assert answers(model, requests) == expected
            if neighbour is first or is_steady:
                assert max(lookup.passes) == sum(len(json.loads(body)) for body, _ in requests)
    if is_steady:  # and once its doubts are settled, the one pass is all
        answers(model, requests)
        lookup.passes.clear()
        assert (answers(model, requests), len(lookup.passes)) == (expected, 1)


def test_a_neighbour_does_not_change_the_input_that_a_request_becomes(serve):
    code = "def model_fn(_): return lambda frame: [repr(cell) for cell in frame.a]"
    model = serve(inference=code, config={"handler": {"merge_batches": True}}).model
    columns = [[None], ["x"], [BIG, None], [5], [5, "x"], [True, None], [2**70], ["y", None]]
    for _ in range(8):  # past the first requests, which are compared with lone ones anyway
        answers(model, [(json.dumps([{"a": cell}]).encode(), JSON) for cell in "abcde"])
    answers(model, [(b'[{"a": "a"}]', JSON)] * 2)
    requests = [(json.dumps([{"a": cell} for cell in each]).encode(), JSON) for each in columns]
    assert answers(model, requests) == [answers(model, [each])[0] for each in requests]
