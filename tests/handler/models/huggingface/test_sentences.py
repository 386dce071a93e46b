import io
import json
import shutil
from inspect import signature

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, LayerNorm, Normalize, Pooling

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, make_folder
from tests.support.sentence_models import SIZE, TEXTS, cross_encoder, edit, embedder, network

PAIRS = [["the cat", text] for text in TEXTS if text]
PROMPTS = {"prompts": {"query": "query : ", "other": "ask the "}, "default_prompt_name": "query"}


def ask(client, sent, **parameters):
    body = {"inputs": sent, "parameters": parameters} if parameters else sent
    reply = client.post(json.dumps(body), JSON, "application/x-npy")
    assert reply.status == 200, reply.body
    return np.load(io.BytesIO(reply.body))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4)
    assert (np.shape(found), np.asarray(found).dtype) == (np.shape(expected), np.asarray(expected).dtype)


def assert_encodes_alike(folder):
    library = SentenceTransformer(str(folder))
    assert_close(ask(Client(folder), TEXTS), np.stack([library.encode(text) for text in TEXTS]))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return embedder(tmp_path_factory.mktemp("sentences") / "model", **PROMPTS)


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("side", ["right", "left"])
def test_every_pooling_mode(tmp_path, include_prompt, side):
    # Its positions are relative, so it is padded on either side.
    source = network(tmp_path / "t5", "T5EncoderModel", padding_side=side, d_ff=SIZE, d_kv=8)
    pooling = Pooling(SIZE, Pooling.POOLING_MODES[::-1], include_prompt)
    assert_encodes_alike(embedder(tmp_path / "model", pooling, source=source, **PROMPTS))


@pytest.mark.skipif("use_residual" not in signature(Dense).parameters, reason="this version has no residuals")
def test_layers_after_the_pooling(tmp_path):
    layers = [Dense(SIZE, 8), Dropout(), Dense(8, 8, False, None, use_residual=True), LayerNorm(8)]
    layers += [Dense(8, 6, activation_function=torch.nn.GELU(), use_residual=True), Normalize()]
    assert_encodes_alike(embedder(tmp_path / "model", Pooling(SIZE, "cls"), *layers, truncate_dim=4))


def test_a_folder_of_an_old_version(tmp_path):
    network(tmp_path / "0_Transformer")
    kinds = enumerate(["Transformer", "Pooling", "Dense", "Normalize"])
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    }
    files = {
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": f"{at}_{kind}",
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, kind in kinds
        ],
        "0_Transformer/sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": True},
        "1_Pooling/config.json": {"word_embedding_dimension": SIZE, **flags},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "2_Dense").mkdir()
    Dense(2 * SIZE, 5).save(str(tmp_path / "2_Dense"), safe_serialization=False)
    assert_encodes_alike(tmp_path)


def test_a_bare_network_gets_the_mean_when_the_task_asks(tmp_path):
    assert_encodes_alike(make_folder(network(tmp_path), config={"handler": {"task": "sentence-embeddings"}}))


def test_ways_to_ask(saved):
    client, encode = Client(saved), SentenceTransformer(str(saved)).encode
    assert_close(ask(client, TEXTS[0]), encode(TEXTS[0]))
    assert_close(ask(client, {"inputs": TEXTS[:1]}), encode(TEXTS[:1]))
    assert_close(ask(client, TEXTS, prompt_name="other"), encode(TEXTS, prompt_name="other"))
    records = [{"inputs": "cat", "parameters": {"prompt": ""}}, {"inputs": "dog"}]
    assert_close(ask(client, records), np.stack([encode("cat", prompt=""), encode("dog")]))
    reply = client.post("id,text\n07,cat\n08,dog", CSV, "application/vnd.apache.arrow.stream; keep=id")
    ids, *columns = pa.ipc.open_stream(reply.body).read_all().columns
    assert ids.to_pylist() == ["07", "08"]
    assert_close(np.column_stack(columns), encode(["cat", "dog"]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"truncation": False}, "inputs[3]: expected at most 24 tokens, found 58"),
        ({"truncation": "no"}, "true or false"),
        ({"prompt_name": "nothing"}, "'other'"),
        ({"prompt": 3}, "a text as prompt"),
        ({"top_k": 3}, "unknown parameters"),
    ],
)
def test_bad_parameters(saved, parameters, message):
    reply = Client(saved).post(json.dumps({"inputs": TEXTS, "parameters": parameters}), JSON)
    assert reply.status == 422
    assert message in reply.json()["message"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("modules.json", lambda it: [*it, it[2] | {"type": "own.Normalize"}], "'own.Normalize'"),
        ("modules.json", lambda it: [each | {"type": "own.Module"} for each in it], "'own.Module'"),
        ("modules.json", lambda it: {}, "no modules.json that lists"),
        ("config_sentence_transformers.json", lambda it: it | {"model_type": "SparseEncoder"}, "Sparse"),
        ("modules.json", lambda it: [it[0], it[2]], "before any pooling"),
        ("modules.json", lambda it: [it[0], it[1] | {"path": "lost"}], "with its subfolders"),
        ("1_Pooling/config.json", lambda it: it | {"pooling_mode": "median"}, "'median'"),
        (
            "sentence_bert_config.json",
            lambda it: it | {"processing_kwargs": {"text": 1}},
            "processing_kwargs",
        ),
    ],
)
def test_what_is_not_computed_is_named(folder, name, change, message, monkeypatch):
    edit(folder / name, change)
    with pytest.raises(LoadError, match=message):
        Client(folder)
    monkeypatch.setenv("HF_TASK", "feature-extraction")
    assert Client(folder).model.info.loader == "huggingface (feature-extraction)"
    monkeypatch.setenv("HF_TASK", "sentence-embeddings")
    with pytest.raises(LoadError, match=message):
        Client(folder)


