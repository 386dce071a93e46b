"""The reranking request, against `CrossEncoder.rank`."""

import io
import json
import shutil

import numpy as np
import pytest

from mimeserve.testing import Client
from tests.support.models import CSV, JSON, check_error, make_folder
from tests.support.saved.adapters import approximately, ranking
from tests.support.sentence_models import TEXTS, cross_encoder, network


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cross_encoder(tmp_path_factory.mktemp("ranker") / "model")


@pytest.fixture(scope="module")
def client(folder):
    return Client(folder)


def ask(client, accept=None, **fields):
    return client.post(json.dumps({"query": "a cat", "documents": TEXTS} | fields), JSON, accept)


@pytest.mark.parametrize("is_plain_classifier", [False, True])
def test_documents_are_ranked_as_the_library_ranks_them(folder, is_plain_classifier):
    folder = folder.with_suffix(".network") if is_plain_classifier else folder
    client = Client(folder)
    for documents, top_n in [(TEXTS, None), (TEXTS, 2), (TEXTS[:2], 9), (TEXTS[:1], 1)]:
        expected = ranking(folder, "a cat", documents, top_k=top_n)
        reply = ask(client, documents=documents, top_n=top_n, rank_fields=None)
        assert reply.json() == approximately({"model": "model", "results": expected})
    assert ask(client, documents=[]).json()["results"] == []


def test_documents_come_back_as_they_were_sent_and_ties_keep_their_order(client):
    documents = ["dog", {"text": "dog", "id": 7}, {"text": "dog"}]
    results = ask(client, documents=documents, return_documents=True).json()["results"]
    found = [(each["index"], each["document"]) for each in results]
    assert found == list(enumerate([{"text": "dog"}, *documents[1:]]))


def test_other_formats_get_a_table(client):
    results = ask(client).json()["results"]
    lines = ask(client, "application/jsonlines").body.splitlines()
    assert list(map(json.loads, lines)) == approximately(results)
    table = np.loadtxt(io.BytesIO(ask(client, f"{CSV}; header=absent").body), delimiter=",")
    assert table.tolist() == approximately([list(each.values()) for each in results])
    assert ask(client, CSV, documents=[]).status == 200


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"top_n": 0}, "top_n"),
        ({"top_n": True}, "top_n"),
        ({"return_documents": "false"}, "return_documents"),
        ({"query": ["a"]}, "$.query"),
        ({"documents": "dog"}, "$.documents"),
        ({"documents": ["dog", {"image": "dog.png"}]}, "$.documents[1]"),
        ({"documents": [1, 2]}, "$.documents[0]"),
        ({"rank_fields": ["title"]}, "rank_fields"),
    ],
)
def test_what_cannot_be_followed_is_refused(client, fields, words):
    check_error(ask(client, **fields), 400, "envelope.malformed", words)


def test_a_long_document_may_be_refused(client):
    check_error(ask(client, truncation=False), 422, "input.too_long", "$.documents[3]")


def test_several_labels_give_no_order(tmp_path):
    check_error(ask(Client(cross_encoder(tmp_path / "model", labels=3))), 422, "model.refused", "one score")


def test_other_models_and_hooks_get_the_object_as_it_is(folder, tmp_path):
    script = "def predict_fn(data, model): return sorted(data)"
    hooked = make_folder(shutil.copytree(folder, tmp_path / "hooked"), inference=script)
    assert ask(Client(hooked)).json() == ["documents", "query"]
    assert ask(Client(network(tmp_path / "labels", "BertForSequenceClassification"))).status == 422


def test_a_classifier_with_its_task_set_ranks_too(folder, tmp_path):
    plain = shutil.copytree(folder.with_suffix(".network"), tmp_path / "model")
    client = Client(make_folder(plain, config={"handler": {"task": "text-classification"}}))
    assert ask(client).json()["results"] == approximately(ranking(plain, "a cat", TEXTS))
    labels = client.post(json.dumps(TEXTS[:2]), JSON).json()
    assert len(labels) == 2
    assert client.post("\n".join(map(json.dumps, TEXTS[:2])), "application/jsonlines", JSON).json() == labels
