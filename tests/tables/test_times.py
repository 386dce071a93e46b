"""Times reach the model with the clock and the instant that they had in training."""

import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.signatures.declared import from_settings
from tests.support.models import CSV, JSON

LINES, PARQUET = "application/jsonlines", "application/vnd.apache.parquet"
NEW_YORK = "America/New_York"
CLOCKS = pd.DataFrame({"at": pd.to_datetime(["2024-01-02 00:00", "2024-02-03 23:30", "2024-07-04 05:00"])})
ZONED = CLOCKS.assign(at=CLOCKS["at"].dt.tz_localize(NEW_YORK))


def clock_and_instant(frame):
    times = frame["at"].dt
    return pd.DataFrame({"hour": times.hour, "instant": times.as_unit("s").astype("int64") / 3600})


def fit(frame):
    scaler = StandardScaler(with_mean=False, with_std=False)
    return make_pipeline(FunctionTransformer(clock_and_instant), scaler).fit(frame)


def declared(**keys):
    return {"input": {"columns": {"at": {"dtype": "datetime", **keys}}}}


def as_lines(frame, **options):
    return frame.to_json(orient="records", lines=True, **options)


def test_a_declared_zone_converts_offsets_and_holds_for_clocks(answers):
    model = fit(ZONED)
    served, expected = (
        answers(model, **declared(zone=NEW_YORK, format="%d/%m/%Y %H:%M")),
        model.transform(ZONED),
    )
    in_tokyo = ZONED.assign(at=ZONED["at"].dt.tz_convert("Asia/Tokyo"))
    for frame in (ZONED, CLOCKS, in_tokyo):
        served.check(frame.to_csv(index=False), expected)
        served.check(frame.to_parquet(), expected, PARQUET)
        served.check(as_lines(frame, date_format="iso"), expected, LINES)
    served.check(CLOCKS.to_csv(index=False, date_format="%d/%m/%Y %H:%M"), expected)
    served.check(as_lines(CLOCKS.assign(at=CLOCKS["at"].dt.strftime("%d/%m/%Y %H:%M"))), expected, LINES)
    served.check_refused("at\n03/11/2024 01:30\n", "ambiguous or does not exist")
    served.check_refused("at\n2024-03-10 02:30\n", "ambiguous or does not exist")
    served.check_refused("at\n01/31/2024 01:30\n", "in the format %d/%m/%Y")


@pytest.mark.parametrize("frame", [ZONED, CLOCKS], ids=["offsets", "clocks"])
def test_long_tables_keep_a_declared_zone(answers, frame):
    model, long = fit(ZONED), pd.concat([frame] * 50)
    served, expected = answers(model, **declared(zone=NEW_YORK)), model.transform(pd.concat([ZONED] * 50))
    for body, kind in ((long.to_csv(index=False), CSV), (long.astype(str).to_json(orient="records"), JSON)):
        assert served.post(body, kind).json() == expected.tolist()


def test_with_no_zone_the_model_gets_the_one_that_was_sent(answers):
    model, winter = fit(ZONED), ZONED[:2]
    answers(model).check(ZONED.to_parquet(), model.transform(ZONED), PARQUET)
    served = answers(model, **declared())
    served.check(ZONED.to_parquet(), model.transform(ZONED), PARQUET)
    served.check(winter.to_csv(index=False), model.transform(winter))
    served.check(as_lines(winter.astype(str)), model.transform(winter), LINES)
    assert "declare the column's zone" in served.post(ZONED.to_csv(index=False)).text


@pytest.mark.parametrize(
    "column", [{"zone": "Mars/Base"}, {"zone": 120}, {"format": "%Q"}, {"dtype": "str", "zone": "UTC"}]
)
def test_a_bad_format_or_zone_stops_the_load(column):
    with pytest.raises(LoadError, match=r"format|zone"):
        from_settings(declared(**column)["input"])
