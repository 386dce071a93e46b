import shutil

import pytest
import torch

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.saved.files import LIGHTNING, train_lightning

NO_FORWARD = LIGHTNING.replace("def forward", "def score")
SECOND = LIGHTNING + "class Other(Lit):\n    pass\n"
TUNED = "from model import Lit as Base\nclass Tuned(Base):\n    pass\n"
TRAINING = "raise_if_run()\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (exchange,) = train_lightning(folder, epochs=2)
    return folder, exchange


def assert_serves(model, exchange):
    with Client(model) as client:
        exchange.check(client.post(*exchange[:3]))


@pytest.mark.parametrize(
    "files",
    [
        {"code/inference.py": LIGHTNING},
        {"train.py": f"{LIGHTNING}if __name__ == '__main__':\n    {TRAINING}", "model.py": ""},
        {"model.py": LIGHTNING.replace("import lightning", "import pytorch_lightning")},
        {"model.py": NO_FORWARD + "class Served(Lit):\n    forward = Lit.score\n"},
        {"model.py": SECOND, "model-config.yaml": "handler: {model_class: 'model:Lit'}"},
        {"model.py": LIGHTNING, "tune.py": TUNED, "model-config.yaml": "handler: {model_class: 'model:Lit'}"},
        {"inference.py": NO_FORWARD + "def predict_fn(data, model):\n    return model.score(data)\n"},
    ],
)
def test_the_class_is_found(tmp_path, trained, files):
    shutil.copy(trained[0] / "last.ckpt", write(tmp_path, files))
    assert_serves(tmp_path, trained[1])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "put their class in model.py"),
        ({"model.py": NO_FORWARD}, "Lit has no forward.*predict_fn"),
        ({"model.py": SECOND}, "found model:Lit, model:Other: .*model_class"),
        ({"model.py": LIGHTNING, "finetune.py": TUNED}, "found finetune:Tuned, model:Lit: .*model_class"),
        ({"net.py": LIGHTNING, "runs/tune.py": TUNED + TRAINING}, "found net:Lit, runs.tune:Tuned"),
        ({"train.py": LIGHTNING + TRAINING}, "train.py .* may start the training"),
        ({"model.py": LIGHTNING.replace("self, width", "self, net, width")}, "'net'.*model_fn"),
    ],
)
def test_refusal(tmp_path, trained, files, message):
    shutil.copy(trained[0] / "last.ckpt", write(tmp_path, files))
    with pytest.raises(LoadError, match=message):
        Client(tmp_path)


@pytest.mark.parametrize("place", [".", "checkpoints", "lightning_logs/version_0/checkpoints"])
def test_only_checkpoints_with_the_same_weights_are_one_model(tmp_path, trained, place):
    folder = tmp_path / "model"
    shutil.copytree(trained[0], folder / place)
    with pytest.raises(LoadError, match=r"epoch=0-step=2\.ckpt, .*last\.ckpt.*model_file"):
        Client(write(folder, {"model.py": LIGHTNING}))
    (folder / place / "epoch=0-step=2.ckpt").unlink()
    package(folder, tmp_path / "model.mar")
    assert_serves(tmp_path / "model.mar", trained[1])


def test_the_recorded_class_is_served_or_none(tmp_path, trained):
    write(tmp_path, {"model.py": LIGHTNING, "finetune.py": TUNED})
    checkpoint = torch.load(trained[0] / "last.ckpt", weights_only=False)
    checkpoint["hyper_parameters"]["_class_path"] = "model.Lit"
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert_serves(tmp_path, trained[1])
    checkpoint["hyper_parameters"]["_class_path"] = "gone.Other"
    torch.save(checkpoint, tmp_path / "last.ckpt")
    with pytest.raises(LoadError, match=r"gone\.Other, which was not found: .*model_class"):
        Client(tmp_path)
