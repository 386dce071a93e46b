"""The expected answers and translations are those of the pipelines of transformers 4.57."""

import json

import pytest
import transformers

from mimeserve.archives.packaging import stage
from tests.support.models import CSV, JSON
from tests.support.servers import AsgiServer, Server, sagemaker_container

SQUAD, T5, GPT2 = (
    "distilbert/distilbert-base-cased-distilled-squad",
    "google-t5/t5-small",
    "distilbert/distilgpt2",
)
CONTEXT = (
    "Zoë Müller founded the Amazonian Institute in Manaus in 1987. "
    + "The weather was mild and the markets were quiet that year. " * 45
    + "Its director today is Paulo Ferreira, a botanist."
)
GREEDY = {"do_sample": False, "max_new_tokens": 16}


def ask(endpoint, inputs, stream=False, **parameters):
    return endpoint.post(json.dumps({"inputs": inputs, "parameters": parameters, "stream": stream}), JSON)


def pieces(reply):
    assert reply.content_type.startswith("text/event-stream"), reply.body
    return [json.loads(line[5:])["token"]["text"] for line in reply.body.splitlines() if line]


def test_questions_on_a_long_context(download, serve):
    found = ask(serve(download(SQUAD)), {"question": "Who founded it?", "context": CONTEXT}, top_k=4).json()
    assert found[:2] == [
        {"score": pytest.approx(0.88954, abs=1e-4), "start": 0, "end": 10, "answer": "Zoë Müller"},
        {"score": pytest.approx(0.09816, abs=1e-4), "start": 2739, "end": 2753, "answer": "Paulo Ferreira"},
    ]


@pytest.mark.parametrize("host", ["asgi", "torchserve", "toolkit"])
def test_hf_task_picks_the_task(download, tmp_path, host):
    env, folder = {"HF_TASK": "translation_en_to_fr"}, download(T5)
    if host == "asgi":
        server = AsgiServer(folder, env=env)
    elif host == "torchserve":
        stage(folder, tmp_path, name="model")
        server = Server({"model": tmp_path}, env=env)
    else:
        for file in folder.iterdir():
            (tmp_path / file.name).hardlink_to(file)
        (tmp_path / "code").mkdir()
        (tmp_path / "code/inference.py").write_text("from mimeserve.sagemaker import model_fn, transform_fn")
        server = sagemaker_container(tmp_path, env=env)
    with server:
        endpoint = server.endpoint() if host == "asgi" else server.endpoint("model")
        assert endpoint.post("Text\nGood day .", CSV, JSON).json() == [{"translation_text": "Bonjour ."}]
        (whole,) = ask(endpoint, "The house is big.", num_beams=1).json()
        assert (
            "".join(pieces(ask(endpoint, "The house is big.", True, num_beams=1)))
            == whole["translation_text"]
        )
        assert ask(endpoint, CONTEXT, max_new_tokens=4, num_beams=1).status == 200  # past 512 tokens


def test_stop_strings(download, serve):
    reply = ask(serve(download(GPT2)), "Hello", stop_strings=[" time"], **GREEDY)
    assert reply.json() == [{"generated_text": "Hello The first time"}]


@pytest.mark.parametrize("prompt", ["Once upon a time", "😀😀😀😀😀😀", "日本語、日本語、日本語、"])
def test_generated_text_streams(download, serve, prompt):
    endpoint = serve(download(GPT2))
    (whole,) = transformers.pipeline("text-generation", download(GPT2))(prompt, **GREEDY)
    assert ask(endpoint, prompt, **GREEDY).json() == [whole]
    found = pieces(ask(endpoint, prompt, True, **GREEDY))
    assert len(found) > 5
    assert "".join(found) == whole["generated_text"]
