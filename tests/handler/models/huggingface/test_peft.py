"""A PEFT adapter answers as the model that it was saved from, or it refuses."""

import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.loaders import lora
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.media_models import VIT, pillow_processor
from tests.support.models import JSON, check_error, make_folder
from tests.support.saved.adapters import TEXTS, adapter, approximately
from tests.support.sentence_models import edit, embedder, network

CLASSIFIER, CLASSIFY = "BertForSequenceClassification", "text-classification"
MODEL_FN = "def model_fn(path): return len"


def answers(model, tokenizer, task=CLASSIFY, texts=TEXTS, **params):
    found = hf.pipeline(task, model, tokenizer=hf.AutoTokenizer.from_pretrained(tokenizer))(texts, **params)
    return approximately(json.loads(json.dumps(found, default=float)))


def ask(folder, texts=TEXTS, **params):
    with Client(folder) as client:
        return client.post(json.dumps({"inputs": texts, "parameters": params}), JSON).json()


def name_base(folder, name):
    edit(folder / "adapter_config.json", lambda it: it | {"base_model_name_or_path": name})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with `base` and `adapter`, and the answers of the model with its new head."""
    root = tmp_path_factory.mktemp("trained")
    model = adapter(root / "adapter", network(root / "base", CLASSIFIER), num_labels=3)
    return root, answers(model, root / "base")


def lay_out(trained, folder, base, own, name):
    shutil.copytree(trained[0] / "base", folder / base, dirs_exist_ok=True)
    shutil.copytree(trained[0] / "adapter", folder / own, dirs_exist_ok=True)
    name_base(folder / own, name)
    return folder


@pytest.mark.parametrize(
    ("base", "own", "name"),
    [
        (".", ".", "org/gone"),
        ("base", "adapter", "/gone"),
        ("base", ".", None),
        ("bert", "lora", "org/bert"),
        ("weights", "lora", "./weights"),
        (".", "lora", "{root}"),
        ("../elsewhere", ".", "../elsewhere"),
        ("../elsewhere", "checkpoint-5", "{root}/../elsewhere"),
    ],
)
def test_the_base_is_found_and_packed(trained, base, own, name, tmp_path):
    (folder := tmp_path / "source" / "model").mkdir(parents=True)
    lay_out(trained, folder, base, own, name and name.format(root=folder))
    assert ask(folder) == trained[1]
    package(folder, tmp_path / "model.mar")
    shutil.rmtree(folder.parent)
    assert ask(tmp_path / "model.mar") == trained[1]
    with zipfile.ZipFile(tmp_path / "model.mar") as archive:
        assert sum(name.split("/")[-1] == "model.safetensors" for name in archive.namelist()) == 1


def test_a_hubs_name_is_looked_up_in_the_local_cache(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    folder = lay_out(trained, tmp_path, "models--org--bert/snapshots/abc", "model", "org/bert") / "model"
    for attempt in (Client, lambda it: package(it, tmp_path / "model.mar")):
        with pytest.raises(LoadError, match=r"found no base model.*org/bert"):
            attempt(folder)
    (tmp_path / "models--org--bert/refs").mkdir()
    (tmp_path / "models--org--bert/refs/main").write_text("abc")
    assert ask(folder) == trained[1]


@pytest.mark.parametrize("script", [MODEL_FN, "from steps import *"])
def test_a_script_that_loads_the_model_is_packed_as_it_is(trained, script, tmp_path):
    folder = lay_out(trained, tmp_path, "unused", "model", "org/gone") / "model"
    package(write(folder, {"inference.py": script, "steps.py": MODEL_FN}), tmp_path / "model.mar")
    with zipfile.ZipFile(tmp_path / "model.mar") as archive:
        assert archive.read("adapter_config.json") == (folder / "adapter_config.json").read_bytes()


@pytest.mark.parametrize(
    "script", ["from json import *", "from mimeserve.sagemaker import model_fn", "def initialize(): pass"]
)
def test_the_base_is_packed_beside_other_code_and_without_other_files(trained, script, tmp_path):
    folder = lay_out(trained, tmp_path, "bert", "model", "../bert") / "model"
    base = write(tmp_path / "bert", {"chat_template.jinja": "", "1_Pooling/config.json": "{}"})
    needed = {file.relative_to(base).as_posix() for file in base.rglob("*") if file.is_file()}
    write(base, dict.fromkeys(["customers.csv", "hf_token.txt", "db_config.json", "1_Pooling/a.csv"], ""))
    package(write(folder, {"code/inference.py": script}), tmp_path / "model.mar")
    with zipfile.ZipFile(tmp_path / "model.mar") as archive:
        packed = {name for name in archive.namelist() if name.startswith("base_model/")}
    assert packed == {f"base_model/{name}" for name in needed}


def test_a_multi_model_endpoint_reads_no_other_models_files(trained, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL", "true")
    with pytest.raises(LoadError, match="lies outside"):
        Client(trained[0] / "adapter")


@pytest.mark.parametrize("other", ["merged", "."])
def test_a_model_that_may_be_merged_is_not_taken_for_the_base(trained, other, tmp_path):
    lay_out(trained, tmp_path, other, "adapter", str(trained[0] / "base"))
    with pytest.raises(LoadError, match="model_file"):
        Client(tmp_path)
    assert ask(make_folder(tmp_path, config={"handler": {"model_file": "adapter"}})) == trained[1]
    plain = answers(str(trained[0] / "base"), trained[0] / "base")
    assert ask(make_folder(tmp_path, config={"handler": {"model_file": other}})) == plain


@pytest.mark.parametrize("other", ["adapters/en/default", "final-checkpoint-lora", "checkpoint-5-best"])
def test_only_a_trainers_checkpoints_are_passed_over(trained, other, tmp_path):
    assert len(ask(lay_out(trained, tmp_path, ".", "runs/checkpoint-500/en", None))) == len(TEXTS)
    with pytest.raises(LoadError, match=f"{other} would be ignored"):
        Client(lay_out(trained, tmp_path, ".", other, None))


def test_the_folders_own_name_does_not_make_it_the_base(trained, tmp_path):
    with pytest.raises(LoadError, match="model_file"):
        Client(lay_out(trained, tmp_path / "base", ".", "adapter", str(trained[0] / "base")))


def test_a_checkpoint_gives_way_to_any_model_but_its_base(trained, tmp_path):
    base = trained[0] / "base"
    assert ask(lay_out(trained, tmp_path, "merged", "checkpoint-500", str(base))) == answers(str(base), base)
    (tmp_path / "merged").rename(tmp_path / "base")
    with pytest.raises(LoadError, match="several models"):
        Client(tmp_path)
    shutil.rmtree(tmp_path / "base")
    shutil.copytree(trained[0] / "adapter", tmp_path / "final")
    assert ask(tmp_path) == trained[1]


def test_an_adapter_with_no_head_keeps_that_of_the_weights_beside_it(tmp_path):
    config = peft.LoraConfig(task_type="FEATURE_EXTRACTION")
    model = adapter(tmp_path, network(tmp_path, CLASSIFIER), config=config)
    assert ask(tmp_path) == answers(model.merge_and_unload(), tmp_path)


@pytest.mark.parametrize("in_mlflow", [False, True])
def test_an_adapter_needs_peft(trained, in_mlflow, tmp_path, monkeypatch):
    lay_out(trained, tmp_path, "base", "adapter", None)
    if in_mlflow:
        flavors = {"transformers": {}, "python_function": {"loader_module": "mlflow.transformers"}}
        (tmp_path / "MLmodel").write_text(json.dumps({"flavors": flavors}))
    monkeypatch.setattr(lora, "is_installed", lambda name: name != "peft")
    with pytest.raises(LoadError, match=r"mimeserve\[peft\].*merge_and_unload"):
        Client(tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda name: name.replace("layer.0", "layer.7"), "has no place for"),
        (lambda name: "query" not in name and name, "lacks weights for layers"),
        (lambda name: "classifier.bias" not in name and name, "neither the adapter.*classifier.bias"),
    ],
)
def test_weights_that_are_left_over_or_missing_are_refused(trained, change, words, tmp_path):
    file = lay_out(trained, tmp_path, "base", ".", None) / "adapter_model.safetensors"
    save_file({change(name): each.clone() for name, each in load_file(file).items() if change(name)}, file)
    with pytest.raises(LoadError, match=words):
        Client(tmp_path)


def test_a_pooler_that_was_never_saved_is_refused(tmp_path):
    adapter(tmp_path, network(tmp_path / "base", "BertForMaskedLM"))
    with pytest.raises(LoadError, match=r"neither the adapter.*pooler"):
        Client(tmp_path)


def test_a_new_head_replaces_the_pooling_and_has_the_labels_saved_with_it(tmp_path):
    base = embedder(tmp_path / "base")
    model = adapter(tmp_path / "model", base, id2label=dict(enumerate("xyz")))
    model.config.save_pretrained(tmp_path / "model")
    assert ask(tmp_path / "model") == answers(model, base)


def test_the_task_type_gives_the_task(tmp_path):
    base, config = network(tmp_path / "base"), peft.LoraConfig(task_type="TOKEN_CLS")
    model = adapter(tmp_path, base, "AutoModelForTokenClassification", config, num_labels=5)
    assert ask(tmp_path) == answers(model, base, "token-classification")


def test_added_tokens(tmp_path):
    base = network(tmp_path / "base", "LlamaForCausalLM")
    tokenizer = hf.AutoTokenizer.from_pretrained(base, model_input_names=["input_ids", "attention_mask"])
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained(own := tmp_path / "adapter")
    model = adapter(own, base, "AutoModelForCausalLM", peft.LoraConfig(task_type="CAUSAL_LM"), tokens=24)
    params = {"texts": "the zebra", "max_new_tokens": 6, "do_sample": False}
    assert ask(tmp_path, **params) == answers(model, own, "text-generation", **params)


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4),
        peft.IA3Config(task_type="SEQ_CLS"),
        peft.LoraConfig(task_type="SEQ_CLS", use_dora=True),
        peft.LoraConfig(modules_to_save=["classifier"]),
    ],
)
def test_other_kinds_of_adapter(config, tmp_path):
    model = adapter(tmp_path, network(tmp_path / "base"), config=config)
    client = Client(tmp_path)
    assert client.post(json.dumps(TEXTS), JSON).json() == answers(model, tmp_path / "base")
    most = 38 - getattr(config, "num_virtual_tokens", 0)
    assert client.post(json.dumps("a " * most), JSON).status == 200
    check_error(client.post(json.dumps("a " * (most + 1)), JSON), 422, "input.too_long", "tokens")


def test_an_adapter_that_sentence_transformers_saved(tmp_path):
    model = SentenceTransformer(str(embedder(tmp_path / "base")))
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False))
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert ask(tmp_path / "model") == approximately(model.encode(TEXTS).tolist())


def test_a_classifier_of_pictures(tmp_path):
    from PIL import Image

    hf.ViTModel(VIT).save_pretrained(base := tmp_path / "base")
    (processor := pillow_processor("ViT")(size={"height": 32, "width": 32})).save_pretrained(base)
    config = peft.LoraConfig(target_modules="all-linear", modules_to_save=["classifier"])
    model = adapter(tmp_path / "adapter", base, "AutoModelForImageClassification", config, num_labels=4)
    (picture := Image.new("RGB", (40, 30), "teal")).save(file := tmp_path / ".sent.png")
    with torch.no_grad():
        scores = model(**processor(picture, return_tensors="pt")).logits.softmax(1)[0]
    found = Client(tmp_path).post(file.read_bytes(), "image/png", JSON).json()
    assert [each["score"] for each in found] == approximately(np.sort(scores)[::-1].tolist())


def test_a_trainers_pickled_files_and_a_predict_fn(trained, tmp_path):
    file = lay_out(trained, tmp_path, "base", ".", None) / "adapter_model.safetensors"
    torch.save(load_file(file), file.with_suffix(".bin"))
    torch.save(hf.TrainingArguments(str(tmp_path / ".out"), use_cpu=True), tmp_path / "training_args.bin")
    file.unlink()
    assert ask(tmp_path) == trained[1]
    script = "def predict_fn(data, model): return model(data['inputs'])"
    assert ask(make_folder(tmp_path, inference=script)) == trained[1]


@pytest.mark.parametrize("config", [peft.LoraConfig(), peft.PrefixTuningConfig(num_virtual_tokens=3)])
@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "T5ForConditionalGeneration"])
def test_generation(architecture, config, tmp_path):
    is_t5 = architecture.startswith("T5")
    sizes = {"decoder_start_token_id": 0, "d_kv": 8, "d_ff": 16, "num_decoder_layers": 1} if is_t5 else {}
    base = network(tmp_path / "base", architecture, **sizes)
    tokenizer = hf.AutoTokenizer.from_pretrained(base, model_input_names=["input_ids", "attention_mask"])
    tokenizer.save_pretrained(tmp_path)
    config = replace(config, task_type="SEQ_2_SEQ_LM" if is_t5 else "CAUSAL_LM")
    model = adapter(tmp_path, base, architecture, config)
    params = {"max_new_tokens": 6, "do_sample": False, "num_beams": 1}
    expected = model.generate(**tokenizer("the cat", return_tensors="pt"), **params)[0].tolist()
    if is_t5:
        text = tokenizer.decode(expected, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert ask(tmp_path, "the cat", **params) == [{"generated_text": text}]
    else:
        assert ask(tmp_path, "the cat", return_tensors=True, **params) == [{"generated_token_ids": expected}]
