"""Each limit refuses what is past it, passes what is at it, and leaves the model serving."""

import csv
import gzip
import io
import json
import logging

import numpy as np
import pytest

from mimeserve import encode
from mimeserve.sagemaker import input_fn
from tests.support.cases import GZIP, LINES, form, npz
from tests.support.models import CSV, JSON, NPY, check_error, linear, npy, read_settings

ONE = "def model_fn(_): return lambda data: 1"
NUMBERS = {"input": {"tensor": "float64"}}


def nest(depth, inner):
    return "[" * depth + inner + "]" * depth


@pytest.mark.parametrize(
    ("name", "limit", "body", "content_type", "settings"),
    [
        ("body_bytes", 50, lambda n: "1".ljust(n), JSON, {}),
        ("body_bytes", 200, lambda n: gzip.compress(b"1".ljust(n)), "gzip", {}),
        ("decompressed_bytes", 200, lambda n: gzip.compress(b"1".ljust(n)), "gzip", {}),
        ("depth", 5, lambda n: nest(n, "1"), JSON, {}),
        ("depth", 40, lambda n: nest(n - 1, '{"a": "[[["}'), JSON, {}),
        ("depth", 40, lambda n: nest(n, '"x"'), LINES, {}),
        ("number_length", 20, lambda n: f'["{"1" * 99}", 0.{"1" * n}]', JSON, {}),
        ("number_length", 20, lambda n: f"[0.{'1' * n}]".encode("utf-16"), JSON, {}),
        ("number_length", 20, lambda n: f"[0.{'1' * n}]", LINES, {}),
        ("number_length", 20, lambda n: f"0.{'1' * n}", CSV, NUMBERS),
        ("cell_length", 20, lambda n: "x" * n, CSV, {}),
        ("cell_length", 20, lambda n: "0." + "1" * (n - 2), CSV, {}),
        ("elements", 9, lambda n: json.dumps([1] * n), JSON, {}),
        ("elements", 9, lambda n: "1\n" * n, CSV, {}),
        ("elements", 9, lambda n: "1\n" * n, LINES, {}),
        ("elements", 9, lambda n: npy([1] * n), NPY, {}),
        ("elements", 9, lambda n: npz(x=np.ones(n)), "application/x-npz", {}),
    ],
)
def test_limit(serve, name, limit, body, content_type, settings):
    client = serve(inference=ONE, config={"handler": {f"max_{name}": limit, **settings}})
    arguments = (JSON, None, GZIP) if content_type == "gzip" else (content_type,)
    check_error(client.post(body(limit + 1), *arguments), 413, f"limit.{name}", f"max_{name}", str(limit))
    assert client.post(body(limit), *arguments).json() == 1


def test_the_body_limit_comes_before_hooks(serve):
    client = serve(
        inference=f"{ONE}\ndef input_fn(body, _): return body", config={"handler": {"max_body_bytes": 9}}
    )
    check_error(client.post("x" * 10, "a/b"), 413, "limit.body_bytes")
    check_error(client.post(*form(("a", None, b"x"))), 413, "limit.body_bytes")


