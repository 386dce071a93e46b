"""In a merged batch of real tables, each request gets the reply that it would get alone."""

import json
import random

import pandas as pd
import pytest

from tests.support.models import CSV, JSON

LINES, PARQUET = "application/jsonlines", "application/vnd.apache.parquet"
PIPELINE = """
import numpy as np, pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

def model_fn(_):
    rows = pd.DataFrame({{"age": [1, 2.5, np.nan, 9], "plan": ["a", "007", None, "a"], "zone": [1, 2, 3, 1]}})
    columns = make_column_transformer(
        (SimpleImputer(), ["age"]), (OneHotEncoder(sparse_output=False), ["plan", "zone"])
    )
    return make_pipeline({steps}, LogisticRegression()).fit(rows, ["no", "no", "no", "yes"])
"""


def merging(serve, steps="columns"):
    """A model, and the number of rows in each of its passes."""
    config = {"handler": {"merge_batches": True}}
    local = serve(inference=PIPELINE.format(steps=steps), config=config).model
    passes, predict = [], local.service.pipeline.model.predict
    local.service.pipeline.model.predict = lambda given: passes.append(given.rows) or predict(given)
    return local, passes


def request(records, content_type=JSON, accept=JSON):
    if content_type == JSON:
        body = json.dumps(records).encode()
    elif content_type == LINES:
        body = "\n".join(map(json.dumps, records)).encode()
    else:
        frame = pd.DataFrame(records)
        body = frame.to_csv(index=False).encode() if content_type == CSV else frame.to_parquet()
    return body, {"Content-Type": content_type, "Accept": accept}


def replies(local, requests):
    responses = local([local.request(*each) for each in requests])
    return [
        json.loads(each.body, parse_float=lambda text: round(float(text), 9))
        if each.status == 200
        else each.status
        for each in responses
    ]


def check(local, passes, requests):
    """The replies, and the passes that the merged batch took."""
    expected = [replies(local, [each])[0] for each in requests]
    passes.clear()
    assert replies(local, requests) == expected
    return expected, list(passes)


def customers(seed, count, accepts=(JSON,)):
    rng = random.Random(seed)

    def record():
        age, plan = rng.choice([None, 3, 12, rng.uniform(0, 12)]), rng.choice(["a", "007", None])
        return {"id": f"{rng.randrange(99):04}", "age": age, "plan": plan, "zone": rng.choice([1, 2, 3.0])}

    return [
        request([record()], rng.choice([JSON, LINES, CSV, PARQUET]), rng.choice(accepts))
        for _ in range(count)
    ]


def test_formats_nulls_and_whole_numbers_share_one_pass(serve):
    local, passes = merging(serve)
    replies(local, customers(0, 32))
    expected, taken = check(local, passes, customers(1, 24))
    assert ({each[0] for each in expected}, taken) == ({"no", "yes"}, [24])


def test_a_bad_request_costs_a_few_passes_and_fails_alone(serve):
    local, passes = merging(serve)
    replies(local, customers(0, 32))
    requests = customers(1, 32)
    requests[5] = request([{"age": 1, "plan": "unheard of", "zone": 1}])
    requests[9] = request([{"age": "old", "plan": "a", "zone": 1}])
    expected, taken = check(local, passes, requests)
    assert [place for place, each in enumerate(expected) if each == 422] == [5, 9]
    assert len(taken) < 16


def test_a_step_sees_the_types_that_its_own_request_had(serve):
    code = "def model_fn(_): return lambda frame: frame.a.astype(str)"
    local = serve(inference=code, config={"handler": {"merge_batches": True}}).model
    requests = [request([{"a": each}]) for each in (1, 1.5, "x", True, 2, 2.0, "y", False)]
    expected, _ = check(local, [], requests)
    assert [each for (each,) in expected] == ["1", "1.5", "x", "True", "2", "2.0", "y", "False"]


@pytest.mark.parametrize(
    "step",
    [
        "x - x.mean(axis=0)",
        "x.cumsum(axis=0)",
        "x[::-1]",
        "x + len(x) / 1000",  # too little to change a label
    ],
)
def test_a_step_that_mixes_rows_ends_merging(serve, step, caplog):
    local, passes = merging(serve, f"columns, FunctionTransformer(lambda x: {step})")
    for _ in range(9):  # equal rows, as a load test sends, prove nothing
        replies(local, customers(0, 1) * 4)
    check(local, passes, customers(1, 6))
    assert check(local, passes, customers(2, 6))[1] == [1] * 6
    assert caplog.text.count("merge_batches is now off") == 1


def test_rows_are_still_compared_now_and_then(serve, caplog):
    local, _ = merging(serve, "columns, FunctionTransformer(lambda x: x - (x[:, 0] > 99).any())")
    replies(local, customers(0, 32))
    requests = [request([{"age": age, "plan": "a", "zone": 1}]) for age in (100, 1)]
    for _ in range(32):
        replies(local, requests)
    assert "merge_batches is now off" in caplog.text


def test_each_request_gets_its_own_outputs_and_kept_columns(serve):
    local, passes = merging(serve)
    asks = ["", ";keep=id", ";keep=plan+id;output=label+probabilities", ";output=probabilities+label"]
    accepts = [JSON + each for each in asks]
    replies(local, customers(0, 64, accepts))
    requests = [*customers(1, 24, accepts), *customers(2, 1, [JSON + ";keep=absent"])]
    expected, taken = check(local, passes, requests)
    assert (expected[-1], len(taken), sum(taken)) == (422, 2, 24)
    assert len({tuple(row) for (row,) in expected[:-1] if isinstance(row, dict)}) == 3


def test_text_in_arrows_memory_joins_pythons(serve):
    local, passes = merging(serve)
    replies(local, customers(0, 32))
    many = [{"age": row % 12, "plan": ["a", "007", None][row % 3], "zone": 1} for row in range(3000)]
    requests = [request(many, each, JSON + ";output=probability") for each in (CSV, JSON, LINES, PARQUET)]
    requests += customers(1, 4, [JSON + ";output=probability"])
    assert check(local, passes, requests)[1][-1] == 12_004


def test_requests_that_only_start_alike_are_compared(serve):
    code = "def model_fn(_): return lambda frame: frame - frame.mean()"
    settings = {"merge_batches": True, "input": {"columns": {"a": "float64"}}}
    local = serve(inference=code, config={"handler": settings}).model
    replies(local, [request([{"a": 1}, {"a": 3}])] * 2)
    check(local, [], [request([{"a": 1}, {"a": last}]) for last in (3, 9)])


def test_a_reply_has_no_column_named_after_a_cell_of_another_request(serve):
    code = "import pandas\ndef model_fn(_): return pandas.get_dummies"
    settings = {"merge_batches": True, "input": {"columns": {"age": "int64", "plan": "str"}}}
    local = serve(inference=code, config={"handler": settings}).model
    replies(local, [request([{"age": age, "plan": "a"}]) for age in range(32)])
    check(local, [], [request([{"age": 1, "plan": plan}]) for plan in ("a", "secret")])
