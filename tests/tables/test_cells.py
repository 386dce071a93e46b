"""What a CSV cell is: missing, padded, a number or text."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from mimeserve import Options
from mimeserve.serializers.formats.csv import arrow_sheet
from mimeserve.serializers.formats.csv.serializer import Csv

LINES = "application/jsonlines"
LANES = "gravel,1\nNA,2\nNone,4\nnone,3\nna,7\n NA,5\n,6\nnull,9\npaved,8\n"
JOBS = "age,job\n30, clerk\n30, pilot\n30, cook\n"


class Echo:
    """Answers with each row as the model sees it."""

    def predict(self, frame):
        return [repr(row) for row in frame.astype(object).to_numpy().tolist()]


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize("copies", [1, 30])
def test_declared_markers_replace_the_usual_ones(answers, copies):
    columns = {
        "lane": {"dtype": "str", "missing": ["-"]},
        "area": {"dtype": "float64", "missing": ["", "?", -999]},
        "kids": {"dtype": "str", "missing": "pandas"},
    }
    served = answers(Echo(), input={"columns": columns})
    text = "lane,area,kids\n" + "NA,?,NA\n-,1.5,none\n,-999.0,\na,,2\n" * copies
    rows = [["NA", np.nan, np.nan], [np.nan, 1.5, "none"], ["", np.nan, np.nan], ["a", np.nan, "2"]]
    served.check(text, list(map(repr, rows)) * copies, head=1 if copies == 1 else None)
    served.check_refused(text + "a,NA,b\n", "expected a number, found 'NA'")


def fit(frame, *steps):
    return make_pipeline(*steps, LinearRegression()).fit(frame, np.arange(len(frame)) ** 2.0)


def encoding(*columns, **imputer):
    steps = SimpleImputer(strategy="constant", **imputer), OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((make_pipeline(*steps), list(columns)), remainder="passthrough")


@pytest.mark.parametrize("header", ["lane,area\n", ""])
@pytest.mark.parametrize("keeps_markers", [False, True])
def test_markers_are_missing_unless_they_are_categories(answers, header, keeps_markers):
    frame = read(header + LANES, header=0 if header else None, keep_default_na=not keeps_markers)
    model = fit(frame, encoding(frame.columns[0]))
    served, expected = answers(model), model.predict(frame)
    served.check(header + LANES, expected, head=len(header.splitlines()))
    served.check(header + LANES * 12, np.tile(expected, 12), head=None)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_markers_are_missing_to_boosted_trees(answers, library):
    module = pytest.importorskip(library)
    frame = read(text := "lane,area\n" + LANES).astype({"lane": "category"})
    if library == "xgboost":
        model = module.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1)
    else:
        model = module.LGBMRegressor(n_estimators=5, min_child_samples=1, verbose=-1, n_jobs=1)
    answers(model.fit(frame, np.arange(9.0))).check(text, model.predict(frame))


@pytest.mark.parametrize("columns", [None, dict.fromkeys("abcde")])
@pytest.mark.parametrize("copies", [1, 34])
def test_columns_of_unknown_type_are_what_pandas_reads(answers, columns, copies):
    text = "a,b,c,d,e\n" + "none,True,1,TRUE, x\nNA,,,false,y \n NA,FALSE,3,True,None\n" * copies
    served = answers(Echo(), **{"input": {"columns": columns}} if columns else {})
    served.check(text, Echo().predict(read(text)), "text/csv; header=present", head=None)
    for line in text.splitlines()[1:4]:
        alone = f"a,b,c,d,e\n{line}\n"
        assert served.post(alone, "text/csv; header=present").json() == Echo().predict(read(alone))


def test_a_kept_column_comes_back_as_sent(answers):
    frame = read(text := "lane,area\n" + LANES)
    served = answers(fit(frame, encoding("lane")), keep=["lane"])
    for rows in (served.post(text).json(), served.batch(text)):
        assert [row["lane"] for row in rows] == [line.split(",")[0] for line in LANES.splitlines()]


def test_a_step_of_the_users_sees_spaces(answers):
    frame = read(text := "age, job,job\n30, clerk,a\n30,pilot  ,bb\n31, cook , c\n")
    model = fit(frame, FunctionTransformer(lambda rows: rows[[" job", "job"]].map(len)))
    answers(model).check(text, model.predict(frame))


@pytest.mark.parametrize(
    "trained", [JOBS, JOBS.replace(" ", ""), 'age,job\n30, "clerk"\n30, "pilot"\n30, "cook"\n']
)
def test_padding_still_finds_a_known_category(answers, trained):
    model = fit(frame := read(trained), encoding("job"))
    served = answers(model)
    for text in (trained, JOBS.replace(" ", ""), JOBS.replace("\n", "  \n").replace(",", " ,")):
        served.check(text, model.predict(frame))


@pytest.mark.parametrize("trained", [JOBS, JOBS.replace(" ", "")])
def test_catboost_gets_its_own_spelling(answers, trained):
    catboost = pytest.importorskip("catboost")
    model = catboost.CatBoostRegressor(
        iterations=10, cat_features=["job"], verbose=0, allow_writing_files=False, thread_count=1
    )
    frame = read(trained + "30,NA\n", keep_default_na=False)
    served = answers(model.fit(pd.concat([frame] * 10), [1, 50, 200, 90] * 10))
    for text in (trained, JOBS.replace("\n", " \n")):
        served.check(text + "30,NA\n", model.predict(frame))


def test_an_empty_cell_is_null(answers):
    served = answers(Echo(), input={"columns": {"a": "str", "b": "int64"}})
    expected = ["[nan, 1]", "['NA', 2]"]
    served.check("a,b\n,1\nNA,2\n", expected)
    served.check('{"a": null, "b": 1}\n{"a": "NA", "b": 2}\n', expected, LINES)


@pytest.mark.parametrize(
    "text",
    [",a,b\n0,x,5\n1,y,3\n2,x,9\n", "Unnamed: 0,a\n0,x\n1,y\n2,x\n", "a,b,b,b.1,\nx,1,5,2,1\ny,2,3,7,0\n"],
)
def test_names_that_pandas_made_up(answers, text):
    model = fit(frame := read(text), encoding("a"))
    answers(model).check(text, model.predict(frame))


@pytest.mark.parametrize(
    "step", [encoding(0), FunctionTransformer(lambda rows: pd.DataFrame(rows).astype(str).map(len))]
)
def test_text_that_starts_with_digits_needs_no_header(answers, step):
    model = fit(frame := read(text := "1,5\n3+,7\n12 High St,2\n2,4\n", header=None), step)
    answers(model).check(text, model.predict(frame), head=0)


def test_thousands_stay_text_if_they_were(answers):
    model = fit(frame := read(text := 'a,b\n"1,234",1\n"2,500",2\n7,4\n'), encoding("a"))
    answers(model).check(text, model.predict(frame))


@pytest.mark.parametrize("header", ["a,b\n", ""])
@pytest.mark.parametrize("marker", ["?", -999])
def test_the_imputers_marker_among_numbers(answers, marker, header):
    frame = read(text := f"{header}{marker},1\n1.5,2\n1.5,{marker}\n4,2\n", header=0 if header else None)
    model = fit(frame, SimpleImputer(missing_values=marker, strategy="most_frequent"))
    answers(model).check(text, model.predict(frame), head=len(header.splitlines()))


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"])
def test_excels_errors_are_named(answers, error):
    served = answers(fit(read("lane,area\n" + LANES), encoding("lane")))
    served.check_refused(f"lane,area\ngravel,1\ngravel,{error}\n", "Excel's error")
    served.check_refused(f"lane,area\ngravel,1\n{error},2\n", "Excel's error")


@pytest.mark.parametrize("last", ["7", "0.5", "NA", "x"])
def test_a_padded_file_is_read_in_blocks(monkeypatch, last):
    monkeypatch.setattr(arrow_sheet, "_LARGE", 0)
    monkeypatch.setattr(arrow_sheet, "_BLOCK", 256)
    monkeypatch.delattr(Csv, "_decode_plain")
    text = "a,b,,\n" + " x , 1 , ,\n" * 200 + f"y,{last},,\n"
    table = Csv().decode(text.encode(), Options(columns={"a": "str", "b": None}))
    pd.testing.assert_frame_equal(table.to_pandas(), read(text)[["a", "b"]])
