"""Which lines of a file are rows: titles, headers, units, totals, and arrays sent as JSON Lines."""

import io
import json

import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from mimeserve import Options, RequestError
from mimeserve.serializers.formats.csv.serializer import Csv
from mimeserve.serializers.formats.json.lines import JsonLines
from tests.support.models import CSV

LINES = "application/jsonlines"
FRAME = pd.DataFrame({"city": ["a", "b", "a", "c"], "age": [20, 31, 47, 52], "spend": [1.5, 2.25, 7.0, 4.0]})
HEADER, ROWS = FRAME.to_csv(index=False).split("\n", 1)
NUMBERS = FRAME[["age", "spend"]]
TEXTS = ["good film", "bad film"]


@pytest.fixture(scope="module")
def mixed():
    encoder = (OneHotEncoder(handle_unknown="ignore"), ["city"])
    steps = make_column_transformer(encoder, remainder="passthrough"), LinearRegression()
    return make_pipeline(*steps).fit(FRAME, [1, 5, 2, 9])


@pytest.fixture(scope="module")
def numeric():
    return LinearRegression().fit(NUMBERS, [1, 5, 2, 9])


@pytest.fixture(scope="module")
def tfidf():
    return make_pipeline(TfidfVectorizer(), LinearRegression()).fit(TEXTS, [1.0, 0.0])


def test_a_first_text_that_may_be_a_name(answers, tfidf):
    served, body = answers(tfidf), "review\ngood film\nbad film\n"
    served.check_refused(body, "header=present or header=absent")
    served.check(body, tfidf.predict(TEXTS), f"{CSV}; header=present")
    served.check(body, tfidf.predict(["review", *TEXTS]), f"{CSV}; header=absent", head=0)
    for texts in (TEXTS, ["good"], ["很好的电影", "bad"]):
        served.check("\n".join(texts), tfidf.predict(texts), head=0)


def test_a_declared_name_settles_the_first_text(answers, tfidf):
    served = answers(tfidf, input={"columns": {"review": "str"}})
    served.check("review\ngood film\nbad film\n", tfidf.predict(TEXTS))
    served.check("good\nbad film\n", tfidf.predict(["good", "bad film"]), head=0)


def test_mlflow_takes_the_first_text_for_a_header(answers, tfidf, tmp_path):
    import cloudpickle

    (folder := tmp_path / "logged").mkdir()
    (folder / "model.pkl").write_bytes(cloudpickle.dumps(tfidf))
    (folder / "MLmodel").write_text("flavors: {sklearn: {pickled_model: model.pkl}}")
    served = answers(folder)
    served.check("the review\ngood film\nbad film\n", tfidf.predict(TEXTS))
    served.check("good film\nbad film\n", tfidf.predict(TEXTS), f"{CSV}; header=absent", head=0)
    served.check("good film\n", tfidf.predict(TEXTS[:1]), head=0)


def test_a_hugging_face_text_that_may_be_a_name():
    options = Options(text_columns=frozenset({"text"}))
    with pytest.raises(RequestError, match="header=present or header=absent"):
        Csv().decode(b"review\ngood film\nbad film", options)
    for body in (b"text\ngood film\nbad film", b"good film\nbad film"):
        assert len(Csv().decode(body, options)) == 2