OUTPUT_FN = "import numpy\ndef output_fn(found, accept): return numpy.array(found).tolist()"


@pytest.mark.parametrize("files", [{}, {"inference": OUTPUT_FN}])
def test_the_tokens_states_are_still_served(folder, files):
    expected = transformers.pipeline("feature-extraction", str(folder))("the cat")
    client = Client(make_folder(folder, config={"handler": {"task": "feature-extraction"}}, **files))
    assert client.post('"the cat"', JSON).json() == expected


def test_an_output_fn_needs_a_task(folder):
    with pytest.raises(LoadError, match=r"set handler\.task to sentence-embeddings"):
        Client(make_folder(folder, inference=OUTPUT_FN))
    client = Client(make_folder(folder, config={"handler": {"task": "sentence-embeddings"}}))
    expected = SentenceTransformer(str(folder)).encode("the cat")
    assert_close(np.float32(client.post('"the cat"', JSON).json()), expected)


def test_a_predict_fn_may_pool_by_itself(folder):
    script = "def predict_fn(data, model): return model(data['inputs'])[0][0]"
    expected = transformers.pipeline("feature-extraction", str(folder))("the cat")[0][0]
    assert Client(make_folder(folder, inference=script)).post('{"inputs":"the cat"}', JSON).json() == expected


@pytest.mark.parametrize("options", [{}, {"activation_fn": torch.nn.Identity()}, {"labels": 3}])
def test_cross_encoder(tmp_path, options):
    folder = cross_encoder(tmp_path / "model", **options)
    client, expected = Client(folder), CrossEncoder(str(folder)).predict(PAIRS)
    assert_close(ask(client, PAIRS), expected)
    assert_close(ask(client, [{"document": second, "query": first} for first, second in PAIRS]), expected)
    table = "\n".join(map(",".join, [["query", "document"], *PAIRS]))
    assert_close(np.float32(client.post(table, CSV).json()), expected)
    assert "[1]: expected two texts" in client.post('[["a","b"],["a"]]', JSON).json()["message"]


def test_an_old_cross_encoder_keeps_its_labels_unless_the_task_asks(tmp_path):
    marker = {"sbert_ce_default_activation_function": "torch.nn.modules.activation.Tanh"}
    folder = network(tmp_path, "BertForSequenceClassification", num_labels=1, **marker)
    sent, predict = [{"text": "cat", "text_pair": "dog"}], CrossEncoder(str(folder)).predict
    labels = transformers.pipeline("text-classification", str(folder))(sent)
    assert Client(folder).post(json.dumps(sent), JSON).json() == labels
    assert_close(ask(Client(folder), PAIRS), predict(PAIRS))
    client = Client(make_folder(folder, config={"handler": {"task": "text-ranking"}}))
    assert_close(ask(client, sent), predict([["cat", "dog"]]))
    assert client.post('["cat", "dog"]', JSON).json() == pytest.approx(predict(["cat", "dog"]), abs=1e-5)


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    return list(map(approximately, value)) if isinstance(value, list) else pytest.approx(value, abs=2e-5)


def classifier(path, architecture="Bert", **options):
    return network(path, f"{architecture}ForSequenceClassification", **options)


SHORT = ["the cat", "dog", TEXTS[2]]
FOR_ALL = [*SHORT, SHORT, {"inputs": "a"}, 3, {"inputs": "a", "parameters": {"truncation": True}}]
FOR_LABELS = [*FOR_ALL, TEXTS[3], {"text": "cat", "text_pair": "a dog"}, [{"text": "a", "text_pair": "b"}]]


@pytest.mark.parametrize(
    ("make", "bodies", "largest_batch"),
    [
        (embedder, [*FOR_ALL, TEXTS[3]], 7),
        (classifier, FOR_LABELS, 9),
        (cross_encoder, [*FOR_LABELS, PAIRS[:2], [PAIRS[3]], {"query": "a", "document": "b"}], 4),
        # Padding would change these ones' answers, or make them fail.
        (lambda path: classifier(path, padding_side="left"), FOR_LABELS, 1),
        (lambda path: classifier(path, "ConvBert", embedding_size=SIZE), FOR_LABELS, 1),
        (lambda path: classifier(path, "GPT2"), FOR_LABELS, 1),
    ],
)
def test_merged_requests_equal_single_ones(tmp_path, make, bodies, largest_batch):
    model = LocalModel(make_folder(make(tmp_path / "model"), config={"handler": {"merge_batches": True}}))

    def answers(some):
        requests = [model.request(json.dumps(body).encode(), {"Content-Type": JSON}) for body in some]
        return [json.loads(response.body) for response in model(requests)]

    alone, sizes = [answers([body])[0] for body in bodies], []
    assert answers(bodies) == approximately(alone)
    model.info.model.model.register_forward_hook(lambda *call: sizes.append(len(call[2][0])))
    answers(bodies)
    assert max(sizes) == largest_batch
