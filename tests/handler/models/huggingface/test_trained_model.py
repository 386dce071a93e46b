"""A folder answers as the model that was trained does, or it refuses."""

import json
import shutil
import sys

import pytest
import torch
import transformers as hf
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.media_models import VIT, pillow_processor
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.sentence_models import SIZE, cross_encoder, edit, embedder, network

PAIR, LINES = ["the cat", "a dog"], "application/jsonlines"


def classifier(path, **options):
    return network(path, "BertForSequenceClassification", **options)


def of_pictures(path):
    hf.ViTForImageClassification(VIT).save_pretrained(path)
    pillow_processor("ViT")(size={"height": 32, "width": 32}).save_pretrained(path)
    return path


def in_mlflow(path):
    (path / "model").mkdir(parents=True)
    flavors = {"transformers": {}, "python_function": {"loader_module": "mlflow.transformers"}}
    (path / "MLmodel").write_text(json.dumps({"flavors": flavors}))
    return path / "model"


def add_adapter(path, layer="bert.encoder.layer.0"):
    """Returns what it adds to the weights of the query."""
    path.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["query"]}
    (path / "adapter_config.json").write_text(json.dumps(config))
    down, up = torch.randn(2, SIZE), torch.randn(SIZE, 2)
    name = f"base_model.model.{layer}.attention.self.query"
    save_file(
        {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}, path / "adapter_model.safetensors"
    )
    return up @ down


@pytest.mark.parametrize("make", [classifier, embedder, cross_encoder, of_pictures, in_mlflow])
def test_an_adapter_needs_peft(make, tmp_path, monkeypatch):
    add_adapter(make(tmp_path / "model"))
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(LoadError, match=r"needs the package peft.*merge_and_unload"):
        Client(tmp_path / "model")


@pytest.mark.parametrize(("base", "adapter"), [(".", "adapter"), ("base", "."), ("base", "adapter")])
def test_an_adapter_in_another_folder_is_not_ignored(base, adapter, tmp_path):
    classifier(tmp_path / base)
    add_adapter(tmp_path / adapter)
    with pytest.raises(LoadError, match="would be ignored"):
        Client(tmp_path)
    client = Client(make_folder(tmp_path, config={"handler": {"model_file": base}}))
    plain = hf.pipeline("text-classification", str(classifier(tmp_path / ".plain")))
    assert client.post('"the cat"', JSON).json() == plain("the cat")


@pytest.mark.parametrize("adapter", ["adapters/en/default", "final-checkpoint-lora", "checkpoint-5-best"])
def test_only_a_trainers_checkpoints_are_passed_over(adapter, tmp_path):
    add_adapter(classifier(tmp_path) / "runs/checkpoint-500/en")
    assert Client(tmp_path).post('"the cat"', JSON).status == 200
    add_adapter(tmp_path / adapter)
    with pytest.raises(LoadError, match=f"{adapter} would be ignored"):
        Client(tmp_path)


def test_with_peft_the_adapted_model_answers(tmp_path):
    pytest.importorskip("peft")
    merged = hf.pipeline("text-classification", str(classifier(tmp_path)))
    before = merged("the cat")[0]["score"]
    merged.model.bert.encoder.layer[0].attention.self.query.weight.data += add_adapter(tmp_path)
    (found,) = Client(tmp_path).post('"the cat"', JSON).json()
    assert found["score"] == pytest.approx(merged("the cat")[0]["score"], abs=1e-5) != before
    add_adapter(tmp_path, "bert.encoder.layer.7")
    with pytest.raises(LoadError, match="has no place for"):
        Client(tmp_path)


def test_sentence_modules_are_not_ignored_beside_a_processor_of_pictures(tmp_path):
    folder = embedder(tmp_path / "model")
    edit(folder / "modules.json", lambda it: [*it, it[2] | {"type": "own.Normalize"}])
    pillow_processor("ViT")().save_pretrained(folder)
    with pytest.raises(LoadError, match=r"own\.Normalize"):
        Client(folder)


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    return cross_encoder(tmp_path_factory.mktemp("ranker") / "model")


def test_a_flat_pair_gets_one_score(ranker, tmp_path):
    client, score = Client(ranker), pytest.approx(CrossEncoder(str(ranker)).predict(PAIR), abs=1e-5)
    for sent in (PAIR, {"inputs": PAIR}):
        assert client.post(json.dumps(sent), JSON).json() == score
    assert client.post(json.dumps({"instances": [PAIR]}), JSON).json() == {"predictions": [score]}
    assert client.post(",".join(PAIR), CSV, JSON).json() == [score]
    assert client.post(json.dumps({"inputs": PAIR}) + "\n", LINES, JSON).json() == [score]
    script = "def input_fn(body, kind): return body.decode().split('|')"
    hooked = Client(make_folder(shutil.copytree(ranker, tmp_path / "model"), inference=script))
    assert hooked.post("|".join(PAIR), "text/plain", JSON).json() == score


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        *[(json.dumps(each), JSON) for each in ("cat", ["a", "cat", "dog"], {"instances": PAIR})],
        ("a cat\ndog", CSV),
        ('"cat"\n"dog"', LINES),
    ],
)
def test_a_cross_encoder_scores_no_lone_text(ranker, body, kind):
    check_error(Client(ranker).post(body, kind), 422, "input.not_text", "two texts")


def test_a_flat_pair_is_refused_where_it_may_be_two_inputs(ranker, tmp_path):
    folder = classifier(tmp_path / "plain", num_labels=1)
    labels = hf.pipeline("text-classification", str(folder))(PAIR)
    script = "import json\ndef output_fn(labels, accept): return json.dumps(labels)"
    for each in (folder, make_folder(shutil.copytree(ranker, tmp_path / "hooked"), inference=script)):
        client = Client(each)
        check_error(client.post(json.dumps(PAIR), JSON), 422, "input.shape", "handler.task")
        assert client.post("\n".join(PAIR), CSV, JSON).json() == labels
        assert client.post("\n".join(map(json.dumps, PAIR)), LINES, JSON).json() == labels
    score = pytest.approx(CrossEncoder(str(folder)).predict(PAIR), abs=1e-5)
    for task, expected in [("text-classification", labels), ("text-ranking", score)]:
        client = Client(make_folder(folder, config={"handler": {"task": task}}))
        assert client.post(json.dumps(PAIR), JSON).json() == expected


def test_a_predict_fn_that_calls_the_pipeline_gets_the_librarys_answer(ranker, tmp_path):
    script = "def predict_fn(data, model): return model(data['inputs'])"
    client = Client(make_folder(shutil.copytree(ranker, tmp_path / "model"), inference=script))
    for sent in (PAIR, {"text": PAIR[0], "text_pair": PAIR[1]}):
        expected = hf.pipeline("text-classification", str(ranker))(sent)
        assert client.post(json.dumps({"inputs": sent}), JSON).json() == expected
