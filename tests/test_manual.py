"""The manual's lists are true, its links lead somewhere, and its examples run."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest

from mimeserve import registry
from mimeserve.archives.packaging import package
from mimeserve.handler.config.settings import Settings
from mimeserve.serializers.limits import Limits
from mimeserve.testing import Client
from tests.support.folders import ROOT
from tests.support.manual import example, page, shortened
from tests.support.models import CSV, JSON, linear, make_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_cells(name):
    return [
        word
        for cell in re.findall(r"^\| (.*?) \|", page(name), re.MULTILINE)
        for word in re.findall("`(.*?)`", cell)
    ]


def test_every_setting_is_listed_once_with_its_default():
    rows = re.findall(r"^\| `([a-z_0-9]+)` \| ?(.*?) ?\|", page("docs/settings.md"), re.MULTILINE)
    defaults = {each.name: getattr(Settings(), each.name) for each in fields(Settings)}
    assert sorted(rows) == sorted(
        (name, "" if value in (None, ()) else str(value).lower()) for name, value in defaults.items()
    )


def error_codes_in_the_source():
    source = "".join(
        path.read_text("utf-8")
        for part in ("handler", "serializers", "mimeserve/server")
        for path in (ROOT / part).rglob("*.py")
    )
    dotted = set(re.findall(r'(?<![\w{])"([a-z]+\.[a-z_]+(?:64)?)"', source))
    # Other dotted words are files, or the names of modules and of ASGI's messages.
    modules = "azureml|joblib|lightning|mlflow|numpy|pickle|pyarrow|sklearn|torch|transformers"
    modules += "|cpu|grpc|http|object|os"
    suffixes = "py|pkl|js|json|pt|pth|npy|onnx|safetensors|bin|pem|proto|txt|ckpt"
    others = re.compile(rf".*\.({suffixes})|({modules})\..*")
    built = {f"limit.{name}" for name in (*Limits._fields, "reply_bytes")} | {
        "arrow.bad_column",
        "parquet.bad_column",
    }
    return {word for word in dotted if not others.fullmatch(word)} | built


def test_every_error_code_is_listed_once():
    assert sorted(first_cells("docs/errors.md")) == sorted(error_codes_in_the_source())


def test_every_format_is_listed():
    names = {
        name for each in registry.decoders + registry.encoders for name in (each.media_type, *each.aliases)
    }
    table = page("docs/formats.md").partition("\n## ")[0]
    assert set(re.findall(r"`([\w-]+/[\w.+-]+)`", table)) == names


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links(path):
    assert path.name == "README.md" or any(
        path.name in other.read_text("utf-8") for other in PAGES if other != path
    )
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_architectures_paths_exist():
    paths = re.findall(r"`((?:handler|serializers|tests)/[\w/.]*)`", page("docs/architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("name", "holding"), [("docs/hooks.md", "Client("), ("docs/architecture.md", "LocalModel(")]
)
def test_examples_that_check_themselves(iris, monkeypatch, name, holding):
    monkeypatch.chdir(iris.parent)
    assert "assert" in example(name, holding)
    exec(example(name, holding), {})


@pytest.mark.parametrize("name", ["README.md", "docs/errors.md"])
def test_the_error(iris, name):
    assert Client(iris).post("1,2,3,4\n5,x,7,8", CSV).json() == json.loads(example(name, '"code"'))


def test_the_handler(tmp_path):
    folder = make_folder(tmp_path, linear(), handler_py=example("docs/hooks.md", "Classifier"))
    assert Client(folder).post("[0,-1,0]", JSON).json() == {"best": 1}


def test_the_format(tmp_path):
    client = Client(make_folder(tmp_path, linear(), example("docs/hooks.md", "Words")))
    assert client.post("1 2 3", "text/x-words", "text/x-words").body == b"321.0 6.0"


@pytest.mark.parametrize(
    ("name", "body", "reply"),
    [
        ("docs/settings.md", "1,2,3,4", [[1, 2, 3, 4]]),
        ("docs/signatures.md", "city,age\nOslo,7", [{"age": 7, "city": "Oslo", "income": 0}]),
    ],
)
def test_the_settings(tmp_path, name, body, reply):
    files = {"model-config_yaml": example(name, "handler:")}
    folder = make_folder(tmp_path, inference="def model_fn(_): return lambda data: data", **files)
    assert Client(folder).post(body, CSV).json() == reply


def test_the_streaming_example(tmp_path):
    client = Client(make_folder(tmp_path, None, example("docs/streaming.md", "yield")))
    reply = client.post('"Hello there"', JSON, "text/event-stream")
    assert reply.body == b'data: {"token":"Hello"}\n\ndata: {"token":"there"}\n\n'


def test_the_churn_model(tmp_path, monkeypatch):
    def run(command):
        subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, timeout=120)

    name = "docs/tables.md"
    monkeypatch.chdir(tmp_path)
    exec(example(name, "pickle.dumps"), {})
    (tmp_path / "good.csv").write_text((tmp_path / "customers.csv").read_text().partition("009")[0])
    run(example("docs/batch.md", "--keep").replace("customers.csv", "good.csv"))
    by_flags = (tmp_path / "scores.csv").read_text()

    (tmp_path / "churn/model-config.yaml").write_text(example(name, "handler:"))
    run(example(name, "mimeserve batch"))
    assert (tmp_path / "scores.csv").read_text() == by_flags
    assert shortened(by_flags) == example(name, "customer_id,label")
    assert json.loads((tmp_path / "rejects.jsonl").read_text()) == json.loads(example(name, '"row"'))

    package(tmp_path / "churn", tmp_path / "model.tar.gz")
    body = shlex.split(example(name, "curl"))[-1]
    with Client("model.tar.gz") as client:
        (answer,) = client.post(body, JSON).json()
    assert json.loads(shortened(json.dumps([answer]))) == json.loads(example(name, '"label"'))
    assert answer["probability_yes"] == pytest.approx(float(by_flags.split()[1].split(",")[-1]), rel=1e-12)
    monkeypatch.setenv("SAGEMAKER_BATCH", "true")
    with Client("model.tar.gz") as client:
        lines = client.post(f"{body[1:-1]}\n" * 2, "application/jsonlines", "application/jsonlines").body
    assert list(map(json.loads, lines.splitlines())) == [pytest.approx(answer)] * 2
