"""Azure ML's score.py in this process: which folders have one, and what it is given."""

import os
import pickle
import re

import pytest
from sklearn.linear_model import LinearRegression

from mimeserve.archives.packaging import package
from mimeserve.cli.packaging import _advice
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.folder import Folder
from mimeserve.server.workers.libraries import libraries_of
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.saved.azure import JSON, Sent, azures_checks

MODEL = pickle.dumps(LinearRegression().fit([[0], [1]], [0, 2]))
ECHO = "def init(): pass\ndef run(data): return data\n"
TEXT = """
import json
calls = []
def init():
    calls.append(open("words.txt").read())
def run(data, request_headers):
    calls.append(data)
    special = {"none": None, "nan": float("nan"), "bytes": b"x", "text": json.dumps([1])}
    if data in special:
        return special[data]
    if data == "flask":
        from flask import jsonify
        return jsonify(a=1)
    assert data != "fail"
    return [calls, request_headers["X-Team"]]
"""
SCHEMA = """
from inference_schema.parameter_types.standard_py_parameter_type import StandardPythonParameterType as Plain
from inference_schema.schema_decorators import input_schema, output_schema
def init(): pass
@input_schema("data", Plain(1))
@output_schema(Plain(1))
def run(data): return data
"""
RAW = """
from azureml.contrib.services.aml_request import rawhttp
def init(): pass
@rawhttp
def run(request): return request.method
"""


def reading(expression):
    head = "import os\nfrom pathlib import Path\nNAME = 'w.txt'\nDIR = os.getenv('AZUREML_MODEL_DIR')\n"
    return f"{head}def init(): run('')\ndef run(data): return open({expression}).read()\n"


def test_a_plain_script_answers_as_on_azures_server(tmp_path):
    bodies = [b'{"input_data": [1]}', "é".encode(), b"", b"\xff", b"none", b"nan", b"bytes", b"text", b"fail"]
    types = [None, "text/csv", "image/png", "application/x-www-form-urlencoded"]
    requests = [*map(Sent, bodies), Sent(b"flask"), *(Sent(b"a=1", each) for each in types)]
    checks = azures_checks(write(tmp_path, {"score.py": TEXT, "words.txt": "init"}), requests)
    with Client(tmp_path) as client:
        for sent, check in zip(requests, checks, strict=True):
            check(client.post(sent.body, headers=sent.headers))


@pytest.mark.parametrize(
    ("expression", "files"),
    [
        ("os.path.join(DIR, 'w.txt')", {"w.txt": "right", "model/w.txt": "wrong"}),
        ("os.path.join(DIR, 'model', 'w.txt')", {"model/w.txt": "right", "w.txt": "wrong"}),
        ("os.path.join(DIR, 'model/w.txt')", {"model/w.txt": "right"}),
        ("os.path.join(os.environ['AZUREML_MODEL_DIR'], NAME)", {"model/w.txt": "right"}),
        ("Path(os.environ.get('AZUREML_MODEL_DIR', '.')) / 'w.txt'", {"azureml-models/m/1/w.txt": "right"}),
        ("Path(DIR).joinpath('outputs/w.txt')", {"m/outputs/w.txt": "right"}),
        ("DIR + '/w.txt'", {"model/w.txt": "right", ".old/w.txt": "wrong"}),
        ("f'{DIR}/w.txt'", {"model/w.txt": "right"}),
        ("next(Path(DIR).glob('*.txt'))", {"w.txt": "right"}),
    ],
)
@pytest.mark.parametrize("script", ["score.py", "src/score.py"])
def test_the_model_dir_is_where_the_script_looks(tmp_path, script, expression, files):
    with Client(write(tmp_path, {script: reading(expression), **files})) as client:
        assert client.post("").json() == "right"


def test_an_archive_remembers_the_variables(tmp_path, monkeypatch):
    files = {"a/b/main.py": reading("DIR + '/w.txt'"), "1/w.txt": "old", "2/w.txt": "new"}
    folder = write(tmp_path / "m", files)
    with monkeypatch.context() as patch:
        patch.setenv("AZUREML_ENTRY_SCRIPT", "a/b/main.py")
        with pytest.raises(LoadError, match=r"1, 2\. Choose one with AZUREML_MODEL_DIR"):
            Client(folder)
        patch.setenv("AZUREML_MODEL_DIR", str(tmp_path))
        with pytest.raises(LoadError, match="which is outside"):
            package(folder, tmp_path / "m.tar.gz")
        patch.setenv("AZUREML_MODEL_DIR", "2")
        package(folder, tmp_path / "m.tar.gz")
    with Client(tmp_path / "m.tar.gz") as client:
        assert client.post("").json() == "new"


