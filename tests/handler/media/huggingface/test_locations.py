"""A client's path or URL is never opened, whoever has made the pipeline and whoever calls it."""

import gzip
import io
import json
import shutil
import subprocess
import sys
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import transformers as hf
from PIL import Image

from mimeserve import RequestError, sagemaker
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.testing import Client
from tests.support.media_models import PICTURES, WAV2VEC2, close_to, png, with_script
from tests.support.models import JSON, check_error
from tests.support.sentence_models import embedder, network
from tests.support.sounds import sound_file, tone

PNG = png(PICTURES[0])
HEAD = """
import base64, concurrent.futures, json, os, pathlib, subprocess, tempfile, transformers
FOLDER = str(pathlib.Path(__file__).parent.parent)
def make(): return transformers.pipeline({task!r}, FOLDER)
"""
READ = "def input_fn(body, kind): return json.loads(body)\n"
MANUAL = 'def predict_fn(data, model):\n    return model(data.pop("inputs"), **data.pop("parameters", {}))\n'
CALLERS = {
    "manual": MANUAL,
    "model_fn": "def model_fn(folder): return make()\n" + MANUAL,
    "passed on": "def model_fn(folder): return make()\n"
    "def input_fn(body, kind): return json.loads(body)['inputs']",
    "module level": READ + "own = make()\ndef predict_fn(data, model): return own(data['inputs'])",
    "lazy": READ + "def predict_fn(data, model): return make()(data['inputs'])",
    "thread": READ + "own = make()\ndef predict_fn(data, model):\n"
    "    with concurrent.futures.ThreadPoolExecutor() as pool:\n"
    "        return pool.submit(own, data['inputs']).result()",
    "transform_fn": "def model_fn(folder): return {'own': make()}\n"
    "def transform_fn(model, body, kind, accept):\n"
    "    return json.dumps(model['own'](json.loads(body)['inputs']))",
}


def scripted(folder, tmp_path, script, task="image-classification"):
    return with_script(folder, tmp_path, HEAD.format(task=task) + script)


def ask(client, inputs):
    return client.post(json.dumps({"inputs": inputs}), JSON)


@pytest.fixture(scope="module")
def expected(classifier):
    return close_to(hf.pipeline("image-classification", classifier)(PICTURES[0]))


@pytest.fixture(scope="module")
def sound_classifier(save):
    return save(hf.Wav2Vec2ForSequenceClassification, WAV2VEC2, hf.Wav2Vec2FeatureExtractor())


@pytest.fixture
def url():
    """That of a picture. The test fails if anything asks for it."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(PNG)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/cat.png"
        server.shutdown()
    assert asked == []


def check_refusals(send, tmp_path, url, content=PNG):
    """The reply for a path is the same whether the file exists or not."""
    path = tmp_path / "secret.png"
    missing = send(str(path))
    path.write_bytes(content)
    existing = send(str(path))
    for reply in (missing, existing, send(url)):
        check_error(reply, 422, "input.url_or_path")
    assert missing.json()["message"] == existing.json()["message"]


@pytest.mark.parametrize("caller", CALLERS)
def test_pictures(caller, classifier, expected, tmp_path, url, monkeypatch):
    with scripted(classifier, tmp_path, CALLERS[caller]) as client:
        check_refusals(lambda text: ask(client, text), tmp_path, url)
        monkeypatch.chdir(tmp_path)
        for name in ("data/cat", "cats"):  # which are valid base64
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(PNG)
            check_error(ask(client, [b64encode(PNG).decode(), name]), 422, "input.url_or_path")
        assert ask(client, b64encode(PNG).decode()).json() == expected


@pytest.mark.parametrize("caller", ["manual", "passed on", "lazy"])
@pytest.mark.parametrize(
    ("name", "task"), [("ctc", "automatic-speech-recognition"), ("sound_classifier", "audio-classification")]
)
def test_sound(caller, name, task, request, tmp_path, url):
    with scripted(request.getfixturevalue(name), tmp_path, CALLERS[caller], task) as client:
        check_refusals(lambda text: ask(client, text), tmp_path, url, sound_file(tone()))


@pytest.mark.parametrize(
    "call",
    [
        "model([text])",
        "model.image_processor(model.image_processor.fetch_images([[text]]))",
        "transformers.image_utils.load_image(image=text)",
        "transformers.audio_utils.load_audio(text)",
        "transformers.video_utils.load_video(text)",
    ],
)
def test_a_text_that_the_script_has_changed(call, classifier, tmp_path, url):
    script = "def input_fn(body, kind): return json.loads(body)['inputs']['a'][0][::-1]\n"
    with scripted(classifier, tmp_path, f"{script}def predict_fn(text, model): return {call}") as client:
        (tmp_path / "older.png").write_bytes(PNG)
        check_error(ask(client, {"a": [url[::-1]]}), 422, "input.url_or_path")
        time.sleep(0.02)  # a file's time is coarse
        check_error(ask(client, {"a": [str(tmp_path / "older.png")[::-1]]}), 422, "input.url_or_path")


@pytest.mark.parametrize(
    "when", ["pool().apply(size, [FOLDER + '/../at' + '-load'])", "None"], ids=["load", "request"]
)
def test_a_pool_that_the_script_has_forked(when, classifier, tmp_path, url):
    (tmp_path / "at-load").write_bytes(PNG)
    script = f"""
