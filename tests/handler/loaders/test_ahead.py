"""Reading ahead changes a process for good, so each test does it in a fork."""

import gzip
import json
import os
import pickle
import shutil
import sys
import threading
import traceback
from pathlib import Path

import cloudpickle
import joblib
import mlflow.pyfunc
import numpy as np
import onnx
import pytest
import torch
from sklearn.linear_model import Ridge

from mimeserve.archives.packaging import package
from mimeserve.handler.config.folder import Folder
from mimeserve.handler.loaders import kept
from mimeserve.handler.loaders.ahead import read_ahead
from mimeserve.testing import Client
from tests.support import model_kinds
from tests.support.artifacts import NET, linear_folder
from tests.support.models import JSON, ROWS, SCORES, linear, make_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
FAILS = "raise SystemExit('the code ran')\n"
SUBCLASS = "from mimeserve.handler import Handler\nclass Own(Handler):\n def {}(self, data): return [1]"


def forked(function):
    """What the function returns in a child process."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(function(), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        result = pipe.read()
    assert os.waitpid(pid, 0)[1] == 0
    return pickle.loads(result)


def is_kept(path, threads=1):
    return forked(lambda: read_ahead(Folder.at(path), threads))


def after_reading(path, function):
    """What the function returns in a worker, and whether its load took what was kept."""

    def worker():
        results = [each.result for each in kept._kept.values()]
        take, taken = kept.take, []
        kept.take = lambda *given: taken.append(take(*given)) or taken[-1]
        return function(), any(each is results[0] for each in taken)

    def template():
        assert read_ahead(Folder.at(path), 1)
        assert threading.active_count() == 1
        return forked(worker)

    return forked(template)


def scores(path):
    return Client(path).post(json.dumps(ROWS), JSON).json()


@pytest.mark.parametrize("kind", model_kinds.WRITERS)
def test_every_kind_is_kept_and_outlives_its_file(tmp_path, kind):
    path, request = model_kinds.write(tmp_path, kind), model_kinds.request_for(kind)

    def answer():
        client = Client(path)
        assert str(path) not in Path("/proc/self/maps").read_text()
        reply = client.post(*request)
        return reply.status, reply.body

    expected = answer()
    assert expected[0] == 200
    assert after_reading(path, answer) == (expected, True)


@pytest.mark.parametrize("loader", ["torchscript", "state_dict", "safetensors", "pickled module"])
def test_workers_have_the_same_memory_until_one_writes(tmp_path, loader):
    script = """
        def predict_fn(data, model):
            return [str(model.weight.data_ptr()), str(model.weight.data.add_(1).sum().item())]
    """
    make_folder(linear_folder(tmp_path, loader), inference=script)

    def template():
        assert read_ahead(Folder.at(tmp_path), 1)
        (result,) = (each.result for each in kept._kept.values())
        weight = result.weight if loader == "torchscript" else result[0]
        weight = weight["weight"] if isinstance(weight, dict) else weight
        return str(weight.data_ptr()), [forked(lambda: scores(tmp_path)) for _ in range(2)]

    address, answers = forked(template)
    assert answers == [[address, forked(lambda: scores(tmp_path))[1]]] * 2


def test_a_whole_module_of_the_users_class_is_shared_without_importing_it(tmp_path):
    make_folder(tmp_path, nets_py=NET)

    def save():
        sys.path.insert(0, str(tmp_path))
        module = __import__("nets").Net()
        module.load_state_dict(linear().state_dict())
        torch.save(module, tmp_path / "net.pt")

    forked(save)
    assert after_reading(tmp_path, lambda: scores(tmp_path)) == (SCORES, True)
    assert is_kept(make_folder(tmp_path, nets_py=FAILS))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"inference": FAILS + "def predict_fn(data, model): ...  # no model_fn"}, True),
        ({"inference": "def model_fn(folder): ..."}, False),
        ({"inference": "def pre_model_fn(folder): ..."}, False),
        ({"inference": "from loading import load as model_fn"}, False),
        ({"inference": "from loading import *"}, False),
        ({"handler_py": FAILS + SUBCLASS.format("postprocess")}, True),
        ({"handler_py": SUBCLASS.format("initialize")}, False),
        ({"handler_py": "def handle(rows, context): ..."}, False),
        ({"config": {"handler": {"no_such_setting": 1}}}, False),
        ({"model_pt": "damaged"}, False),
    ],
)
def test_only_what_we_would_load_is_read(tmp_path, files, expected):
    assert is_kept(make_folder(tmp_path, linear(), **files)) == expected


def test_an_archive(tmp_path):
    package(linear_folder(tmp_path / "net", "state_dict"), tmp_path / "net.mar")
    shutil.unpack_archive(tmp_path / "net.mar", path := tmp_path / "unpacked", "zip")
    assert after_reading(path, lambda: scores(path)) == (SCORES, True)


def test_onnx_on_several_threads_is_not_kept(tmp_path):
    assert not is_kept(linear_folder(tmp_path, "onnx"), threads=2)


def test_onnx_that_draws_random_numbers_is_not_kept(tmp_path):
    ends = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 3])] for name in "xy"]
    for operator, expected in (("Relu", True), ("RandomNormalLike", False)):
        graph = onnx.helper.make_graph([onnx.helper.make_node(operator, ["x"], ["y"])], "net", *ends)
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "model.onnx")
        assert is_kept(tmp_path) == expected


def test_tensorflow_is_not_imported(tmp_path):
    folder = Folder.at(make_folder(tmp_path, saved_model_pb=""))
    assert forked(lambda: (read_ahead(folder, 1), "tensorflow" in sys.modules)) == (False, False)


@pytest.mark.parametrize("how", ["by value", "compressed", "mlflow", "by name"])
def test_no_pickled_code_runs(tmp_path, how):
    path, trace = make_folder(tmp_path / "model"), tmp_path / "ran"

    class Own(mlflow.pyfunc.PythonModel):
        def __setstate__(self, state):
            trace.touch()

        def __getstate__(self):
            return [1]

        def predict(self, context, model_input: list[int]):
            return model_input

    if how == "mlflow":
        mlflow.pyfunc.save_model(path, python_model=Own(), pip_requirements=[])
    elif how == "by name":
        make_folder(path, own_py=f"open({str(trace)!r}, 'w')").joinpath("model.pkl").write_bytes(
            b"\x80\x02cown\nOwn\n."
        )
    else:
        content = cloudpickle.dumps(Own())
        (path / "model.joblib").write_bytes(gzip.compress(content) if how == "compressed" else content)
    trace.unlink(missing_ok=True)
    assert not forked(lambda: sys.path.insert(0, str(path)) or read_ahead(Folder.at(path), 1))
    assert not trace.exists()


def test_a_module_of_the_folder_is_not_mistaken_for_a_library(tmp_path):
    def read():
        sys.modules.pop("argparse", None)
        return read_ahead(Folder.at(tmp_path), 1)

    make_folder(tmp_path).joinpath("model.pkl").write_bytes(b"\x80\x02cargparse\nNamespace\n.")
    assert forked(read)
    make_folder(tmp_path, code__argparse_py=FAILS)
    assert not forked(read)


@pytest.mark.parametrize("loader", ["torchscript", "state_dict", "safetensors", "pickled module"])
def test_a_file_that_has_changed_is_read_again(tmp_path, loader):
    def change():
        file = next(tmp_path.glob("net.*"))
        old, new = (np.float32(each).tobytes() for each in (100, 200))
        file.write_bytes(file.read_bytes().replace(old, new))
        return scores(tmp_path)

    assert after_reading(linear_folder(tmp_path, loader), change) == ([[621, 6], [1254, 15]], False)


@pytest.mark.parametrize(
    "script",
    [
        "import torch\ntorch.set_default_dtype(torch.float64)",
        "from sklearn.linear_model import _ridge\nclass Own(_ridge.Ridge): ...\n_ridge.Ridge = Own",
    ],
)
def test_a_script_that_changes_how_the_file_is_read_gets_its_way(tmp_path, script):
    joblib.dump(Ridge().fit(ROWS, [1, 1]), make_folder(tmp_path, inference=script) / "model.joblib")
    assert after_reading(tmp_path, lambda: scores(tmp_path)) == ([1, 1], False)
