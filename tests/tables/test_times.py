"""Times reach the model with the clock and the instant that they had in training."""

from io import StringIO

import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.signatures.declared import from_settings
from tests.support.models import CSV, JSON

LINES, PARQUET = "application/jsonlines", "application/vnd.apache.parquet"
NEW_YORK = "America/New_York"
pytestmark = pytest.mark.filterwarnings("ignore:.*epoch")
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


def test_fitted_times_settle_the_zone(answers):
    model = OneHotEncoder(sparse_output=False).fit(ZONED)
    served, expected = answers(model), model.transform(ZONED)
    for frame in (ZONED, CLOCKS):
        served.check(frame.to_csv(index=False), expected)
        served.check(frame.to_parquet(), expected, PARQUET)
    served.check(as_lines(ZONED, date_format="epoch"), expected, LINES)


def test_epoch_milliseconds_are_dates(answers):
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-03-31 12:00", "1970-01-03 00:00", "1955-05-05 01:00"])})
    model = fit(frame)
    served, lines = answers(model, **declared()), as_lines(frame, date_format="epoch")
    served.check(lines, model.transform(frame), LINES)
    served.check(pd.read_json(StringIO(lines), lines=True).to_csv(index=False), model.transform(frame))


@pytest.mark.parametrize(
    ("number", "cause", "format"),
    [
        (45382.5, "Excel date serial", "excel"),
        (1711886400, "epoch seconds", "epoch_s"),
        (1711886400000000, "microseconds", "epoch_us"),
        (202403311200, "a day and a time", "%Y%m%d%H%M"),
    ],
)
def test_any_other_number_needs_its_format(answers, number, cause, format):
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-03-31 12:00"])})
    model = fit(frame)
    unsure, told = answers(model, **declared()), answers(model, **declared(format=format))
    for body, kind in ((f"at\n{number}\n", CSV), (f'{{"at": {number}}}\n', LINES)):
        unsure.check_refused(body, cause, kind)
        told.check(body, model.transform(frame), kind)


def test_any_row_of_a_file_may_tell_the_day_from_the_month(answers):
    texts = pd.DataFrame({"at": ["01/02/2024", "03/04/2024", "05/06/2024", "13/06/2024"]})
    frame = texts.assign(at=pd.to_datetime(texts["at"], dayfirst=True))
    model = fit(frame)
    served, expected = answers(model, **declared()), model.transform(frame)
    served.check(texts.to_csv(index=False), expected, head=None)
    served.check(as_lines(texts), expected, LINES)
    served.check(texts.to_parquet(), expected, PARQUET)
    assert "cannot tell the day" in served.batch("at\n13/06/2024\n06/13/2024\n", CSV, "--chunk-rows", 1)
