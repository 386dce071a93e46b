"""Archives and model-config.yaml files that earlier versions made still give their model's answers."""

import io
import json
import os
import pickle
import re
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from mimeserve.testing import Client
from tests.support import text_models
from tests.support.folders import ROOT
from tests.support.models import CSV, JSON, ROWS, linear, make_folder
from tests.support.sounds import sound_file, tone

FIRST, SECOND = "70ed0d3", "e7df3a4"
SUFFIXES = (".mar", ".tar.gz")
PACKAGE = """
import sys
from mimeserve.cli import main

for archive in sys.argv[1:]:
    main(["package", archive.partition(".")[0], "-o", archive], standalone_mode=False)
"""


class Case(NamedTuple):
    """Each function below writes a model folder, and returns its settings, a request and the answer."""

    settings: dict[str, Any]
    body: str | bytes
    content_type: str
    answer: Any


def scores():
    return linear()(torch.tensor(ROWS, dtype=torch.float32)).detach()


def torchscript(folder):
    make_folder(folder, linear(), sample_json=json.dumps(ROWS))
    torch.jit.script(torch.nn.Identity()).save(folder / "other.pt")
    settings = {
        "input": {"tensor": {"dtype": "float32", "shape": [-1, 3]}},
        "example": "sample.json",
        "model_file": "model.pt",
        "merge_batches": True,
        "envelope": "none",
        "raw_text": False,
        "nonfinite": "literal",
        "formulas": "keep",
        "tf32": True,
        "profile": True,
        "max_body_bytes": 10_000,
        "max_decompressed_bytes": 10_000,
        "max_depth": 8,
        "max_number_length": 40,
        "max_cell_length": 100,
        "max_elements": 1000,
        "max_reply_bytes": 10_000,
        "max_queue": 5,
    }
    return Case(settings, json.dumps(ROWS), JSON, scores().tolist())


def state_dict(folder):
    make_folder(folder, network_py="import torch\ndef make(): return torch.nn.Linear(3, 2, bias=False)")
    torch.save(linear().state_dict(), folder / "model.pth")
    settings = {"model_class": "network:make", "mlflow_csv": True}
    return Case(settings, "a,b,c\n1,2,3\n4,5,6\n", CSV, {"predictions": scores().tolist()})


def hooks(folder):
    script = """
        import torch

        def model_fn(folder):
            return torch.jit.load(f"{folder}/model.pt")

        def predict_fn(data, model):
            return -model(data)
    """
    make_folder(folder, linear(), script)
    return Case({}, json.dumps(ROWS), JSON, (-scores()).tolist())


def raw_bytes(folder):
    make_folder(folder, inference="def model_fn(folder): return lambda body: list(body)")
    return Case({"raw_bytes": True}, b"[1]", JSON, list(b"[1]"))


def subclass_of_handler(folder):
    script = """
        from mimeserve.handler import Handler

        class Classifier(Handler):
            def postprocess(self, scores):
                return [{"best": scores.argmax(-1)}]
    """
    make_folder(folder, linear(), handler_py=script)
    return Case({}, json.dumps(ROWS), JSON, {"best": scores().argmax(-1).tolist()})


def text(folder):
    import transformers

    text_models.save(folder, "text-classification")
    answer = transformers.pipeline("text-classification", str(folder))("good film")
    return Case({"task": "text-classification"}, '{"inputs": "good film"}', JSON, answer)


def long_text(folder):
    import transformers

    text_models.save(folder, "text-classification")
    words = "good film " * 1000
    answer = transformers.pipeline("text-classification", str(folder))(words, truncation=True)
    return Case({"truncation": True}, json.dumps({"inputs": words}), JSON, answer)


def torchserve_handler(folder):
    script = """
        import torch
        from ts.torch_handler.base_handler import BaseHandler

        class Rows(BaseHandler):
            def preprocess(self, requests):
                return torch.tensor([each["body"] for each in requests], dtype=torch.float32)
    """
    make_folder(folder, linear(), handler_py=script)
    settings = {"retry_alone": False, "max_stall_seconds": 5, "max_receiving_bytes": 2**27, "its_own": 1}
    return Case(settings, json.dumps(ROWS), JSON, scores().tolist())


def as_the_toolkit(folder):
    return hooks(folder)._replace(settings={"stock_toolkit": True})


