"""Lightning's checkpoint, a compressed estimator, and a pickle of a training script's own class."""

import json
import sys
from contextlib import contextmanager
from types import ModuleType
from unittest.mock import patch

import numpy as np

from tests.support.folders import write
from tests.support.saved import Exchange

ROWS = [[1.0, 2.0], [3.0, 5.0], [-4.0, 0.5]]

LIGHTNING = """
import lightning as L
import torch

class Body(torch.nn.Sequential):
    pass

class Data(L.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2)

class Lit(L.LightningModule):
    shift = 0

    def __init__(self, width, scale=1):
        super().__init__()
        self.save_hyperparameters()
        self.body = Body(torch.nn.Linear(2, width), torch.nn.Dropout())

    def forward(self, x):
        return self.body(x) * self.hparams.scale + self.shift

    def training_step(self, batch, index):
        return self.body(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["shift"] = 7

    def on_load_checkpoint(self, checkpoint):
        self.shift = checkpoint["shift"]
"""

SCRIPT = """
from sklearn.base import BaseEstimator, TransformerMixin

class Power(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        return self

    def transform(self, x):
        return x**2

def shifted(x):
    return x + 1
"""

MODEL_FN = """
import joblib

def model_fn(model_dir):
    return joblib.load(f"{model_dir}/model.joblib")
"""


@contextmanager
def running(source, name="__main__"):
    """The source as a module of that name, as it was in training."""
    module, before = ModuleType(name), sys.modules.get(name)
    sys.modules[name] = module
    try:
        exec(source, vars(module))
        yield module
    finally:
        del sys.modules[name]
        sys.modules.update({name: before} if before else {})


def answering(expected):
    def check(reply):
        assert reply.status == 200, reply.body
        np.testing.assert_allclose(reply.json(), expected, rtol=1e-5, atol=1e-6)

    return [Exchange(json.dumps(ROWS), "application/json", None, check)]


def train_lightning(folder, source=LIGHTNING, epochs=1):
    """Writes last.ckpt and each epoch's checkpoint, and gives the answers of the first."""
    import torch

    with running(source, "training") as script, patch.dict("os.environ"):
        library = getattr(script.L, "pytorch", script.L)
        saver = library.callbacks.ModelCheckpoint(folder, save_last=True, save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = library.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=saver, **quiet)
        trainer.fit(script.Lit(3, scale=5), script.Data())
        module = script.Lit.load_from_checkpoint(folder / "last.ckpt").eval()
        return answering(module(torch.tensor(ROWS)).tolist())


def train_script(dump, source=SCRIPT):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    with running(source) as script:
        model = make_pipeline(FunctionTransformer(script.shifted), script.Power(), Ridge())
        dump(model.fit(np.array(ROWS), [1, 2, 4]))
        return answering(model.predict(np.array(ROWS)))


def lightning(folder):
    return train_lightning(write(folder, {"model.py": LIGHTNING}))


def compressed(folder):
    import joblib
    from sklearn.linear_model import Ridge

    joblib.dump(model := Ridge().fit(ROWS, [1, 2, 4]), folder / "model.joblib.gz")
    return answering(model.predict(ROWS))


def training_script(folder):
    import joblib

    write(folder, {"code/inference.py": SCRIPT + MODEL_FN})
    return train_script(lambda model: joblib.dump(model, folder / "model.joblib"))


CASES = {"lightning": lightning, "compressed": compressed, "training_script": training_script}
