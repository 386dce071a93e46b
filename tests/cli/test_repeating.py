"""`mimeserve check` on models whose answers vary."""

import json
import subprocess
import sys

import pytest

from mimeserve.cli.checking import report
from mimeserve.handler.models.base import SAMPLE_TEXT
from mimeserve.testing import Client
from tests.support import text_models
from tests.support.models import make_folder

HOOKS = """
import itertools, torch
calls = itertools.count()
def model_fn(_): return torch.nn.Dropout()
def predict_fn(data, model): return {}
"""


def hooked(folder, answer, example="[[1, 2, 3, 4]]"):
    return make_folder(folder, inference=HOOKS.format(answer), example_json=example)


@pytest.mark.parametrize(
    ("answer", "example"),
    [
        ("model.train()(data)", "[[1, 2, 3, 4]]"),
        ("model.train()(data)", "[[0.0, 0.0, 0.0, 0.0]]"),
        ("torch.jit.trace(model.train(), data, check_trace=False).eval()(data)", "[[1, 2, 3, 4]]"),
        ("{'label': 'cat' if next(calls) % 10 else 'dog'}", "[[1]]"),
    ],
)
def test_two_answers_fail(tmp_path, answer, example):
    text, passed = report(Client(hooked(tmp_path, answer, example)))
    assert not passed and "one input got two answers" in text


def test_a_made_up_sample_shows_dropout(tmp_path):
    config = {"handler": {"input": {"tensor": {"dtype": "float32", "shape": [-1, 4]}}}}
    source = (
        "import torch\ndef model_fn(_): return lambda rows: torch.dropout(torch.as_tensor(rows), 0.5, True)"
    )
    text, passed = report(Client(make_folder(tmp_path, inference=source, config=config)))
    assert not passed and "one input got two answers" in text


@pytest.mark.parametrize(
    "answer",
    [
        "model.eval()(data)",
        "data * (1 + next(calls) % 2 * 2e-7)",
        "torch.multinomial(data.float(), 9, True)",
        "data.float().multinomial(9, True)",
    ],
)
def test_rounding_and_sampling_pass(tmp_path, answer):
    text, passed = report(Client(hooked(tmp_path, answer)))
    assert passed, text


def test_text_generation_may_sample(tmp_path):
    text_models.save(tmp_path, "text-generation", task="text-generation")
    example = {"inputs": SAMPLE_TEXT, "parameters": {"do_sample": True, "max_new_tokens": 4}}
    (tmp_path / "example.json").write_text(body := json.dumps(example))
    client = Client(tmp_path)
    assert len({client.post(body, "application/json").body for _ in range(5)}) > 1
    text, passed = report(client)
    assert passed, text


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["--allow-random"], 0)])
def test_the_exit_status(tmp_path, flags, status):
    source = "import random\ndef model_fn(_): return lambda rows: random.random()"
    folder = make_folder(tmp_path, inference=source, example_json="[[1]]")
    run = subprocess.run([sys.executable, "-m", "mimeserve", "check", folder, *flags], capture_output=True)
    assert (run.returncode, b"add --allow-random" in run.stdout) == (status, bool(status))
