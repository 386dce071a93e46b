import subprocess
import sys

import joblib
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from mimeserve.cli.checking import logging_each_once, report
from mimeserve.handler.common.errors import log
from mimeserve.testing import Client
from tests.support import pictures, text_models
from tests.support.models import linear, make_folder

COLUMNS = {"handler": {"input": {"columns": {"a": "float32", "b": "float32", "c": "float32"}}}}


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line.strip()}


@pytest.mark.parametrize("folder", [{"example_json": "[[1,2,3]]"}, {"config": COLUMNS}])
def test_every_pair_is_tried(tmp_path, folder):
    text, passed = report(Client(make_folder(tmp_path, linear(), **folder)))
    assert passed, text
    assert rows(text)["device"] == ["cpu"]
    for sent in ("json", "csv", "npy"):
        assert rows(text)[sent][:3] == ["ok", "ok", "ok"]


def test_a_made_up_row_has_categories_from_training(tmp_path):
    frame = pd.DataFrame({"plan": ["basic", "plus", None], "floor": [3, 4, 3]})
    fitted = make_pipeline(OneHotEncoder(), Ridge()).fit(frame, [1, 2, 3])
    joblib.dump(fitted, tmp_path / "model.joblib")
    text, passed = report(Client(tmp_path))
    assert passed and rows(text)["csv"][:3] == ["ok", "ok", "ok"], text


def test_with_nothing_to_send_it_says_so(tmp_path):
    assert "No request was tried" in report(Client(make_folder(tmp_path, linear())))[0]


def test_a_failure_is_shown_and_exits_with_1(tmp_path):
    folder = make_folder(
        tmp_path, inference="def model_fn(_): return lambda data: 1 / 0", example_json="[[1]]"
    )
    run = subprocess.run([sys.executable, "-m", "mimeserve", "check", folder], capture_output=True, text=True)
    assert run.returncode == 1
    assert rows(run.stdout)["csv"][:3] == ["500", "500", "500"]
    assert run.stdout.count("division by zero") == 1
    assert "FAILED application/json, " in run.stdout
    assert run.stderr.count("Traceback") == 1


def test_repeats_are_dropped_only_during_a_check(caplog):
    with logging_each_once():
        log.error("failed (request a)")
        log.error("failed (request b)")
    log.error("failed (request c)")
    assert caplog.messages == ["failed (request a)", "failed (request c)"]


@pytest.mark.parametrize(
    "task",
    ["text-classification", "question-answering", "fill-mask", "zero-shot-classification", "text-generation"],
)
def test_a_text_is_made_up(tmp_path, task):
    text_models.save(tmp_path, task, task=task)
    text, passed = report(Client(tmp_path))
    assert passed, text
    assert rows(text)["json"][0] == "ok", text


def test_a_picture_is_made_up(tmp_path):
    config = {"handler": {"image": {"resize": [8, 8]}}}
    text, passed = report(Client(make_folder(tmp_path, pictures.classifier(), config=config)))
    assert passed, text
    assert rows(text)["png"][0] == "ok"


def test_a_sound_is_made_up(tmp_path):
    config = {"handler": {"sample_rate": 16_000}}
    text, passed = report(Client(make_folder(tmp_path, torch.nn.AdaptiveAvgPool1d(2), config=config)))
    assert passed, text
    assert rows(text)["wav"][0] == "ok"