def test_batch_transform_takes_only_a_header_that_changes_nothing(answers, numeric, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BATCH", "true")
    served = answers(numeric)
    assert served.post("age,spend\n20,1.5\n").json() == served.post("20,1.5\n").json()
    for top in ("spend,age\n1.5,20", "id,age,spend\n1,20,1.5", ",age,spend\n0,20,1.5", "Q1\nage,spend\n2,1"):
        reply = served.post(top)
        assert (reply.status_code, "repeats no header" in reply.text) == (400, True), top
    assert served.post("Scores\n20,1.5\n").status_code == 400
    assert served.post("20,1.5\n", f"{CSV}; totals=skip").status_code == 400
    assert "one JSON array" in served.post("[[20,1.5],[31,2]]", LINES).text


def test_a_title_with_no_header(answers, numeric, mixed):
    served, rows = answers(numeric), NUMBERS.to_csv(index=False, header=False)
    for title in ("Scores\n", "Scores,\n", "Scores 2024\nby age\n\n"):
        served.check(title + rows, numeric.predict(NUMBERS), head=title.count("\n"))
    served = answers(mixed)
    for title in ("Scores\n", "Scores,,\n"):
        served.check_refused(title + ROWS, "looks like a title")


def test_units_and_headers_of_two_rows(answers, mixed):
    served, expected = answers(mixed), mixed.predict(FRAME)
    served.check(f"Place,Person,Person\n{HEADER}\n{ROWS}", expected, head=2)
    for top in (
        f"{HEADER}\n,years,EUR",
        f"{HEADER}\nname,,(€)",
        f"{HEADER}\n,-,-",
        "city,Person,\n,age,spend",
    ):
        served.check_refused(f"{top}\n{ROWS}", "a row of units, or a second row of the header")
        served.check(f"{top}\n{ROWS}", expected, f"{CSV}; header_rows=2", head=2)


@pytest.mark.parametrize("last", ["Total,150,14.75", "Grand total,37.5,14.75", "Totals:,,14.8", ",150,14.75"])
def test_totals(answers, mixed, tmp_path, last):
    served, body, expected = answers(mixed), f"{HEADER}\n{ROWS}{last}\n", mixed.predict(FRAME)
    served.check_refused(body, "totals=skip")
    served.check(body, expected, f"{CSV}; totals=skip", head=None)
    for rows in (1, 4):
        rejects = tmp_path / "rejects.jsonl"
        assert served.batch(body, CSV, "--chunk-rows", rows, "--rejects", rejects) == pytest.approx(expected)
        assert json.loads(rejects.read_text())["line"] == 6


def test_rows_that_are_no_totals(answers, mixed):
    served = answers(mixed)
    for last, kind in [
        (["Total", 9, 3], CSV),
        (["c", 150, 14.75], CSV),
        (["Sum", 150, 3], f"{CSV};totals=keep"),
    ]:
        frame = pd.concat([FRAME, pd.DataFrame([last], columns=FRAME.columns)])
        served.check(frame.to_csv(index=False), mixed.predict(frame), kind)
    # The third row adds up the first two, and is the last of a batch but not of the file.
    frame = pd.DataFrame([["a", 1, 1], ["b", 2, 2], ["Sum", 3, 3], ["c", 9, 1]], columns=FRAME.columns)
    served.check(frame.to_csv(index=False), mixed.predict(frame))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_totals_of_a_long_sheet_with_decimal_commas(encoding):
    body = "id;x\r\n" + "7;1,5\r\n" * 3000 + ";4.500,0\r\n;\r\n"
    with pytest.raises(RequestError, match=r"row 3002: .* totals"):
        Csv().decode(body.encode(encoding), Options())


@pytest.mark.parametrize(
    "body",
    [
        "title,seq,len\nAlien,0,117\nAliens,1,137\nHeat,0,170\nTotal Recall,1,113",
        "brand,open,price\nShell,1,1.5\nTotal,1,1.6",
        "brand,share,n\nShell,0.1,10\nBP,0.2,40\nTotal,0.4,7",
        "age,kids\n30,1\n40,2\n,3",
        "city,kids\nA,1\nB,1\n,2",
        "id,a,b\nx,1,2\ny,3,5\nAll,4,8",
        "id,a,b\nx,1,2\ny,3,5\nAverage,2,3.5",
        "age,w\nunknown,\n1,2\n2,1",
        "kids,rooms,a\nmany,big,\n1,2,3\n2,1,4",
    ],
)
def test_ordinary_rows_are_neither_totals_nor_units(body):
    options = Options(columns=dict.fromkeys(body.split("\n")[0].split(",")))
    assert len(Csv().decode(body.encode(), options)) == body.count("\n")


def test_a_piece_of_batch_transform_has_no_totals_without_a_label():
    for body in (b"1,2\n1,3\n,5", b"1,2,1\n1,3,1\n,5,2"):
        assert len(Csv().decode(body, Options(line_per_row=True))) == 3


@pytest.mark.parametrize(
    "end", ["All,4,7", "North Total,4,7", "Total,4,7\nAverage,2,3.5", "Mean,2,3.5\nTotal,4,7"]
)
def test_other_labels_of_totals(answers, mixed, end):
    served, body = answers(mixed), f"{HEADER}\na,1,2\nb,3,5\n{end}\n"
    served.check_refused(body, "totals=skip")
    frame = pd.DataFrame([["a", 1, 2], ["b", 3, 5]], columns=FRAME.columns)
    served.check(body, mixed.predict(frame), f"{CSV}; totals=skip", head=None)


def test_failed_formulas_are_no_units(answers, numeric):
    answers(numeric).check_refused("age,spend\n#DIV/0!,#REF!\n1,2\n3,5\n", "error for a formula")


def test_a_name_of_several_words_above_texts(answers, tfidf):
    answers(tfidf).check_refused("Review Text\ngood film\nbad film\n", "header=present or header=absent")


@pytest.mark.parametrize("columns", [None, {"n": "int64", "c": {"dtype": "str", "missing": "pandas"}}])
def test_a_category_whose_quotes_pandas_kept(answers, columns):
    body = 'n,c\n1, "a"\n2, "b"\n4, "a"\n'
    frame = pd.read_csv(io.StringIO(body))
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["c"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LinearRegression()).fit(frame, [1, 9, 2])
    answers(model, **({"input": {"columns": columns}} if columns else {})).check(body, model.predict(frame))


def test_an_array_sent_as_json_lines(answers, mixed):
    served = answers(mixed)
    for rows in (FRAME.to_dict("records"), FRAME.to_numpy().tolist()):
        for indent in (None, 2):
            served.check(json.dumps(rows, indent=indent), mixed.predict(FRAME), LINES)
    served.check('["a",20,1.5]', mixed.predict(FRAME[:1]), LINES)
    served.check_refused('[\n["a",20,1.5],\n["a","x",1.5]\n]', "line 3", LINES)


def test_a_row_with_two_axes_stays_one_row():
    for shape in ((-1, 2, 2), None):
        assert JsonLines().decode(b"[[1,2],[3,4]]", Options(shape=shape)).shape == (1, 2, 2)
    assert JsonLines().decode(b"[[1,2],[3,4]]", Options({"array": "rows"})).shape == (2, 2)


def test_a_markdown_fence_is_named(answers, mixed):
    served = answers(mixed)
    served.check_refused(f"```csv\n{HEADER}\n{ROWS}```\n", "Markdown code fence")
    served.check_refused('```json\n["a",20,1.5]\n```\n', "Markdown code fence", LINES)


@pytest.mark.parametrize(("body", "words"), [("// note\n[1]", "no comments"), ("[1, 2, ]", "trailing comma")])
def test_what_json_does_not_allow_is_named(body, words):
    with pytest.raises(RequestError, match=words):
        JsonLines().decode(body.encode(), Options())


def test_a_declared_marker_is_no_title_or_unit(answers):
    spec = {"dtype": "float64", "missing": ["", "unknown"]}
    model = make_pipeline(SimpleImputer(), LinearRegression()).fit(NUMBERS, [1, 5, 2, 9])
    served = answers(model, input={"columns": {"age": spec, "spend": spec}})
    expected = model.predict(pd.DataFrame({"age": [None, 20], "spend": [None, 1.5]}))
    served.check("age,spend\nunknown,unknown\n20,1.5\n", expected)
    served.check("unknown,\n20,1.5\n", expected, head=0)
