"""Each library computes on the threads that it is given, by its own report or the kernel's."""

import json
import os
import subprocess
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.pipeline import make_pipeline

from mimeserve.cli.serving import sagemaker_properties, torchserve_workers
from mimeserve.machine import processors
from tests.support.artifacts import linear_folder
from tests.support.models import make_folder

RESIZING = """
import os, numpy, torch
from threadpoolctl import threadpool_info
from mimeserve.machine.threads import use_threads

def counts():
    (blas,) = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    return os.environ["OMP_NUM_THREADS"], torch.get_num_threads(), blas, pyarrow.cpu_count()

use_threads(3)
import pyarrow
"""
COUNTING = """
import os, sys, psutil
from mimeserve.testing import Client

def new_threads(folder, **variables):
    os.environ.update(variables)
    before = psutil.Process().num_threads()
    clients.append(Client(os.path.join(sys.argv[1], folder)))
    assert clients[-1].post(str([[1, 2, 3]] * 5000), "application/json").status == 200
    return psutil.Process().num_threads() - before

clients = []
"""
REPORTING = """
import os, numpy
from threadpoolctl import threadpool_info

def model_fn(_):
    (blas,) = {each["num_threads"] for each in threadpool_info()}
    return lambda rows: numpy.array([[int(os.environ["OMP_NUM_THREADS"]), blas]] * len(rows))
"""


def run(*arguments, **variables):
    others = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run([sys.executable, *arguments], env=others | variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_loaded_libraries_follow_until_user_code_chooses():
    steps = """
assert counts() == ("3", 3, 3, 3), counts()
use_threads(1)
assert counts() == ("1", 1, 1, 1), counts()
torch.set_num_threads(4)
for count in (2, 4, 3):
    use_threads(count)
    assert counts() == (str(count), 4, count, count), counts()
os.environ["OMP_NUM_THREADS"] = "2,1"
for count in (1, 3):
    use_threads(count)
    assert counts() == ("2,1", 4, 2, 2), counts()
"""
    run("-c", RESIZING + steps, OMP_NUM_THREADS="1")


def test_a_variable_of_the_library_outranks_ours():
    steps = 'assert counts() == ("3", 1, 1, 3), counts()'
    run("-c", RESIZING + steps, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def test_onnx_runtime_follows_the_variable_in_our_sessions_and_the_users(tmp_path):
    linear_folder(tmp_path / "ours", "onnx")
    script = "import onnxruntime\nmodel_fn = lambda at: onnxruntime.InferenceSession(at + '/net.onnx')"
    make_folder(linear_folder(tmp_path / "users", "onnx"), inference=script)
    steps = """
import onnxruntime
for folder in ("ours", "users"):
    found = [new_threads(folder, OMP_NUM_THREADS=count) for count in ("1", "4")]
    assert found == [0, 3], (folder, found)
assert new_threads("ours", ORT_INTRA_OP_NUM_THREADS="2") == 1
"""
    run("-c", COUNTING + steps, tmp_path, OMP_NUM_THREADS="1")


def test_boosters_follow_the_count_unless_they_fix_their_own(tmp_path):
    rows = np.random.default_rng(0).random((50, 3))
    models = {
        "xgboost": xgboost.XGBClassifier(n_estimators=2),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1),
        "catboost": catboost.CatBoostClassifier(2, thread_count=1, verbose=0, allow_writing_files=False),
    }
    for name, model in models.items():
        model.fit(rows, rows[:, 0] > 0.5)
        model = model.set_params(n_jobs=None) if name == "lightgbm" else model
        joblib.dump(make_pipeline(model), make_folder(tmp_path / name) / "model.joblib")
    joblib.dump(models["lightgbm"].set_params(n_jobs=5), make_folder(tmp_path / "fixed") / "model.joblib")
    steps = """
import catboost, lightgbm, xgboost
from mimeserve.machine.threads import use_threads

found = [new_threads(each) for each in ("xgboost", "lightgbm", "catboost")]
assert found == [0, 0, 0], found
use_threads(3)
before = psutil.Process().num_threads()
assert clients[1].post(str([[1, 2, 3]] * 5000), "application/json").status == 200
assert psutil.Process().num_threads() - before == 2
assert new_threads("fixed") == 2
"""
    run("-c", COUNTING + steps, tmp_path, OMP_NUM_THREADS="1")


@pytest.mark.parametrize(
    ("flags", "variables", "threads"),
    [
        (["--workers", "2"], {}, max(processors.core_count() // 2, 1)),
        (["--threads", "3"], {"OMP_NUM_THREADS": "1"}, 3),
    ],
)
def test_batch_gives_each_worker_its_share(tmp_path, flags, variables, threads):
    make_folder(tmp_path / "model", inference=REPORTING)
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    files = [tmp_path / "model", tmp_path / "a.csv", "-o", tmp_path / "o.jsonl"]
    run("-m", "mimeserve", "batch", *files, "--chunk-rows", "1", *flags, **variables)
    assert list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())) == [[threads, threads]] * 2


@pytest.mark.parametrize(
    ("config", "variables", "workers"),
    [
        ({}, {}, processors.cpu_count()),
        ({}, {"CUDA_VISIBLE_DEVICES": "0,1,2"}, 3),
        ({}, {"CUDA_VISIBLE_DEVICES": "0,1,2", "TS_NUMBER_OF_GPU": "1"}, 1),
        ({}, {"SAGEMAKER_MODEL_SERVER_WORKERS": "3"}, 3),
        ({}, {"SAGEMAKER_MODEL_SERVER_WORKERS": "3", "TS_DEFAULT_WORKERS_PER_MODEL": "4"}, 4),
        ({}, {"SAGEMAKER_MODEL_SERVER_WORKERS": "3", "SAGEMAKER_TS_BATCH_SIZE": "8"}, 1),
        ({"minWorkers": 6}, {"SAGEMAKER_TS_MIN_WORKERS": "5"}, 5),  # TorchServe needs both keys
        ({"minWorkers": 6, "maxWorkers": 7}, {"SAGEMAKER_TS_MIN_WORKERS": "5"}, 6),
    ],
)
def test_the_number_of_workers_that_torchserve_will_start(config, variables, workers):
    variables = {"CUDA_VISIBLE_DEVICES": "", **variables}
    assert torchserve_workers(config, sagemaker_properties(variables), variables) == workers
