"""Text models in ONNX, against transformers and sentence-transformers on the same weights."""

import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
import yaml
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import JSON
from tests.support.saved.onnx_text import INPUTS, export
from tests.support.sentence_models import SIZE, TEXTS, cross_encoder, edit, network

SHORT = ["the cat", "The dog sat on the mat", "dog"]
IDS = {"input_ids": [[2, 7, 8, 3]], "attention_mask": [[1, 1, 1, 1]], "token_type_ids": [[0, 0, 1, 1]]}


def client(folder, **settings):
    (folder / "model-config.yaml").write_text(yaml.safe_dump({"handler": settings}))
    return Client(folder)


def ask(model, body):
    reply = model.post(json.dumps(body), JSON)
    assert reply.status == 200, reply.body
    return reply.json()


def close_to(found):
    if isinstance(found, dict):
        return {key: close_to(each) for key, each in found.items()}
    if isinstance(found, list):
        return list(map(close_to, found))
    return pytest.approx(float(found), abs=1e-4) if isinstance(found, float | np.floating) else found


def vectors(source, *after):
    return SentenceTransformer(modules=[modules.Transformer(str(source)), *after], device="cpu").encode(TEXTS)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Each network with its weights, and beside it as a graph."""
    root = tmp_path_factory.mktemp("originals")
    for name, kind, output in [
        ("encoder", "BertModel", "last_hidden_state"),
        ("classifier", "BertForSequenceClassification", "logits"),
    ]:
        export(shutil.copytree(network(root / name, kind), root / f"{name}-onnx"), outputs=[output])
    return root


@pytest.fixture
def classifier(originals, tmp_path):
    return shutil.copytree(originals / "classifier-onnx", tmp_path / "classifier")


@pytest.fixture
def encoder(originals, tmp_path):
    return shutil.copytree(originals / "encoder-onnx", tmp_path / "encoder")


def nested(folder, name="model.onnx"):
    (folder / "onnx").mkdir(exist_ok=True)
    (folder / "model.onnx").rename(folder / "onnx" / name)
    return folder


def test_a_classifier_answers_as_the_pipeline(classifier, originals):
    reference = transformers.pipeline("text-classification", str(originals / "classifier"))
    (classifier / "sentencepiece.bpe.model").write_text("a tokenizer's file is no second model")
    shutil.copy(classifier / "model.onnx", classifier / "model_quantized.onnx")
    model, pair = client(classifier, merge_batches=True), {"text": "the cat", "text_pair": "a dog"}
    assert ask(model, {"inputs": SHORT, "parameters": {"top_k": 2}}) == close_to(reference(SHORT, top_k=2))
    assert ask(model, [pair]) == close_to(reference([pair]))
    assert model.post("the cat", "text/plain").json() == close_to(reference("the cat"))
    assert model.post("text\nthe cat\ndog\n", "text/csv").json() == close_to(reference(["the cat", "dog"]))

    assert b"expected at most 40 tokens" in model.post(json.dumps(TEXTS), JSON).body
    cut = reference(TEXTS, truncation=True, max_length=40)
    assert ask(model, {"inputs": TEXTS, "parameters": {"truncation": True}}) == close_to(cut)

    requests = [
        model.model.request(json.dumps(each).encode(), {"Content-Type": JSON}) for each in [IDS, *SHORT]
    ]
    merged = [json.loads(each.whole()) for each in model.model(requests)]
    assert merged == close_to([ask(model, IDS), *map(reference, SHORT)])


@pytest.mark.parametrize(
    ("kind", "inputs", "task", "text"),
    [
        ("BertForTokenClassification", INPUTS[:2], "token-classification", "The dog sat"),
        ("DistilBertForSequenceClassification", INPUTS[:2], "text-classification", SHORT),
        ("BertForMaskedLM", INPUTS, "fill-mask", "the [MASK] sat"),
    ],
)
def test_other_heads(tmp_path, kind, inputs, task, text):
    expected = transformers.pipeline(task, str(network(tmp_path, kind)))(text)
    assert ask(client(export(tmp_path, inputs=inputs)), text) == close_to(expected)


def test_the_length_is_the_architectures(tmp_path):
    """RoBERTa has fewer positions than its configuration says."""
    export(network(tmp_path, "RobertaForSequenceClassification"))
    assert b"expected at most 38 tokens" in client(tmp_path).post(json.dumps(TEXTS), JSON).body
    assert len(ask(client(tmp_path, truncation=True), TEXTS)) == len(TEXTS)


def test_a_graph_with_no_mask_gets_no_padding(tmp_path):
    expected = vectors(network(tmp_path), modules.Pooling(SIZE))
    export(tmp_path, inputs=INPUTS[:1], outputs=["output"])
    np.testing.assert_allclose(ask(client(tmp_path, pooling="mean"), TEXTS), expected, atol=1e-5)


def test_question_answering(tmp_path):
    question = {"question": "the cat", "context": "The dog sat on the mat"}
    expected = ask(client(network(tmp_path, "BertForQuestionAnswering")), question)
    export(tmp_path, outputs=["start_logits", "end_logits"])
    assert ask(client(tmp_path), question) == close_to(expected)


def test_a_cross_encoder(tmp_path):
    folder, pairs = cross_encoder(tmp_path / "model"), [["the cat", text] for text in SHORT]
    expected = CrossEncoder(str(folder), device="cpu").predict(pairs)
    without_types = export(shutil.copytree(folder, tmp_path / "other"), inputs=INPUTS[:2])
    np.testing.assert_allclose(ask(client(export(folder, "onnx/model.onnx")), pairs), expected, atol=1e-5)
    assert b"no input token_type_ids" in client(without_types).post(json.dumps(pairs), JSON).body


def test_token_ids_get_what_the_bare_graph_answers(classifier, tmp_path):
    (bare := tmp_path / "bare" / classifier.name).mkdir(parents=True)
    shutil.copy(classifier / "model.onnx", bare)
    np.savez(arrays := io.BytesIO(), **IDS)
    tensors = [{"name": name, "datatype": "INT64", "shape": [1, 4], "data": IDS[name][0]} for name in IDS]
    documents = [
        IDS,
        {"inputs": IDS},
        {"instances": [{name: rows[0] for name, rows in IDS.items()}]},
        {"id": "1", "inputs": tensors, "outputs": [{"name": "logits"}]},
    ]
    model, reference = client(classifier), client(bare)
    for request in [
        (arrays.getvalue(), "application/x-npz"),
        *((json.dumps(each), JSON) for each in documents),
    ]:
        reply = model.post(*request)
        assert (reply.status, reply.json()) == (200, reference.post(*request).json())
    lacking = json.dumps({"input_ids": [[2, 3]]})
    assert model.post(lacking, JSON).body == reference.post(lacking, JSON).body


def test_hooks_get_the_session_unless_a_task_is_set(classifier):
    (classifier / "inference.py").write_text(
        "def predict_fn(data, model):\n    return type(model).__name__\n"
    )
    assert ask(client(classifier), [1]) == onnxruntime.InferenceSession.__name__
    assert ask(client(classifier, task="text-classification"), [1]) == "TextClassificationPipeline"


@pytest.mark.parametrize(
    ("pooling", "after"),
    [
        ("mean+normalize", [modules.Pooling(SIZE), modules.Normalize()]),
        ("cls", [modules.Pooling(SIZE, "cls")]),
    ],
)
def test_the_setting_gives_the_pooling(encoder, originals, tmp_path, pooling, after):
    weights = shutil.copytree(originals / "encoder", tmp_path / "weights")
    for folder in (nested(encoder), weights):
        model = client(folder, pooling=pooling)
        np.testing.assert_allclose(ask(model, TEXTS), vectors(weights, *after), atol=1e-5)
        assert model.model.service.info.gives_embeddings


def test_a_graph_that_pools_by_itself(tmp_path):
    expected = vectors(network(tmp_path), modules.Pooling(SIZE, "cls"))[:, :5]
    outputs = ["token_embeddings", "sentence_embedding"]
    export(tmp_path, inputs=INPUTS[:2], outputs=outputs, finish=lambda found: (found[0], found[0][:, 0, :5]))
    np.testing.assert_allclose(ask(client(tmp_path), TEXTS), expected, atol=1e-5)


def test_pooling_is_never_guessed(encoder, caplog):
    model = client(encoder)
    assert "handler.pooling" in caplog.text
    assert np.shape(ask(model, IDS)) == (1, 4, SIZE)
    for body in ({"inputs": "the cat"}, SHORT):
        reply = model.post(json.dumps(body), JSON)
        assert reply.status == 422 and b"handler.pooling" in reply.body
    nested(encoder)
    for settings in ({}, {"task": "sentence-embeddings"}):
        with pytest.raises(LoadError, match=r"set handler\.pooling"):
            client(encoder, **settings)
    assert np.shape(ask(client(encoder, task="feature-extraction"), "the cat")) == (1, 4, SIZE)


def test_variants_and_weights(classifier, originals):
    expected = ask(client(classifier), SHORT)
    graphs = nested(classifier, "model_int8.onnx") / "onnx"
    shutil.copy(graphs / "model_int8.onnx", graphs / "model_fp16.onnx")
    with pytest.raises(LoadError, match=r"onnx/model_int8\.onnx: .*model_file"):
        client(classifier)
    assert ask(client(classifier, model_file="onnx/model_int8.onnx"), SHORT) == expected
    (graphs / "model.onnx").write_text("never read")
    shutil.copy(originals / "classifier/model.safetensors", classifier)
    assert ask(client(classifier), SHORT) == close_to(expected)


@pytest.mark.parametrize(
    ("architecture", "settings", "message"),
    [
        ("BertLMHeadModel", {}, "does not generate text with ONNX"),
        ("BertForMaskedLM", {}, "gives 'last_hidden_state', which does not suit fill-mask"),
        ("BertModel", {"pooling": "normalize"}, "expected a mode"),
        ("BertModel", {"pooling": "mean", "task": "fill-mask"}, "is for the task sentence-embeddings"),
    ],
)
def test_refusals(encoder, architecture, settings, message):
    edit(encoder / "config.json", lambda config: config | {"architectures": [architecture]})
    with pytest.raises(LoadError, match=message):
        client(nested(encoder), **settings)


def test_an_encoder_and_a_decoder_are_refused(encoder):
    shutil.copy(encoder / "model.onnx", encoder / "decoder_model.onnx")
    (encoder / "model.onnx").rename(encoder / "encoder_model.onnx")
    with pytest.raises(LoadError, match="does not generate text with ONNX"):
        client(encoder)


def test_a_graph_that_does_not_suit_is_refused(classifier, tmp_path):
    with pytest.raises(LoadError, match=r"shape \[2\], which does not suit token-classification"):
        client(classifier, task="token-classification")
    fixed = export(network(tmp_path / "fixed", "BertForSequenceClassification"), is_dynamic=False)
    with pytest.raises(LoadError, match="both axes dynamic"):
        client(fixed, task="text-classification")


def test_only_variants_are_passed_over(classifier):
    for name in ("model_O4.onnx", "model-int8.onnx", "model.quant.onnx"):
        (classifier / name).write_text("never read")
    assert len(ask(client(classifier), SHORT)) == len(SHORT)
    shutil.copy(classifier / "model.onnx", classifier / "finetuned.onnx")
    with pytest.raises(LoadError, match=r"finetuned\.onnx.*model_file"):
        client(classifier)


def test_nothing_above_the_folder_is_read(classifier):
    expected = ask(client(classifier), SHORT)
    inner = shutil.copytree(classifier, classifier.with_name("onnx")).rename(classifier / "onnx")
    assert ask(client(inner), SHORT) == expected


def test_an_export_is_found_in_a_subfolder(classifier, tmp_path, tmp_path_factory):
    expected = ask(Client(classifier), SHORT)
    assert ask(client(tmp_path), SHORT) == expected
    torch.save({"seed": 1}, nested(classifier) / "training_args.bin")
    assert ask(Client(classifier), SHORT) == expected
    package(tmp_path, archive := tmp_path_factory.mktemp("store") / "model.mar")
    assert ask(Client(archive), SHORT) == expected
    shutil.copytree(classifier, tmp_path / "other")
    with pytest.raises(LoadError, match="several models"):
        client(tmp_path)
    assert ask(client(tmp_path, model_file="classifier"), SHORT) == expected


@pytest.mark.parametrize("settings", [{"pooling": "mean"}, {"task": "feature-extraction"}])
def test_settings_for_text_need_a_tokenizer(encoder, tmp_path, settings):
    (bare := tmp_path / "bare").mkdir()
    shutil.copy(encoder / "model.onnx", bare)
    with pytest.raises(LoadError, match=f"{next(iter(settings))} would go unused.*tokenizer"):
        client(bare, **settings)