def table(folder):
    rows = pd.DataFrame({"age": [20.0, 30.0, 60.0, 70.0], "months": [1.0, 9.0, 2.0, 30.0]})
    model = LogisticRegression().fit(rows, ["no", "no", "yes", "yes"])
    (folder / "model.pkl").write_bytes(pickle.dumps(model))
    (label,), ((no, yes),) = model.predict(rows[:1]), model.predict_proba(rows[:1])
    answer = [{"id": "007", "label": label, "probability_no": no, "probability_yes": yes}]
    settings = {"output": ["label", "probabilities"], "keep": ["id"]}
    return Case(settings, '[{"id": "007", "age": 20, "months": 1}]', JSON, answer)


def photograph(folder):
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    make_folder(folder, model, index_to_name_json='{"0": "red", "1": "green", "2": "blue"}')
    colour, png = (51, 204, 102), io.BytesIO()
    Image.new("RGB", (12, 8), colour).save(png, "PNG")
    probabilities = model(torch.tensor(colour).reshape(1, 3, 1, 1) / 255).softmax(-1)
    settings = {"image": {"resize": 6, "crop": 4}, "top_k": 1, "logits": True}
    answer = {"label_1": "green", "probability_1": probabilities.max().item()}
    return Case(settings, png.getvalue(), "image/png", answer)


def sound(folder):
    model, samples = torch.nn.AdaptiveMaxPool1d(4), np.float32(tone(rate=8000))
    make_folder(folder, model)
    answer = model(torch.from_numpy(samples)[None]).tolist()
    return Case({"sample_rate": 8000}, sound_file(samples, 8000, subtype="FLOAT"), "audio/wav", answer)


FOLDERS = {FIRST: [torchscript, state_dict, hooks, raw_bytes, subclass_of_handler, text]}
FOLDERS[SECOND] = [*FOLDERS[FIRST], long_text, torchserve_handler, as_the_toolkit, table, photograph, sound]


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Each commit's source and list of settings, from git's history."""
    trees = {commit: tmp_path_factory.mktemp(commit) for commit in FOLDERS}
    for commit, tree in trees.items():
        command = ["git", "archive", commit, "mimeserve", "handler", "serializers", "docs/settings.md"]
        try:
            source = subprocess.check_output(command, cwd=ROOT)
        except (OSError, subprocess.CalledProcessError):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"git has no commit {commit}")
        subprocess.run(["tar", "-x", "-C", tree], input=source, check=True)
    return trees


@pytest.fixture(scope="module")
def cases(trees):
    """Writes the folders into each commit's tree, and has that commit's mimeserve package them there."""
    cases = {}
    for commit, tree in trees.items():
        for write in FOLDERS[commit]:
            folder = make_folder(tree / write.__name__)
            case = cases[commit, write] = write(folder)
            make_folder(folder, config={"batchSize": 2, "maxBatchDelay": 1, "handler": case.settings})
        archives = [write.__name__ + suffix for write in FOLDERS[commit] for suffix in SUFFIXES]
        environment = os.environ | {"PYTHONPATH": str(tree)}
        subprocess.run([sys.executable, "-c", PACKAGE, *archives], cwd=tree, env=environment, check=True)
    return cases


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return [approximately(each) for each in value]
    return pytest.approx(value) if isinstance(value, float) else value


@pytest.mark.parametrize("suffix", ["", *SUFFIXES])
@pytest.mark.parametrize(
    ("commit", "write"), [(commit, each) for commit in FOLDERS for each in FOLDERS[commit]]
)
def test_the_answer_is_the_models(trees, cases, commit, write, suffix):
    case = cases[commit, write]
    with Client(trees[commit] / (write.__name__ + suffix)) as client:
        reply = client.post(case.body, case.content_type, JSON)
    assert (reply.status, reply.json()) == (200, approximately(case.answer))


@pytest.mark.parametrize("commit", FOLDERS)
def test_every_setting_of_that_version_is_used(trees, cases, commit):
    manual = (trees[commit] / "docs/settings.md").read_text("utf-8")
    documented = set(re.findall(r"^\| `([a-z_0-9]+)` \|", manual, re.MULTILINE))
    assert documented - {name for write in FOLDERS[commit] for name in cases[commit, write].settings} == set()
