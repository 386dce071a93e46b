"""Pickles of the classes and functions of a training script."""

import pickle
import subprocess
import sys
from types import ModuleType

import joblib
import pytest
import skops.io
import torch

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.saved.files import MODEL_FN, ROWS, SCRIPT, answering, running, train_script

CUBING = SCRIPT.replace("x**2", "x**3")
TRAINING = "raise_if_run()\n"
HANDLER = """
import joblib

def handle(rows, context):
    model = joblib.load(context.system_properties["model_dir"] + "/model.joblib")
    return rows and [model.predict(__import__("numpy").array(rows[0]["body"])).tolist()]
"""
MANIFEST = '{"model": {"handler": "handler.py"}}'
TOOLKIT = """
import sys
from sagemaker_inference.transformer import Transformer

sys.path.insert(0, sys.argv[1] + "/code")
transformer = Transformer()
transformer.validate_and_initialize(sys.argv[1])
print(type(transformer._model[1]))
"""


def trained(folder, files, source=SCRIPT, dump=joblib.dump, name="model.joblib"):
    return train_script(lambda model: dump(model, write(folder, files) / name), source)[0]


def assert_answers(client, exchange):
    exchange.check(client.post(*exchange[:3]))


@pytest.mark.parametrize(
    ("name", "dump"),
    [
        ("model.joblib", joblib.dump),
        ("model.pkl", lambda model, path: path.write_bytes(pickle.dumps(model))),
        ("model.skops", skops.io.dump),
    ],
)
def test_each_format(tmp_path, name, dump):
    exchange = trained(tmp_path, {"code/inference.py": SCRIPT}, dump=dump, name=name)
    assert_answers(Client(tmp_path), exchange)


def test_an_mlflow_folder(tmp_path):
    files = {"MLmodel": "flavors: {sklearn: {pickled_model: model.pkl}}", "code/inference.py": SCRIPT}
    exchange = trained(tmp_path, files, name="model.pkl")
    assert_answers(Client(tmp_path), exchange)


def test_a_whole_module(tmp_path):
    source = "import torch\nclass Net(torch.nn.Linear):\n    pass\n"
    with running(source) as script:
        torch.save(net := script.Net(2, 3), write(tmp_path, {"code/inference.py": source}) / "model.pth")
    assert_answers(Client(tmp_path), answering(net(torch.tensor(ROWS)).tolist())[0])


@pytest.mark.parametrize(
    "files",
    [
        {"code/inference.py": SCRIPT + MODEL_FN, "train.py": CUBING},
        {"inference.py": "from steps import *" + MODEL_FN, "steps.py": SCRIPT, "old.py": CUBING},
        {"code/train.py": f"{SCRIPT}if __name__ == '__main__':\n    {TRAINING}"},
        {"handler.py": SCRIPT + HANDLER, "MAR-INF/MANIFEST.json": MANIFEST, "old.py": CUBING},
    ],
)
def test_each_place(tmp_path, files):
    exchange = trained(tmp_path, files)
    assert_answers(Client(tmp_path), exchange)


def test_models_and_the_host_are_kept_apart(tmp_path):
    sources = {tmp_path / "a": SCRIPT, tmp_path / "b": CUBING}
    exchanges = [
        trained(path, {"code/inference.py": each + MODEL_FN}, each) for path, each in sources.items()
    ]
    with running("class Power: pass") as host:
        before = dict(vars(host))
        for client, exchange in zip(list(map(Client, sources)), exchanges, strict=True):
            assert_answers(client, exchange)
        assert (sys.modules["__main__"], type(host), vars(host)) == (host, ModuleType, before)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "needs shifted .* no file of the folder defines.*code/inference.py"),
        (
            {"code/inference.py": MODEL_FN},
            "model_fn failed: .*needs shifted .* no file of the folder defines",
        ),
        ({"a.py": SCRIPT, "b.py": CUBING}, "several files: a.py, b.py"),
        ({"a.py": SCRIPT, "b.py": CUBING, "inference.py": "import b"}, "several files: a.py, b.py"),
        ({"train.py": SCRIPT + TRAINING}, "may start the training if imported: train.py"),
    ],
)
def test_refusal(tmp_path, files, message):
    trained(tmp_path / "other", {"code/inference.py": SCRIPT})
    Client(tmp_path / "other")
    trained(tmp_path / "model", {"notes.txt": "", **files})
    with pytest.raises(LoadError, match=message):
        Client(tmp_path / "model")


def test_a_model_fn_that_the_toolkit_calls(tmp_path):
    trained(
        tmp_path, {"code/inference.py": "from mimeserve.sagemaker import transform_fn" + SCRIPT + MODEL_FN}
    )
    printed = subprocess.check_output([sys.executable, "-c", TOOLKIT, tmp_path], text=True)
    assert printed.endswith("<class 'inference.Power'>\n")
