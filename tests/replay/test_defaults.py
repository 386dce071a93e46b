"""What `mimeserve replay` does with no flags: its tolerance, and the Accept that it sends."""

import json
import signal

import numpy as np
import pytest

from mimeserve import encode
from mimeserve.cli import main, replaying
from tests.support.captures import captured
from tests.support.models import CSV, JSON, NPY, make_folder

FORMATS = [JSON, CSV, NPY, "application/vnd.apache.parquet"]
ECHO = """
def model_fn(_): return None
def transform_fn(model, body, content_type, accept):
    if accept != content_type:
        raise ValueError(f"cannot write {accept}")
    return body, accept
"""


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Gives the report on a model that answers `new` where `old` was recorded."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(replaying, "reserve_stdout", lambda: (tmp_path / "report").open("wb"))
    monkeypatch.setattr(replaying, "exit_despite_threads", lambda _: None)

    def run(content_type, old, new, *flags, recorded_type=None):
        model, capture = make_folder(tmp_path / "model", inference=ECHO), tmp_path / "capture.jsonl"
        capture.write_text(captured((content_type, new), (recorded_type or content_type, old)))
        with pytest.raises(SystemExit):
            main(["replay", str(model), str(capture), "--json", *flags])
        return json.loads((tmp_path / "report").read_text())

    return run


def written(content_type, numbers):
    return encode(np.reshape(numbers, (-1, 1)), content_type)[0]


@pytest.mark.parametrize("content_type", FORMATS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1767060000.5, 1767061500.5),
        (12345678.25, 12345690.25),
        (12345678.0, 12345678.25),
        (1767060000.5, float(np.float32(1767060000.5))),
        (1767060000000.5, 1767060000001.5),
        (-122.41941550001, -122.41949550001),
        (1.5e300, 1.500001e300),
    ],
)
def test_what_float32_cannot_hold_gets_none_of_its_tolerance(replay, content_type, old, new):
    bodies = written(content_type, old), written(content_type, new)
    assert list(replay(content_type, *bodies)["differences"]) == ["number"]
    assert replay(content_type, *bodies, "--rtol", "1e-6")["passed"]


def test_a_binary_float64_is_not_a_printed_float32(replay):
    assert list(replay(NPY, written(NPY, 123456.78), written(NPY, 123456.79))["differences"]) == ["number"]


@pytest.mark.parametrize("bits", [32, 64])
def test_a_declared_float64_gets_its_own_tolerance(replay, bits):
    def v2(number):
        return json.dumps({"outputs": [{"name": "y", "datatype": f"FP{bits}", "data": [number]}]})

    numbers = 1234567.5, 1234568.5
    assert replay(JSON, *map(v2, numbers))["passed"] == (bits == 32)
    assert replay(NPY, *(written(NPY, np.array(n, f"float{bits}")) for n in numbers))["passed"] == (
        bits == 32
    )


@pytest.mark.parametrize("content_type", FORMATS)
def test_rounding_passes(replay, content_type):
    random = np.random.default_rng(0)
    old = np.float32([*random.normal(size=500) * 10.0 ** random.integers(-30, 6, 500), *0.5 ** np.arange(99)])
    new = np.nextafter(old, np.float32(np.inf))
    for before, after in [(old, new), (old.astype("f8"), new)]:
        assert replay(content_type, written(content_type, before), written(content_type, after))["passed"]
    wide = [written(content_type, each.astype("f8")) for each in (old, new)]
    assert replay(content_type, *wide)["passed"] == (content_type in (JSON, CSV))  # which declare no dtype
    assert replay(content_type, written(content_type, 0.1 + 0.2), written(content_type, 0.3))["passed"]


@pytest.mark.parametrize("digits", ["%.18e", "%.9g", "%.12f", "%.8g"])
def test_float32_passes_however_it_was_printed(replay, digits):
    numbers = np.random.default_rng(0).random(200, np.float32) + 1
    assert replay(CSV, "\n".join(digits % float(each) for each in numbers), written(CSV, numbers))["passed"]


@pytest.mark.parametrize(
    ("asked", "recorded"),
    [
        (CSV, "text/csv; charset=utf-8"),
        (CSV, "text/csv; character-encoding=utf-8"),
        (JSON, 'application/json;Charset="UTF-8"'),
        ("text/csv; header=present", "text/csv; charset=utf-8; header=present"),
    ],
)
def test_the_charset_of_a_reply_is_not_asked_for(replay, asked, recorded):
    report = replay(asked, "1", "1", recorded_type=recorded)
    assert (report["same"], report["differences"]) == (1, {})
