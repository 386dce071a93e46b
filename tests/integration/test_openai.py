"""OpenAI's own client against the ASGI server."""

import json

import jsonschema
import numpy as np
import openai
import pytest
from sentence_transformers import SentenceTransformer

from mimeserve.archives.packaging import package
from tests.support.folders import DOUBLING
from tests.support.models import JSON, make_folder
from tests.support.sentence_models import TEXTS, embedder
from tests.support.servers import AsgiServer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return embedder(tmp_path_factory.mktemp("openai") / "words")


@pytest.fixture(scope="module")
def library(folder):
    return SentenceTransformer(str(folder))


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    package(folder, store / "words.mar")
    package(make_folder(folder.with_name("doubling"), inference=DOUBLING), store / "doubling.mar")
    with AsgiServer(store) as server:
        yield server


@pytest.fixture(scope="module")
def create(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="dummy", max_retries=0) as client:
        yield lambda **asked: client.embeddings.create(**{"model": "words", "input": TEXTS} | asked)


@pytest.mark.parametrize("asked", [{}, {"encoding_format": "float"}, {"user": "someone"}])
def test_vectors_and_usage(create, library, asked):
    reply = create(**asked)
    np.testing.assert_allclose([each.embedding for each in reply.data], library.encode(TEXTS), atol=1e-5)
    assert ([each.index for each in reply.data], reply.model) == ([0, 1, 2, 3, 4], "words")
    tokens = int(library.preprocess(TEXTS)["attention_mask"].sum())
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, tokens)


def test_fewer_dimensions_keep_unit_length(create, library):
    (found,) = create(input="cat", dimensions=5, extra_body={"prompt": "the "}).data
    expected = library.encode("the cat", truncate_dim=5, normalize_embeddings=True)
    np.testing.assert_allclose(found.embedding, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("asked", "status", "code", "message"),
    [
        ({"input": [[5, 6]]}, 400, "envelope.malformed", "Token ids are not served"),
        ({"input": [5, 6]}, 400, "envelope.malformed", "Token ids are not served"),
        ({"input": []}, 400, "envelope.malformed", "a text or a list"),
        ({"dimensions": 17}, 400, "envelope.malformed", "from 1 to 16"),
        ({"encoding_format": "int8"}, 400, "envelope.malformed", "'float' or 'base64'"),
        ({"extra_body": {"size": 3}}, 400, "envelope.malformed", "found 'size'"),
        ({"extra_body": {"truncation": False}}, 422, "input.too_long", "input[3]: expected at most 24"),
        ({"model": None}, 400, "envelope.malformed", "several models"),
        ({"model": "other"}, 404, "model.unknown", "'doubling', 'words'"),
        ({"model": "doubling"}, 400, "model.no_embeddings", "'doubling' gives no embeddings"),
    ],
)
def test_errors(create, asked, status, code, message):
    with pytest.raises(openai.APIStatusError) as caught:
        create(**asked)
    error = caught.value
    assert (error.status_code, error.code, error.type) == (status, code, "invalid_request_error")
    assert message in error.body["message"]


def test_the_openapi_document_describes_the_exchange(server):
    operation = server.endpoint("/openapi.json?model=words").get().json()["paths"]["/v1/embeddings"]["post"]
    sent = {"model": "words", "input": "cat"}
    jsonschema.validate(sent, operation["requestBody"]["content"][JSON]["schema"])
    reply = server.endpoint("/v1/embeddings").post(json.dumps(sent)).json()
    jsonschema.validate(reply, operation["responses"]["200"]["content"][JSON]["schema"])
