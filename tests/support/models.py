"""Small model folders, and bodies to send them."""

import io
import json
import textwrap

import numpy as np
import pytest
import torch

from mimeserve.handler.config.environment import Environment
from mimeserve.handler.config.settings import Settings

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
WEIGHTS = np.array([[1, 10, 100], [1, 1, 1]], dtype=np.float32)
ROWS = [[1, 2, 3], [4, 5, 6]]
SCORES = [[321, 6], [654, 15]]


def needs_torch(version, feature):
    if torch.__version__ < version:
        pytest.skip(f"torch {torch.__version__} lacks {feature}")


def read_settings(config, variables=None, **kind):
    environment = Environment.read() if variables is None else Environment.of(variables)
    return Settings.read(config, environment, **kind)


def linear():
    module = torch.nn.Linear(3, 2, bias=False)
    module.weight.data = torch.from_numpy(WEIGHTS.copy())
    return module


def make_folder(path, module=None, inference=None, config=None, **files):
    """`files` maps names to text, with `__` for a slash and the last `_` for the dot."""
    path.mkdir(parents=True, exist_ok=True)
    if module is not None:
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        (module if is_scripted else torch.jit.script(module)).save(path / "model.pt")
    texts = {".".join(name.replace("__", "/").rsplit("_", 1)): text for name, text in files.items()}
    if inference is not None:
        texts["code/inference.py"] = inference
    if config is not None:
        texts["model-config.yaml"] = json.dumps(config)
    for name, text in texts.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def npy(value, dtype=None):
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(value, dtype=dtype))
    return buffer.getvalue()


def write(array, content_type):
    """A body as a client would write it, with no help from mimeserve."""
    array = np.asarray(array)
    if content_type == NPY:
        return npy(array)
    if content_type == CSV:
        return "".join(",".join(map(str, row)) + "\n" for row in array.tolist()).encode()
    return json.dumps(array.tolist()).encode()


def read(body, content_type):
    """A reply as a client would read it, with no help from mimeserve."""
    if content_type == NPY:
        return np.load(io.BytesIO(body)).tolist()
    if content_type == CSV:
        return np.loadtxt(io.BytesIO(body), delimiter=",", ndmin=2).tolist()
    assert content_type == JSON
    return json.loads(body, parse_constant=_refuse)


def _refuse(token):
    raise AssertionError(f"{token} is not JSON")


def check_error(reply, status, type, *mentions):
    error = reply.json()
    assert (reply.status, error["code"], error["type"]) == (status, status, type), error
    assert reply.content_type == JSON
    assert len(reply.body) < 2048
    assert "Traceback" not in error["message"]
    for words in mentions:
        assert words in error["message"]
    return error
