"""Genuine ModelBuilder artifacts, written once per test run by each real SDK."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from tests.support.servers import unavailable

SCRIPTS = Path(__file__).with_name("scripts")
ENVS = Path(__file__).parents[2] / ".envs"
FLOWERS = [[5.1, 3.5, 1.4, 0.2], [5.0, 2.0, 3.5, 1.0], [6.9, 3.2, 5.7, 2.3]]
SPECIES = [0, 1, 2]
VERSIONS = (2, 3)

_LOG_IRIS = """
import sys, mlflow
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

mlflow.set_tracking_uri(f"file://{sys.argv[1]}/mlruns")
X, y = load_iris(return_X_y=True)
signature = mlflow.models.infer_signature(X, y)
model = LogisticRegression(max_iter=500).fit(X, y)
info = mlflow.sklearn.log_model(model, name="iris", signature=signature, pip_requirements=["scikit-learn"])
print(mlflow.artifacts.download_artifacts(info.model_uri, dst_path=f"{sys.argv[1]}/logged"))
"""


def environment(name):
    if not (ENVS / f"{name}.stamp").exists():
        unavailable(f"needs `make .envs/{name}.stamp`")
    return ENVS / name


def run(python, *arguments, cwd, **env):
    """The last line that a script prints."""
    command = [python, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.strip().rpartition("\n")[2]


def run_with_sdk(version, script, *arguments, cwd):
    config = cwd / f"sdk{version}.yaml"
    config.write_text("SchemaVersion: '1.0'\nSageMaker: {PythonSDK: {Modules: {TelemetryOptOut: true}}}\n")
    python = environment(f"sdk{version}") / "bin" / "python"
    return run(python, SCRIPTS / script, *arguments, cwd=cwd, SAGEMAKER_USER_CONFIG_OVERRIDE=str(config))


def built(tmp_path_factory):
    """Each SDK's major version, and the folder of its artifacts."""
    base = tmp_path_factory.getbasetemp()
    # Each process of a parallel run has a folder inside the run's. The first to get here builds for all.
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "model-builder"
    with FileLock(root.with_suffix(".lock")):
        if not (root / "done").exists():
            _build(root)
            (root / "done").touch()
    return {version: root / f"v{version}" for version in VERSIONS}


def _build(root):
    root.mkdir(exist_ok=True)
    logged = run(sys.executable, "-c", _LOG_IRIS, root, cwd=root, MLFLOW_ALLOW_FILE_STORE="true")

    def build(version):
        run_with_sdk(version, "build_with_sdk.py", root / f"v{version}", logged, version, cwd=root)

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, VERSIONS))
