"""Echo models, and what counts as a fault in their replies."""

import json
import tempfile
from functools import cache
from pathlib import Path

from mimeserve.testing import Client
from tests.support.folders import write

COLUMNS = {"a": "int64", "b": {"dtype": "float32", "default": 0}, "city": "str", "day": "datetime"}
SIGNATURES = {
    "bare": None,
    "tensor": {"tensor": {"dtype": "float32", "shape": [-1, 3]}},
    "columns": {"columns": COLUMNS},
}
# The limit is low, so that no picture or sound within it counts as slow.
_OF_FILES = {
    "pixels": {"max_elements": 10**6},
    "steps": {"max_elements": 10**6, "image": {"resize": 5, "crop": 4, "fast_decode": True}},
    "samples": {"max_elements": 10**6, "sample_rate": 8000},
}
# A library reads these, and its complaint is the explanation.
_BORROWED_PARSERS = ("npz", "parquet", "arrow", "safetensors", "image/")


def echo_folder(folder, model):
    config = {"handler": {"input": SIGNATURES[model]} if SIGNATURES.get(model) else _OF_FILES.get(model, {})}
    code = "def model_fn(model_dir): return lambda data: data"
    return write(folder, {"code/inference.py": code, "model-config.yaml": json.dumps(config)})


@cache
def _client(model):
    folder = tempfile.TemporaryDirectory(prefix="mimeserve-fuzz-")
    return Client(echo_folder(Path(folder.name), model)), folder  # the folder lasts as long as the cache


def post(model, body, headers):
    """The reply, which must be a 200 or a precise 4xx."""
    reply = _client(model)[0].post(body, headers=headers)
    if reply.status != 200:
        check_error(reply.status, reply.body)
        assert reply.content_type == "application/json", f"an error labelled {reply.content_type}"
    return reply


def check_error(status, body):
    error = json.loads(body)
    assert 400 <= status < 500, f"{status}: {error}"
    assert len(body) < 2048, f"an error of {len(body)} characters"
    assert error.get("code") == status, f"the code is not the status: {error}"
    assert all(error.get(key) and isinstance(error[key], str) for key in ("type", "message")), error
    if error["type"] == "body.unreadable":
        source = error["message"].rpartition("': ")[2] if error["message"].startswith("form ") else None
        media_type = (source or error["message"]).partition(": ")[0]
        assert any(name in media_type for name in _BORROWED_PARSERS), f"unexplained: {error['message']}"
