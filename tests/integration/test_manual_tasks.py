"""The examples that open the README and the task pages, as typed, but for the port and with tiny models."""

import io
import json
import re
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

from mimeserve.asgi import create_app
from mimeserve.testing import Client
from tests.support import sentence_models, text_models
from tests.support.folders import RECIPE, write
from tests.support.manual import ADDRESS, example, shell, shortened
from tests.support.media_models import close_to, save_classifier, save_whisper
from tests.support.models import make_folder
from tests.support.pictures import picture
from tests.support.servers import in_a_thread
from tests.support.sounds import sound_file, tone


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def serving(model):
    """Give a server's address. It runs in this process, which has already imported the models' libraries."""
    with closing(create_app(model)) as app, in_a_thread(app) as address:
        app.wait(120)
        yield address


def reply(page, model):
    """What the page's block prints, in which a request follows the line that serves this model."""
    before, request = re.split(r"mimeserve serve .*\n", example(page, f"mimeserve serve {model}"))
    shell(before, ".")
    with serving(model) as address:
        return shell(request.replace(ADDRESS, address), ".")


def save_as_the_page_does(page, published, tiny):
    exec(example(page, published).replace(published, str(tiny)), {})


def test_a_table(tmp_path):
    exec(example("docs/tables.md", "pickle.dumps"), {})
    assert shortened(reply("README.md", "churn")) == example("README.md", "customer_id,label")
    write(tmp_path, {"churn/model-config.yaml": example("docs/tables.md", "handler:")})
    expected = json.loads(example("docs/tables.md", '"label"'))
    assert json.loads(shortened(reply("docs/tables.md", "churn"))) == expected


@pytest.mark.parametrize("page", ["README.md", "docs/images.md"])
def test_a_photograph(tmp_path, page):
    last = torch.nn.Linear(3 * 224 * 224, 3)  # which takes only a picture that was cropped
    last.weight.data.zero_()
    last.bias.data = torch.tensor([0.12, 0.61, 0.27]).log()
    files = {
        "classifier/model-config.yaml": example(page, "crop: 224"),
        "classifier/index_to_name.json": json.dumps({"0": "lynx", "1": "tabby", "2": "tiger cat"}),
        "cat.jpg": picture(300, 400, "JPEG"),
    }
    make_folder(tmp_path / "classifier", torch.nn.Sequential(torch.nn.Flatten(), last))
    write(tmp_path, files)
    assert json.loads(shortened(reply(page, "classifier"))) == json.loads(example(page, "label_1"))


def test_a_published_classifier(tmp_path):
    classifier = save_classifier(tmp_path / "tiny")
    save_as_the_page_does("docs/images.md", "microsoft/resnet-50", classifier)
    expected = transformers.pipeline("image-classification", classifier)(Image.open(io.BytesIO(picture())))
    with Client("resnet") as client:
        assert client.post(picture(), "image/png").json() == close_to(expected)


def test_text(tmp_path):
    text_models.save(tmp_path, "text-classification")
    published = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    save_as_the_page_does("docs/text.md", published, tmp_path)
    expected = transformers.pipeline("text-classification", tmp_path)("A lovely film")
    assert json.loads(reply("docs/text.md", "sentiment")) == close_to(expected)


def test_embeddings(tmp_path):
    page, tiny = "docs/embeddings.md", sentence_models.embedder(tmp_path / "tiny")
    save_as_the_page_does(page, "sentence-transformers/all-MiniLM-L6-v2", tiny)
    expected = SentenceTransformer(str(tiny)).encode(["A first text", "A second one"])
    np.testing.assert_allclose(json.loads(reply(page, "minilm")), expected, atol=1e-5)
    with serving("minilm") as address:
        exec(example(page, "OpenAI(").replace(ADDRESS, address), names := {})
    np.testing.assert_allclose([each.embedding for each in names["reply"].data], expected, atol=1e-5)


def test_speech(tmp_path):
    whisper = save_whisper(tmp_path / "tiny")
    save_as_the_page_does("docs/sound.md", "openai/whisper-tiny", whisper)
    write(tmp_path, {"speech.flac": sound_file(tone(), format="FLAC", subtype="PCM_24")})
    expected = transformers.pipeline("automatic-speech-recognition", whisper)(tone())
    assert json.loads(reply("docs/sound.md", "whisper")) == expected


def test_an_archive_before_it_is_deployed(tmp_path):
    (tmp_path / "model-archive").symlink_to(RECIPE)
    shell(example("docs/packaging.md", "train.py"), tmp_path)
    with Client("iris.mar") as client:
        assert client.post("5.1,3.5,1.4,0.2", "text/csv").json() == [0]
    assert reply("docs/deploying.md", "model.tar.gz") == "[0]"
