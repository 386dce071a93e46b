"""A folder answers as the model that was trained does, or it refuses."""

import json
import shutil

import pytest
import transformers as hf
from sentence_transformers import CrossEncoder

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.media_models import pillow_processor
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.sentence_models import cross_encoder, edit, embedder, network

PAIR, LINES = ["the cat", "a dog"], "application/jsonlines"


def classifier(path, **options):
    return network(path, "BertForSequenceClassification", **options)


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