import functools, multiprocessing
from transformers.image_utils import load_image
def size(text): return load_image(text).size
@functools.cache
def pool(): return multiprocessing.get_context("fork").Pool(1)
def model_fn(folder): return {when}
def input_fn(body, kind):
    if kind == "application/json":
        return json.loads(body)["inputs"]
    (path := pathlib.Path(FOLDER).with_name(f"upload{{len(body)}}")).write_bytes(body)
    return str(path)
def predict_fn(text, model): return pool().apply_async(size, [text]).get(30) if text else pool().terminate()
"""

    def send(text):
        time.sleep(0.02)  # a file's time is coarse
        return ask(client, text)

    with scripted(classifier, tmp_path, script) as client:
        try:
            check_refusals(send, tmp_path, url)
            assert client.post(PNG, "image/png").json() == list(PICTURES[0].size)
            check_error(send(str(tmp_path / f"upload{len(PNG)}")), 422, "input.url_or_path")
        finally:
            send("")


def test_a_hook_that_streams(classifier, tmp_path, url):
    script = READ + "own = make()\ndef predict_fn(data, model):\n    yield 1\n    yield own(data['inputs'])"
    with scripted(classifier, tmp_path, script) as client:
        assert (
            b"input.url_or_path" in client.post(json.dumps({"inputs": url}), JSON, "text/event-stream").body
        )


def test_a_hook_that_is_the_first_to_import_transformers(tmp_path, url):
    (tmp_path / "inference.py").write_text(
        "import json\n" + READ + "def model_fn(folder): return 1\ndef predict_fn(data, model):\n"
        "    from transformers.image_utils import load_image\n    return load_image(data).size"
    )
    program = (
        "import json, sys, mimeserve.testing as t; client = t.Client(sys.argv[1]); "
        "assert 'transformers' not in sys.modules; "
        "print(client.post(json.dumps(sys.argv[2]), 'application/json').body)"
    )
    assert b"input.url_or_path" in subprocess.check_output([sys.executable, "-c", program, tmp_path, url])


@pytest.mark.parametrize(
    "maker", ["", "def model_fn(folder): return make()\n", MANUAL.replace('"inputs"', '"a"')]
)
@pytest.mark.parametrize(
    "write",
    [
        "pathlib.Path(path).write_bytes(body)",
        "pathlib.Path(path + '.part').write_bytes(body); os.replace(path + '.part', path)",
        "path += str(len(body)); subprocess.run(['tee', path], input=body, capture_output=True)",
    ],
    ids=["written", "renamed", "by another program"],
)
def test_a_file_that_the_script_wrote_opens_but_not_for_the_next_client(
    maker, write, classifier, expected, tmp_path
):
    result = "{'a': path}" if "predict_fn" in maker else "path"
    script = f"""{maker}
def input_fn(body, kind):
    if kind == "application/json":
        path = json.loads(body)["inputs"]
    else:
        path = os.path.join({str(tmp_path)!r}, "upload.png")
        {write}
    return {result}
"""
    with scripted(classifier, tmp_path, script) as client:
        assert client.post(PNG, "image/png").json() == expected
        time.sleep(0.02)  # a file's time is coarse
        (upload,) = tmp_path.glob("upload*")
        check_error(ask(client, str(upload)), 422, "input.url_or_path")
    model = LocalModel(tmp_path / "model")
    sent = [(PNG, "image/png"), (json.dumps({"inputs": str(upload)}).encode(), JSON)]
    batch = model([model.request(body, {"Content-Type": kind}) for body, kind in sent])
    assert [each.status for each in batch] == [200, 422]


def test_an_upload_may_be_saved_under_the_clients_name(classifier, expected, tmp_path):
    script = f"""{READ}
def predict_fn(data, model):
    (path := pathlib.Path({str(tmp_path)!r}, data["name"])).write_bytes(base64.b64decode(data["file"]))
    return model(str(path))
