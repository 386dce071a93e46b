"""Scripts in the styles of SageMaker's Hugging Face and scikit-learn containers."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from PIL import Image

from mimeserve.testing import Client
from tests.support.artifacts import sst2_folder
from tests.support.model_builder import environment
from tests.support.models import CSV, JSON, linear, make_folder

PLAIN = "def model_fn(model_dir): return None\n"
HUGGING_FACE = "import transformers\n" + PLAIN
NO_ENVELOPE = {"handler": {"envelope": "none"}}
POPS = "def predict_fn(data, model): return [repr(data.pop('inputs', None)), repr(data)]"
DOCUMENTS = [
    {"inputs": "a"},
    {"inputs": ["a", "b"]},
    {"inputs": "a", "parameters": {"top_k": 2, "ids": [2**60 + 1]}},
    {"inputs": {"question": "a", "context": "b"}},
    {"inputs": "a", "data": [1], "steps": 3},
    {"prompt": "a", "seed": None},
]


@pytest.mark.parametrize(
    ("start", "config"), [(HUGGING_FACE, None), (PLAIN, NO_ENVELOPE)], ids=["hf", "none"]
)
def test_predict_fn_gets_the_whole_object(serve, start, config):
    client = serve(None, start + POPS, config)
    for document in DOCUMENTS if config else [*DOCUMENTS, {"inputs": [[1, 2]]}]:
        rest = dict(document)
        expected = [repr(rest.pop("inputs", None)), repr(rest)]
        assert client.post(json.dumps(document), JSON).json() == expected


@pytest.mark.parametrize(
    ("start", "config", "sent", "kind"),
    [
        (HUGGING_FACE, None, "a", "str"),
        (HUGGING_FACE, None, ["a", "b"], "list"),
        (HUGGING_FACE, None, [[1, 2]], "Tensor"),
        (HUGGING_FACE, {"handler": {"hook_input": "tensor"}}, {"inputs": "a"}, "str"),
        (HUGGING_FACE, {"handler": {"envelope": "kserve"}}, {"instances": [[1]]}, "Tensor"),
        (PLAIN, None, {"inputs": "a"}, "str"),
    ],
)
def test_what_is_not_given_whole(serve, start, config, sent, kind):
    client = serve(None, f"{start}def predict_fn(data, model): return [type(data).__name__]", config)
    assert f'["{kind}"]' in client.post(json.dumps(sent), JSON).body.decode()


def test_with_no_envelope_an_object_of_numbers_holds_tensors(serve):
    client = serve(None, PLAIN + "def predict_fn(data, model): return data['x'].sum()", NO_ENVELOPE)
    assert client.post('{"x": [1, 2]}', JSON).json() == 3


def test_csv_sound_and_images(serve):
    client = serve(None, HUGGING_FACE + POPS)
    assert client.post("inputs\n7", CSV).json()[0] == "['7']"
    assert client.post('inputs\n"a, b"\n7', CSV).json()[0] == "['a, b', '7']"
    assert client.post("question,context\na,b", CSV).json()[0] == "[{'question': 'a', 'context': 'b'}]"
    assert client.post(b"RIFF", "audio/wav").json()[0] == "b'RIFF'"
    Image.new("L", (3, 2)).save(png := io.BytesIO(), "PNG")
    for content_type in ("image/png", "image/x-image"):
        assert "mode=RGB size=3x2" in client.post(png.getvalue(), content_type).json()[0]
    reply = client.post("inputs\na, b", CSV)
    assert (reply.status, reply.json()["location"]) == (400, {"row": 2})


@pytest.mark.parametrize(
    "hook",
    [
        "def predict_fn(data, model): return model(data.pop('inputs'), **data['parameters'])",
        "import json\ndef input_fn(body, content_type): return json.loads(body)",
    ],
    ids=["predict_fn", "input_fn"],
)
def test_the_default_model_is_the_folders_pipeline(tmp_path, hook):
    folder = make_folder(tmp_path, None, hook)
    for file in Path(sst2_folder()).iterdir():
        (folder / file.name).symlink_to(file.resolve())
    with Client(folder) as client:
        reply = client.post('{"inputs": ["Lovely"], "parameters": {"top_k": 2}}', JSON)
    assert reply.json() == transformers.pipeline("text-classification", sst2_folder())(["Lovely"], top_k=2)


@pytest.mark.parametrize("module", ["flask", "werkzeug"])
@pytest.mark.parametrize("hook", ["output_fn(prediction, accept)", "transform_fn(model, body, kind, accept)"])
def test_a_response_object(serve, module, hook):
    headers = [("X-A", "1"), ("X-A", "2")]
    code = f"import {module}\ndef {hook}: return {module}.Response('é', 201, {headers}, mimetype='text/csv')"
    reply = serve(linear(), code).post("1,2,3", CSV)
    assert (reply.status, reply.body) == (201, "é".encode())
    assert dict(reply.headers) == {"Content-Type": "text/csv; charset=utf-8", "X-A": "1, 2"}


def test_the_scikit_learn_containers_own_response(tmp_path):
    """In a process of its own, since the package changes the one that imports it."""
    packages = environment("sagemaker-containers")
    program = """
        from sagemaker_containers.beta.framework import encoders, worker
        def model_fn(model_dir): return None
        def input_fn(body, content_type): return encoders.decode(body, content_type)
        def predict_fn(data, model): return data * 2
        def output_fn(prediction, accept):
            return worker.Response(encoders.encode(prediction, accept), mimetype=accept)
        """
    client = f"""
import sys; sys.path.append({str(packages)!r})
from mimeserve.testing import Client
reply = Client(sys.argv[1]).post("[[1, 2]]", "application/json", "text/csv")
print(reply.status, reply.content_type, reply.body)
"""
    command = [sys.executable, "-c", client, make_folder(tmp_path, None, program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout == "200 text/csv; charset=utf-8 b'2,4\\n'\n", done.stderr
