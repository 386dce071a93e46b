import json
from pathlib import Path

import pytest
import transformers

from mimeserve import RequestError
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.loaders.adapters import adapt
from mimeserve.handler.models.base import Input
from mimeserve.serializers.values import value_of
from mimeserve.testing import Client
from tests.support.artifacts import sst2_folder
from tests.support.models import CSV, JSON, make_folder

TEXTS = ["A lovely film", "Dull and far too long"]
PAIR = {"text": TEXTS[0], "text_pair": TEXTS[1]}


@pytest.fixture(scope="module")
def client():
    with Client(sst2_folder()) as client:
        yield client


@pytest.fixture(scope="module")
def direct():
    return transformers.pipeline("text-classification", sst2_folder())


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (TEXTS[0], TEXTS[0]),
        (TEXTS, TEXTS),
        ({"text": TEXTS}, TEXTS),
        ([{"review": text} for text in TEXTS], TEXTS),
        ([PAIR], [PAIR]),
    ],
)
def test_json(client, direct, sent, meant):
    assert client.post(json.dumps(sent), JSON).json() == direct(meant)


def test_plain_text(client, direct):
    assert client.post("Dull, and far too long", "text/plain").json() == direct("Dull, and far too long")


def test_one_column(client, direct):
    assert client.post("\n".join(TEXTS), CSV).json() == direct(TEXTS)


@pytest.mark.parametrize(
    "sent",
    [3, [], {}, [[1, 2]], ["a", None], [["a", "b"]], {"a": "b", "c": "d"}, "long " * 600],
    ids=range(8),
)
def test_wrong_input(client, sent):
    assert client.post(json.dumps(sent), JSON).status == 422


def test_parameters(direct):
    model = adapt(direct, None)
    assert model.predict(Input(value_of(TEXTS), "untyped", {"top_k": 2})) == direct(TEXTS, top_k=2)
    for name in ("top_k", "topk", "function_to_apply", "trust_remote_code", "num_workers"):
        with pytest.raises(RequestError, match=name) as caught:
            model.predict(Input(value_of(TEXTS), "untyped", {name: "many"}))
        assert caught.value.status == 422


@pytest.mark.parametrize(
    ("task", "left_out", "message"),
    [
        ("fill-mask", "", "lacks weights for fill-mask"),
        ("image-classification", "", "expected one of text-classification"),
        ("", "vocab.txt", "has no tokenizer"),
    ],
)
def test_refusal(tmp_path, task, left_out, message):
    make_folder(tmp_path, config={"handler": {"task": task}})
    for file in Path(sst2_folder()).iterdir():
        if file.name != left_out:
            (tmp_path / file.name).symlink_to(file)
    with pytest.raises(LoadError, match=message):
        Client(tmp_path)


def test_hf_task_names_the_task_unless_the_setting_does(monkeypatch):
    monkeypatch.setenv("HF_TASK", "image-classification")
    with pytest.raises(LoadError, match="found image-classification"):
        Client(sst2_folder())
    monkeypatch.setenv("MIMESERVE_TASK", "object-detection")
    with pytest.raises(LoadError, match="found object-detection"):
        Client(sst2_folder())


def test_code_in_the_folder_never_runs(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    config = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    program = f"open({str(tmp_path / 'ran')!r}, 'w')"
    make_folder(tmp_path, config_json=json.dumps(config), own_py=program, vocab_txt="", model_safetensors="")
    with pytest.raises(LoadError, match="trust_remote_code=True"):
        Client(tmp_path)
    assert not (tmp_path / "ran").exists()
