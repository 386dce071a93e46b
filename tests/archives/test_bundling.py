import json
import pickle
import shutil
import sys

import cloudpickle
import pytest

from mimeserve.archives.bundling import ENTRY_SOURCE
from mimeserve.archives.packaging import stage
from mimeserve.handler.common.errors import LoadError
from mimeserve.sagemaker import add_to
from mimeserve.testing import Client
from tests.support import folders
from tests.support.model_builder import FLOWERS, SCRIPTS, SPECIES, environment, run
from tests.support.models import CSV, JSON, NPY, make_folder, read

REQUIREMENTS = "code/requirements.txt"


def staged(source, target):
    stage(source, target, name="model")
    return folders.read(target)


def test_the_sdks_program_and_requirement_are_replaced(sdk, tmp_path):
    files = staged(sdk / "estimator", tmp_path / "once")
    assert files["code/inference.py"] == ENTRY_SOURCE.encode()
    assert files[REQUIREMENTS] == b"scikit-learn\n"
    assert staged(tmp_path / "once", tmp_path / "twice").keys() == files.keys()


@pytest.mark.parametrize(
    ("name", "helper", "is_kept"),
    [
        *[(name, "", False) for name in ("mlflow", "xgboost", "tensor", "frame", "bytes", "custom_in")],
        ("array", "from mimeserve.sagemaker import model_fn", False),
        ("array", "from sagemaker.s3 import S3Downloader", True),
        ("imports_sdk", "", True),
        ("holds_sdk", "", True),
    ],
)
def test_the_sdk_is_required_only_where_it_is_used(sdk, tmp_path, name, helper, is_kept):
    folder = shutil.copytree(sdk / name, tmp_path / name)
    make_folder(folder, code__helper_py=helper, code__requirements_txt="sagemaker[huggingface]>=2.199\n")
    assert (REQUIREMENTS in staged(folder, tmp_path / "staged")) == is_kept


@pytest.mark.parametrize(
    ("model", "is_bundled"),
    [(cloudpickle.dumps(lambda x: x), True), (pickle.dumps(abs), False)],
    ids=["code", "plain"],
)
def test_cloudpickle_is_bundled_where_a_pickle_needs_it(tmp_path, model, is_bundled):
    files = staged(folders.write(tmp_path / "model", {"model.pkl": model}), tmp_path / "staged")
    assert ("cloudpickle/cloudpickle.py" in files) == ("cloudpickle/LICENSE" in files) == is_bundled


def test_hooks_added_to_the_entry_point_are_the_users(copy_of, tmp_path):
    hooks = ENTRY_SOURCE + "def predict_fn(data, model): return 'mine'\n"
    staged(make_folder(copy_of("array"), inference=hooks), tmp_path / "staged")
    with Client(tmp_path / "staged") as client:
        assert client.post("[[1, 2]]", JSON, JSON).json() == "mine"


def test_add_to_does_not_hide_a_users_hooks(tmp_path):
    with pytest.raises(LoadError, match="would hide"):
        add_to(make_folder(tmp_path, inference="def model_fn(model_dir): ..."))


def in_sklearn_image(base, requests):
    """The image imports a copy of code/."""
    code = shutil.copytree(base / "model/code", base / "copied/away/code")
    printed = run(
        sys.executable,
        SCRIPTS / "serve_as_sklearn_image.py",
        code,
        json.dumps(requests),
        cwd=code,
        PYTHONPATH=str(environment("sagemaker-containers")),
        SAGEMAKER_BASE_DIR=str(base),
        PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python",
    )
    return json.loads(printed)


BAD_REQUESTS = [
    ("[[1,", {"Content-Type": JSON}),
    ("a", {"Content-Type": "application/unknown"}),
    ("[[1, 2, 3]]", {"Content-Type": JSON}),
    (json.dumps(FLOWERS), {"Content-Type": JSON, "Accept": "application/unknown"}),
]


def test_the_scikit_learn_image_serves_a_package(tmp_path, copy_of):
    stage(copy_of("estimator"), tmp_path / "model", name="model")
    good = [(json.dumps(FLOWERS), {"Content-Type": JSON, **accept}) for accept in ({"Accept": JSON}, {})]
    replies = in_sklearn_image(tmp_path, good + BAD_REQUESTS)["replies"]
    assert [(kind, read(body.encode("latin-1"), kind)) for _, kind, body in replies[:2]] == [
        (JSON, SPECIES),
        (NPY, SPECIES),
    ]
    assert [(status, json.loads(body)["code"]) for status, _, body in replies[2:]] == [
        (status, status) for status in (400, 415, 422, 406)
    ]


def test_the_scikit_learn_image_serves_what_add_to_prepared(sdk_artifacts, tmp_path):
    shutil.copytree(sdk_artifacts[3] / "added", tmp_path / "model")
    result = in_sklearn_image(tmp_path, [("1,0.5\n2,1.5", {"Content-Type": CSV, "Accept": CSV})])
    assert result["replies"] == [[200, CSV, "sum\n1.5\n3.5\n"]]
    assert result["cloudpickle"] == str(tmp_path / "model/cloudpickle/__init__.py")


def test_the_scikit_learn_image_keeps_the_status_of_the_codecs_alone(tmp_path):
    hooks = f"""
        import sys
        sys.path.insert(0, {str(tmp_path / "model")!r})
        from mimeserve.sagemaker import input_fn, output_fn
        def model_fn(model_dir): return None
        def predict_fn(data, model): return data.sum(axis=1)
    """
    stage(make_folder(tmp_path / "source", inference=hooks), tmp_path / "model", name="model")
    replies = in_sklearn_image(tmp_path, BAD_REQUESTS)["replies"]
    assert [status for status, _, _ in replies] == [400, 415, 200, 406]
    assert json.loads(replies[2][2]) == [6]
