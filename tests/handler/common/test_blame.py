"""A status follows from an exception's type and origin, never from a client's or a hook's words."""

import json

import pytest

from tests.support.models import CSV, JSON, check_error

WORDS = ["out of memory", "can't allocate", "CUDA out of memory", "enable_categorical", "shape", "dtype"]
READING = "import torch\ndef model_fn(_): return len\ndef input_fn(body, content_type):\n    {}"
HANDLER = "import torch\ndef handle(rows, context):\n    if rows:\n        body = rows[0]['body']\n        {}"
WITHOUT_MEMORY = [
    "bytearray(2**60)",
    "torch.empty(2**60)",
    "torch.jit.CompilationUnit('def f(n: int): return torch.empty([n])\\n').f(2**60)",
    "raise torch.cuda.OutOfMemoryError('no')",
    "raise OSError(__import__('errno').ENOMEM, 'no')",
]


@pytest.mark.parametrize("statement", ["float(body)", "raise RuntimeError(body)", "torch.device(body)"])
def test_a_bodys_words_choose_no_status(serve, statement):
    hooks, handler = serve(inference=READING.format(statement)), serve(handler_py=HANDLER.format(statement))
    for words in WORDS:
        check_error(hooks.post(words, CSV), 400, "hook.unreadable")
        check_error(handler.post(words, CSV), 503, "server.failed")


@pytest.mark.parametrize("statement", WITHOUT_MEMORY)
def test_a_real_lack_of_memory(serve, statement):
    check_error(serve(inference=READING.format(statement)).post("1", CSV), 500, "server.failed")
    check_error(serve(handler_py=HANDLER.format(statement)).post("1", CSV), 507, "server.failed")


def test_a_requests_id_chooses_no_status(serve):
    client = serve(handler_py=HANDLER.format("raise KeyError(1)"))
    request = client.model.request(b"1", {"Content-Type": CSV})
    request.caller_id = "CUDA-7"
    (response,) = client.model([request])
    assert (response.status, "CUDA-7" in response.error.message) == (503, True)


@pytest.mark.parametrize(
    "statement",
    [
        "raise OSError(text)",
        "raise ValueError(text)",
        "raise AttributeError(text)",
        "int(text)",
        "open(text)",
    ],
)
def test_words_in_a_models_failure_are_no_refusal(serve, statement):
    code = f"def model_fn(_): return model\ndef model(data):\n    text = str(data['a'][0])\n    {statement}"
    signature = {"columns": {"a": "str", "b": "float32"}}
    client = serve(inference=code, config={"handler": {"input": signature}})
    for words in [*WORDS, "Can only use .str accessor", "Guard failed"]:
        reply = client.post(json.dumps([{"a": words, "b": 1}]), JSON)
        check_error(reply, 500, "server.failed", words)


def test_a_models_own_words_earn_no_second_call(serve):
    code = """
    import torch
    class Picky(torch.nn.Module):
        def forward(self, x):
            assert not x.is_floating_point(), "the dtype table is missing"
            return x
    def model_fn(_): return Picky()
    """
    check_error(serve(inference=code).post("[1, 2]", JSON), 500, "server.failed", "table is missing")