"""
    with scripted(classifier, tmp_path, script) as client:
        body = json.dumps({"name": "cat.png", "file": b64encode(PNG).decode()})
        assert client.post(body, JSON).json() == expected


@pytest.mark.parametrize(
    "own",
    [
        "OWN = os.path.join(FOLDER, 'shipped.png')",
        "OWN = FOLDER + '/../made' + '.png'\n"
        "pathlib.Path(OWN).write_bytes(pathlib.Path(FOLDER, 'shipped.png').read_bytes())",
    ],
    ids=["shipped", "written at load"],
)
def test_a_file_of_the_scripts_opens_only_if_the_script_names_it(own, classifier, expected, tmp_path):
    source = shutil.copytree(classifier, tmp_path / "source")
    for name in ("shipped.png", "other.png"):
        (source / name).write_bytes(PNG)
    script = f"""{own}
def input_fn(body, kind):
    text = json.loads(body)["inputs"]
    return os.path.join(FOLDER, text[::-1] if text.startswith("gnp") else text) if text else OWN
def predict_fn(path, model): return model(path)
"""
    with scripted(source, tmp_path, script) as client:
        assert ask(client, "").json() == expected
        for text in ("shipped.png", "../made.png", "other.png", "other.png"[::-1]):
            check_error(ask(client, text), 422, "input.url_or_path")
        escaped = rb'{"inputs": "\u0073hipped.png"}'
        reply = client.post(gzip.compress(escaped), JSON, headers={"Content-Encoding": "gzip"})
        check_error(reply, 422, "input.url_or_path")


@pytest.mark.parametrize("kind", ["TIFF", "PPM", "ICO"])
def test_a_tiny_picture_is_not_a_path(kind, classifier, tmp_path):
    Image.new("RGB", (16, 16) if kind == "ICO" else (4, 4)).save(file := io.BytesIO(), kind)
    assert len(text := b64encode(file.getvalue()).decode()) <= 256
    with scripted(classifier, tmp_path, MANUAL) as client:
        assert ask(client, text).status == 200


@pytest.mark.parametrize("script", [MANUAL, READ], ids=["predict_fn", "input_fn"])
def test_a_client_chooses_no_code_to_generate_with(script, tmp_path, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path / "cache")
    source = network(tmp_path / "source", "BertLMHeadModel", is_decoder=True)
    other, named, upload = (tmp_path / name for name in ("other", "named", "upload"))
    code = "def generate(model, input_ids, **_): return input_ids"
    for folder in (source, other, named, upload):
        (folder / "custom_generate").mkdir(parents=True)
        (folder / "custom_generate/generate.py").write_text(code)
    script += f"""
NAMED, UPLOAD = {str(named)!r}, {str(upload)!r}
def input_fn(body, kind):
    if "cat" in body:
        pathlib.Path(UPLOAD, "custom_generate/generate.py").write_text({code!r})
    return json.loads(body)
"""

    def sent(folder):
        return {"custom_generate": str(folder), "trust_remote_code": True}

    def send(folder, text="the cat"):
        return client.post(json.dumps({"inputs": text, "parameters": sent(folder)}), JSON)

    with scripted(source, tmp_path, script, "text-generation") as client:
        time.sleep(0.02)  # a file's time is coarse
        for reply in (send(other), send(tmp_path / "missing"), send(upload), send(upload, "a dog")):
            check_error(reply, 422, "input.url_or_path")
        for folder in (named, tmp_path / "model"):
            assert send(folder).json() == [{"generated_text": "the cat"}]
    with pytest.raises(RequestError, match="never loaded"):  # as a toolkit calls it
        sagemaker.model_fn(str(source))("the cat", **sent(other))


def test_our_pipeline_in_the_hands_of_the_toolkit(classifier, expected, tmp_path, url):
    (path := tmp_path / "secret.png").write_bytes(PNG)
    pipeline = sagemaker.model_fn(str(classifier))
    time.sleep(0.02)  # a file's time is coarse
    for text in (str(path), url):
        with pytest.raises(RequestError, match="never opened"):
            pipeline(text)
    assert hf.pipeline("image-classification", classifier)(str(path)) == expected  # which is not served


def test_a_text_model_of_sentence_transformers_reads_a_path_as_text(tmp_path):
    script = (
        "import sentence_transformers as st\ndef model_fn(folder): return st.SentenceTransformer(folder)\n"
    )
    script += READ + "def predict_fn(data, model): return model.encode(data['inputs'])"
    with scripted(embedder(tmp_path / "source"), tmp_path, script) as client:
        missing = ask(client, str(path := tmp_path / "secret.png"))
        path.write_bytes(PNG)
        assert (missing.status, missing.body) == (200, ask(client, str(path)).body)


def test_mlflows_flavor(classifier, expected, tmp_path, url, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.transformers

    pipeline = hf.pipeline("image-classification", classifier)
    mlflow.transformers.save_model(pipeline, tmp_path / "model", pip_requirements=[])
    with Client(tmp_path / "model") as client:
        check_refusals(lambda text: ask(client, [text]), tmp_path, url)
        reply = ask(client, [b64encode(PNG).decode()])
        assert reply.status == 200 and expected[0]["label"] in reply.body.decode()
