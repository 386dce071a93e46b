import hmac
import importlib.util
import json
import pickle

import pytest

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.model_builder import FLOWERS, SPECIES
from tests.support.models import CSV, JSON, NPY, make_folder, read, write

KEY = "SAGEMAKER_SERVE_SECRET_KEY"


def as_its_client(sdk, name):
    with Client(sdk / name) as client:
        return client.post(
            (sdk / f"{name}.body").read_bytes(), **json.loads((sdk / f"{name}.json").read_text())
        )


def test_the_sdk_is_not_installed_here():
    assert importlib.util.find_spec("sagemaker") is None


@pytest.mark.parametrize(
    ("name", "content_type", "expected"),
    [
        ("estimator", NPY, SPECIES),
        ("mlflow", NPY, SPECIES),
        ("xgboost", NPY, SPECIES),
        ("module", "tensor/pt", [[21], [43]]),
        ("array", NPY, [[4, 6], [8, 10]]),
        ("tensor", "tensor/pt", [[2, 4], [6, 8]]),
        ("list", JSON, [3, 7]),
        ("dict", JSON, {"count": 2}),
        ("custom_in", JSON, [3, 2, 1]),
        ("frame", CSV, b"sum\n1.5\n3.5\n5.5\n"),
        ("unnamed", CSV, b"b\n0.5\n1.5\n2.5\n"),
        ("text", JSON, 'SAY "É"'.encode()),
        ("bytes", "application/octet-stream", b"\xffcte/"),
        ("custom", "text/pipes", b"3|2|1"),
    ],
)
def test_the_sdks_own_request_gets_what_its_client_reads(sdk, name, content_type, expected, caplog):
    reply = as_its_client(sdk, name)
    assert (reply.status, reply.content_type) == (200, content_type), reply.body
    if isinstance(expected, bytes):
        assert reply.body == expected
    else:
        assert read(reply.body, JSON if content_type == JSON else NPY) == expected
    assert "warm-up" not in caplog.text


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("estimator", FLOWERS, SPECIES),
        ("mlflow", FLOWERS, SPECIES),
        ("xgboost", FLOWERS, SPECIES),
        ("module", [[1, 2]], [[21]]),
        ("array", [[1, 2]], [[4, 6]]),
        ("tensor", [[1, 2]], [[2, 4]]),
        ("list", [[1, 2], [3, 4]], [3, 7]),
        ("frame", [[1, 2], [3, 4]], [{"sum": 3}, {"sum": 7}]),
    ],
)
def test_every_format_goes_in(sdk, name, rows, expected):
    with Client(sdk / name) as client:
        for content_type in (JSON, CSV, NPY):
            assert client.post(write(rows, content_type), content_type, JSON).json() == expected


@pytest.mark.parametrize(
    ("name", "body", "content_type", "status"),
    [
        ("estimator", "[[1, 2, 3]]", JSON, 422),
        ("frame", '[{"a": 1}]', JSON, 422),
        ("frame", "1.9,2", CSV, 422),
        ("text", "[1, 2]", JSON, 422),
        ("custom", "1|x", "text/pipes", 400),
    ],
)
def test_a_bad_request_is_the_clients_fault(copy_of, name, body, content_type, status):
    with Client(copy_of(name)) as client:
        assert client.post(body, content_type).status == status


def test_the_endpoints_variables_choose_the_class_and_the_flavor(copy_of, monkeypatch):
    monkeypatch.setenv("MODEL_CLASS_NAME", "xgboost.core.Booster")
    with Client(copy_of("xgboost")) as client:
        scores = client.post(json.dumps(FLOWERS), JSON, JSON).json()
    assert [row.index(max(row)) for row in scores] == SPECIES
    monkeypatch.setenv("MLFLOW_MODEL_FLAVOR", "keras")
    with pytest.raises(LoadError, match="no keras flavor"):
        Client(copy_of("mlflow"))


def test_a_users_hooks_win_over_the_artifacts(copy_of):
    hooks = "def output_fn(prediction, accept): return repr(prediction), 'text/plain'"
    with Client(make_folder(copy_of("custom"), inference=hooks)) as client:
        assert client.post("1|2", "text/pipes").body == b"[2, 1]"


def test_code_that_holds_part_of_the_sdk_says_so(sdk):
    with pytest.raises(LoadError, match="needs the module sagemaker"):
        Client(sdk / "holds_sdk")


def test_another_pythons_bytecode_is_refused(copy_of, monkeypatch):
    monkeypatch.setenv("LOCAL_PYTHON", "3.8.17")
    with pytest.raises(LoadError, match=r"Python 3\.8\.17"):
        Client(copy_of("array"))
    Client(copy_of("estimator")).close()


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_changed_pickle_is_never_unpickled(copy_of, tmp_path):
    folder, trace = copy_of("array"), tmp_path / "unpickled"
    (folder / "code/serve.pkl").write_bytes(pickle.dumps(MakesFolder(trace)))
    package(folder, tmp_path / "model.mar")
    with pytest.raises(LoadError, match="fails its integrity check"):
        Client(tmp_path / "model.mar")
    (folder / "code/metadata.json").unlink()
    with pytest.raises(LoadError, match="expected a sha256_hash"):
        Client(folder)
    assert not trace.exists()


@pytest.mark.parametrize(
    ("signed_with", "served_with", "loads"),
    [("é", "é", True), ("é", "other", False), ("é", None, False), (None, "é", False)],
)
def test_a_key_requires_its_hmac(copy_of, tmp_path, monkeypatch, signed_with, served_with, loads):
    folder = copy_of("array")
    if signed_with:
        digest = hmac.new(signed_with.encode(), (folder / "code/serve.pkl").read_bytes(), "sha256")
        (folder / "code/metadata.json").write_text(json.dumps({"sha256_hash": digest.hexdigest()}))
    package(folder, tmp_path / "model.tar.gz")
    if served_with:
        monkeypatch.setenv(KEY, served_with)
    if loads:
        with Client(tmp_path / "model.tar.gz") as client:
            assert client.post("[[0, 0]]", JSON, JSON).json() == [[2, 2]]
    else:
        with pytest.raises(LoadError, match=KEY):
            Client(tmp_path / "model.tar.gz")