@pytest.mark.parametrize(
    ("body", "content_type", "code"),
    [
        ("[" * 100_000, JSON, "depth"),
        ("9" * 5000, JSON, "number_length"),
        (npy(np.empty((10**12, 0))), NPY, "parts"),
        (npy(np.empty((0, 10**11))), NPY, "parts"),
        (npy(np.empty((0, 10**4, 10**4))), NPY, "parts"),
        (json.dumps(dict.fromkeys(range(60_000), 1)), JSON, "parts"),
        (json.dumps([dict.fromkeys(range(60_000), 1)]), JSON, "parts"),
        (json.dumps({"samples": [1] * 20_000}), JSON, "parts"),
        (
            json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [10**9, 0], "data": []}]}),
            JSON,
            "parts",
        ),
        (
            json.dumps({"dataframe_split": {"columns": list(range(60_000)), "data": [[1] * 60_000]}}),
            JSON,
            "parts",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_defaults(serve, body, content_type, code):
    check_error(serve(linear()).post(body, content_type), 413, f"limit.{code}")


@pytest.mark.parametrize(("payload", "body", "reply"), [("0", 64, 256), ("6", 64, 256), ("300", 300, 300)])
def test_a_batch_jobs_payload_size_raises_the_defaults(monkeypatch, payload, body, reply):
    monkeypatch.setenv("SAGEMAKER_MAX_PAYLOAD_IN_MB", payload)
    settings = read_settings({})
    assert (settings.max_body_bytes, settings.max_reply_bytes) == (body * 2**20, reply * 2**20)
    chosen = read_settings({"handler": {"max_body_bytes": 1, "max_reply_bytes": 2}})
    assert (chosen.max_body_bytes, chosen.max_reply_bytes) == (1, 2)


def test_a_reply_past_the_limit_names_a_format_that_fits(serve, monkeypatch):
    monkeypatch.setenv("TS_MAX_RESPONSE_SIZE", "1000")
    client = serve(
        inference="import numpy\ndef model_fn(_): return lambda n: numpy.linspace(1, 2, n[0], dtype='f4')"
    )
    size = len(encode(np.linspace(1, 2, 200, dtype="f4"))[0])
    words = ("at most 1,000", f"found {size:,} as application/json", f"{NPY} would fit, in 928 bytes")
    check_error(client.post("[200]", JSON), 413, "limit.reply_bytes", *words)
    assert client.post("[200]", JSON, NPY).status == 200
    check_error(client.post("[2000]", JSON), 413, "limit.reply_bytes", "fewer rows")


@pytest.mark.parametrize(
    "text", ["=1+1", " =A1", "+SUM(A1)", "-2+3+cmd|' /C calc'!A0", "@LOG10(5)", '+HYPERLINK ("x")', "\t=1"]
)
def test_a_formula_is_escaped(text):
    assert encode([text], CSV)[0].lstrip(b'"').startswith(b"'")
    assert encode({text: 1}, f"{CSV}; header=present")[0].lstrip(b'"').startswith(b"'")
    assert not encode([text], f"{CSV}; formulas=keep")[0].lstrip(b'"').startswith(b"'")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff=1+1",
        "\u200b =1",
        "\uff1d1+1",
        "+ SUM (1)",
        "- sum (A1)",
        "-A1&B1",
        "-$B$2",
        "+1+1",
        '-"a b"&"c"',
        "-S!A1",
        "-1-A1",
        "-(1)-B2",
        "+'My Sheet'!A1",
    ],
)
def test_a_less_usual_formula_is_escaped(text):
    assert next(csv.reader([encode([text], CSV)[0].decode()])) == ["'" + text]


@pytest.mark.parametrize("text", ["x;=1+1", "x,=1+1", "x\t=1+1", "x\n=1+1", 'x;"=1+1"', "=1; =2", "x;-A1&B1"])
@pytest.mark.parametrize("written", ["comma", "semicolon", "tab"])
@pytest.mark.parametrize("read", ",;\t")
def test_no_separator_lets_a_formula_out(text, written, read):
    body = encode([["a", text, text]], f"{CSV}; delimiter={written}")[0].decode()
    cells = [cell for row in csv.reader(io.StringIO(body), delimiter=read) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(("=", "-"))]


@pytest.mark.parametrize(
    "text",
    [
        *("-LRB-", "+1", "@user", "=", "-1.5", "+1(555)0100", "- item (one)", "a=f(x)"),
        *("-1.5e+10", "+/-", "+1-555-0100", "@ab12 see a/b", "a; -5; b", "- one or two"),
    ],
)
def test_a_label_is_not(text):
    assert encode([text], CSV)[0] == f"{text}\n".encode()


def test_a_ruled_line_is_not():
    assert encode(["a\n-----\n====="], CSV)[0] == b'"a\n-----\n====="\n'


def test_the_setting_keeps_formulas(serve):
    code = "def model_fn(_): return lambda data: data"
    assert serve(inference=code).post('["=1"]', JSON, CSV).body == b"'=1\n"
    assert (
        serve(inference=code, config={"handler": {"formulas": "keep"}}).post('["=1"]', JSON, CSV).body
        == b"=1\n"
    )


@pytest.mark.parametrize("hook", ["input_fn", "output_fn"])
def test_what_a_client_sent_is_escaped_and_cut_short(serve, caplog, hook):
    code = f"def model_fn(_): return lambda data: data\ndef {hook}(data, _): raise ValueError(data)"
    with caplog.at_level(logging.INFO):
        reply = serve(inference=code).post("a\n[METRICS]\x1b[2Jé" + "x" * 9000 + "END", "text/plain")
    assert reply.body.isascii()
    assert len(reply.body) < 2048
    assert f"in {hook}" in caplog.text
    for raw in ("\n[METRICS]", "\x1b", "END", "x" * 300):
        assert raw not in caplog.text


def test_the_depth_of_a_large_body_is_checked_before_it_is_parsed(serve):
    client, text = serve(inference=ONE), json.dumps('\\"[{' * 1_200_000 + "\\")
    assert client.post(nest(128, text), JSON).json() == 1
    check_error(client.post(f"[{text}, {'[' * 128}", JSON), 413, "limit.depth", "129")


def test_the_body_limit_holds_for_input_fn_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SM_MODEL_DIR", str(tmp_path))
    monkeypatch.setenv("MIMESERVE_MAX_BODY_BYTES", "9")
    assert input_fn("[1]".ljust(9), JSON).tolist() == [1]
    with pytest.raises(Exception, match="max_body_bytes"):
        input_fn("[1]".ljust(10), JSON)
