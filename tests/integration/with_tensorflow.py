"""A packaged SavedModel on both servers. `make tensorflow` runs this test, and CI does not."""

import json

import pytest

from mimeserve.archives.packaging import package
from tests.support.models import CSV, JSON
from tests.support.saved_models import save_words, signature
from tests.support.servers import AsgiServer, Endpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("words")
    folder = save_words(root / "model/export/Servo/1", root)
    package(root / "model", root / "words.mar")
    return folder


@pytest.fixture(params=["torchserve", "asgi"])
def url(request, folder):
    archive = folder.parents[3] / "words.mar"
    if request.param == "asgi":
        with AsgiServer(archive) as server:
            yield server.url
    else:
        with (server := request.getfixturevalue("torchserve")).model("words", archive):
            yield server.url


def test_it_answers_as_its_signatures_do(folder, url):
    def predict(**document):
        return Endpoint(f"{url}/v1/models/words:predict").post(json.dumps(document), JSON)

    expected = signature(folder, word=["café"], scale=[2.0]) | {"word": ["café!"]}
    assert Endpoint(f"{url}/predictions/words").post("word,scale\ncafé,2\n", CSV).json() == expected
    assert predict(inputs={"word": [{"b64": "Y2Fmw6k="}], "scale": [2]}).json() == {"outputs": expected}
    row = {name: value for name, (value,) in expected.items()}
    assert predict(instances=[{"word": "café", "scale": 2}]).json() == {"predictions": [row]}
    weights = signature(folder, "weigh", ids=[2, 0])["weight"]
    assert predict(signature_name="weigh", instances=[2, 0]).json() == {"predictions": weights}
    refused = predict(signature_name="weigh", instances=[9])
    assert (refused.status, refused.json()["type"]) == (422, "model.refused")