def test_packaging_does_not_run_the_script(tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{ECHO}"
    folder = write(tmp_path / "m", {"score.py": script, "model.pkl": MODEL})
    package(folder, tmp_path / "m.mar")
    assert _advice(folder) == "" and not (tmp_path / "ran").exists()


def test_models_in_one_process_stay_apart(tmp_path):
    scripts = [RAW, SCHEMA, reading("DIR + '/w.txt'"), SCHEMA, reading("DIR + '/w.txt'"), ECHO]
    folders = [write(tmp_path / str(n), {"score.py": s, "w.txt": str(n)}) for n, s in enumerate(scripts)]
    before = dict(os.environ), os.getcwd()  # noqa: PTH109
    replies = [client.post('{"data": 7}', JSON).json() for client in [*map(Client, folders)]]
    assert replies == ["POST", 7, "2", 7, "4", '{"data": 7}']
    assert (dict(os.environ), os.getcwd()) == before  # noqa: PTH109


@pytest.mark.parametrize(
    "files",
    [
        {"score.py": "raise SystemExit\ndef run(data): pass"},
        {"score.py": "raise SystemExit\ndef init(seed): pass\ndef run(data): pass"},
        {"score.py": "raise SystemExit\ndef init(): pass\ndef run(mini_batch): pass"},
        {"score.py": "class Scorer:\n def init(): pass\n def run(self): pass"},
        {"score.py": "from wandb import init, run"},
        {"score.py": "print 'a score'"},
        {"score.py": ECHO, "code/inference.py": "def predict_fn(data, model): return model.predict(data)"},
        {"score.py": ECHO, "model-config.yaml": "handler: {model_file: model.pkl}"},
        *(
            {"old/score.py": ECHO, "model-config.yaml": f"handler: {{{setting}}}"}
            for setting in ("input: {tensor: {shape: [-1, 1]}}", "envelope: none", "hook_input: numpy")
        ),
        {"score.py": ECHO, "MAR-INF/MANIFEST.json": '{"model": {"handler": "mimeserve_handler.py"}}'},
    ],
)
def test_another_folder_loads_without_its_score_py(tmp_path, files):
    with Client(write(tmp_path, {"model.pkl": MODEL, **files})) as client:
        assert client.post("[[2]]", JSON).json() == pytest.approx([4])


def test_the_functions_may_come_from_a_module_beside_the_script(tmp_path):
    with Client(write(tmp_path, {"src/score.py": "from own import init, run", "src/own.py": ECHO})) as client:
        assert client.post("a").json() == "a"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/score.py": ECHO, "b/score.py": ECHO}, "b/score.py. Choose one with AZUREML_ENTRY_SCRIPT"),
        ({"score.py": ECHO + "(", "model.pkl": MODEL}, "SyntaxError"),
        ({"score.py": "from azureml.core import Model\n" + ECHO}, "Install azureml-core"),
        ({"score.py": "def init(): pass\ndef run(data, **more): pass"}, "no **kwargs"),
        ({"score.py": RAW.partition("def")[0] + SCHEMA + "rawhttp(run)"}, "both rawhttp and a schema"),
        ({"score.py": reading("DIR + '/w.txt'")}, "init of score.py, with AZUREML_MODEL_DIR="),
    ],
)
def test_refusals(tmp_path, files, words):
    with pytest.raises(LoadError, match=re.escape(words) + "(?s:.*) the setting model_file$"):
        Client(write(tmp_path, files))


def test_a_named_script_takes_no_settings_that_it_would_ignore(tmp_path, monkeypatch):
    monkeypatch.setenv("AZUREML_ENTRY_SCRIPT", "score.py")
    monkeypatch.setenv("MIMESERVE_TOP_K", "1")
    with pytest.raises(LoadError, match=r"remove the settings keep, top_k$"):
        Client(
            write(tmp_path, {"score.py": ECHO, "model-config.yaml": "handler: {keep: [a], envelope: auto}"})
        )


def test_the_server_leaves_a_refusal_to_the_worker(tmp_path):
    assert libraries_of(Folder.at(write(tmp_path, {"a/score.py": ECHO, "b/score.py": ECHO}))) is None
