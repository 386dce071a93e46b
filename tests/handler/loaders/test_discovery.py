import json
import pickle
import subprocess
import sys

import joblib
import pytest
import torch
from sklearn.linear_model import LinearRegression

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import JSON, ROWS, SCORES, linear, make_folder

SCRIPT = object()
LENGTH = pickle.dumps(len)


def folder_of(path, files, **settings):
    make_folder(path, config={"handler": settings})
    for name, content in files.items():
        (path / name).parent.mkdir(exist_ok=True)
        if content is SCRIPT:
            torch.jit.script(linear()).save(path / name)
        else:
            (path / name).write_bytes(content)
    return path


def manifest(name):
    return {"MAR-INF/MANIFEST.json": json.dumps({"model": {"serializedFile": name}}).encode()}


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        ({"model.pt": SCRIPT, "other.pt": b"", "scaler.pkl": LENGTH}, {}, SCORES),
        ({"net.pth": SCRIPT, "scaler.pkl": LENGTH}, {}, SCORES),
        ({"net.bin": SCRIPT, "model.pt": b"", **manifest("net.bin")}, {}, SCORES),
        ({"model.pt": SCRIPT, "old/count.pkl": LENGTH}, {"model_file": "old/count.pkl"}, 2),
        ({"count.pkl": LENGTH, "._count.pkl": b"", "notes.txt": b""}, {}, 2),
    ],
)
def test_choice(tmp_path, files, settings, expected):
    package(folder_of(tmp_path / "m", files, **settings), tmp_path / "m.mar")
    assert Client(tmp_path / "m.mar").post(json.dumps(ROWS), JSON).json() == expected


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"a.pt": SCRIPT, "b.pt": SCRIPT}, {}, "several models .*: a.pt, b.pt. .*model_file"),
        ({"a.onnx": b"", "b/MLmodel": b""}, {}, "several models .*: a.onnx, b. .*model_file"),
        ({"a.onnx": b""}, {"model_file": "b.onnx"}, "model_file names b.onnx.*found a.onnx"),
        ({"a.h5": b""}, {}, r"found no model .*\*\.onnx"),
        ({"a.h5": b""}, {"model_file": "a.h5"}, "no loader reads .*a.h5"),
        ({"a.pkl": b"\x80\x04cabsent_package\nModel\n."}, {}, "absent_package: .*requirements.txt"),
        ({"a.pkl": b"\x80\x04c__main__\nAbsent\n."}, {}, "script that saved it.*cloudpickle"),
        ({"a.pkl": pickle.dumps({})}, {}, "dict, which is not callable"),
        *(({name: b"broken"}, {}, f"loading .*{name} failed") for name in ("a.pt", "a.onnx", "a.joblib")),
    ],
)
def test_refusal(tmp_path, files, settings, message):
    with pytest.raises(LoadError, match=message):
        Client(folder_of(tmp_path, files, **settings))


def test_missing_package_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(LoadError, match=r"onnxruntime: install mimeserve\[onnx\]"):
        Client(folder_of(tmp_path, {"a.onnx": b""}))


def test_an_estimator_imports_no_torch(tmp_path):
    joblib.dump(LinearRegression().fit([[0], [1]], [0, 2]), tmp_path / "model.joblib")
    program = (
        "import sys; from mimeserve.testing import Client; "
        "print(round(Client(sys.argv[1]).post('[[4]]', 'application/json').json()[0]), "
        "sys.modules.keys() & {'torch', 'ts'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "8 set()\n"
