"""A published embedding model and a cross-encoder, packaged, against sentence-transformers."""

import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import openai
import pytest
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.support.models import JSON
from tests.support.servers import AsgiServer

MINILM, MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "How many people live in Berlin?",
    "Berlin has 3.5 million inhabitants.",
    "Ünïcode, 東京",
    "long " * 900,
]
PAIRS = [[TEXTS[0], text] for text in TEXTS]


@pytest.fixture(params=["torchserve", "asgi"])
def packaged(request, download, tmp_path):
    @contextmanager
    def endpoint_of(name):
        archive, folder = tmp_path / "model.mar", download(name, merge_batches=True)
        (folder / "model-config.yaml").write_text(
            "batchSize: 8\nmaxBatchDelay: 20\nhandler: {merge_batches: true}"
        )
        subprocess.run([sys.executable, "-m", "mimeserve", "package", folder, "-o", archive], check=True)
        if request.param == "asgi":
            with AsgiServer(archive) as server:
                yield server.endpoint()
        else:
            with request.getfixturevalue("torchserve").model("sentences", archive) as endpoint:
                yield endpoint
        archive.unlink()

    return endpoint_of


def assert_answers(endpoint, inputs, expected, tolerance):
    reply = endpoint.post(json.dumps(inputs), JSON, "application/x-npy")
    np.testing.assert_allclose(np.load(io.BytesIO(reply.body)), expected, atol=tolerance, strict=True)
    with ThreadPoolExecutor(len(inputs)) as threads:
        merged = threads.map(lambda each: endpoint.post(json.dumps([each]), JSON).json()[0], inputs)
        np.testing.assert_allclose(list(merged), expected, atol=tolerance)


def test_minilm(packaged, download):
    expected = SentenceTransformer(str(download(MINILM, merge_batches=True))).encode(TEXTS)
    with packaged(MINILM) as endpoint:
        assert_answers(endpoint, TEXTS, expected, 1e-5)
        if endpoint.url.endswith("/invocations"):
            with openai.OpenAI(base_url=endpoint.url.replace("invocations", "v1"), api_key="dummy") as client:
                reply = client.embeddings.create(model="text-embedding-3-small", input=TEXTS)
            np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-5)


def test_minilm_in_onnx(serve, download, tmp_path):
    source = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "*.txt", "onnx/model.onnx"]
    )
    folder = shutil.copytree(source, tmp_path / "model")
    (folder / "model-config.yaml").write_text("handler: {pooling: mean+normalize}")
    reference = SentenceTransformer(str(download(MINILM, merge_batches=True)))
    reference.max_seq_length = 512  # the export records only its tokenizer's limit
    assert_answers(serve(folder), TEXTS, reference.encode(TEXTS), 1e-5)


def test_cross_encoder(packaged, download):
    expected = CrossEncoder(str(download(MARCO, merge_batches=True))).predict(PAIRS)
    with packaged(MARCO) as endpoint:
        assert_answers(endpoint, PAIRS, expected, 1e-4)
