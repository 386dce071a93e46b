"""The real accelerators, carried to a TorchServe that has only torch and NumPy, and no pip."""

import platform
import subprocess
import sys

from mimeserve.archives.packaging import package
from mimeserve.archives.requirements import Target
from tests.support.folders import environment_with_only, read, wheel, write
from tests.support.servers import Server

HOOKS = """
import made_up
from mimeserve.serializers.formats.numerals import fast_read, fast_write

def model_fn(model_dir):
    return None

def predict_fn(data, model):
    fast = [module.__name__ for module in (fast_read.simdjson, fast_write.orjson) if module]
    return {"doubled": data * 2, "fast": fast}
"""


def test_an_archive_is_fast_offline_and_one_for_another_python_still_serves(tmp_path, monkeypatch):
    own = wheel(tmp_path / "m/code/lib", "made_up")
    model = write(tmp_path / "m", {"code/inference.py": HOOKS, "code/requirements.txt": f"lib/{own.name}"})
    here, machine = f"3.{sys.version_info.minor}", f"manylinux_2_28_{platform.machine()}"
    package(model, tmp_path / "model.tar.gz", wheels=Target(here, machine))
    package(model, tmp_path / "other.mar", wheels=Target("3.11" if here == "3.12" else "3.12", machine))
    (folder := tmp_path / "model").mkdir()
    subprocess.run(["tar", "-xzf", "../model.tar.gz"], cwd=folder, check=True)
    before = read(folder)
    assert "code/requirements.txt" not in before  # the toolkit's launcher would give it to pip

    monkeypatch.delenv("PYTHONPATH", raising=False)
    # TorchServe imports PyYAML without declaring it.
    python = environment_with_only(tmp_path / "env", "torch", "numpy", "torchserve", "PyYAML")
    properties = {"install_py_dep_per_model": "true"}
    with Server(python=python, properties=properties, env={"PYTHONDONTWRITEBYTECODE": "1"}) as server:
        fitting = server.register("fitting", folder, initial_workers=2)
        for _ in range(2):
            reply = fitting.post("[[1,2]]", "application/json")
            assert reply.json() == {"doubled": [[2, 4]], "fast": ["simdjson", "orjson"]}
        assert "mimeserve: " not in server.log
        other = server.register("other", tmp_path / "other.mar")
        assert other.post("[[1,2]]", "application/json").json() == {"doubled": [[2, 4]], "fast": []}
        (line,) = [line for line in server.log.splitlines() if "do not fit" in line]
        assert line.endswith("so it serves without orjson, pysimdjson")
    assert read(folder) == before
