"""The model and the bodies that the benchmarks share."""

import io
import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
FORMATS = {"JSON": JSON, "CSV": CSV, "NPY": NPY}
WIDTH = 128
_SAVING = threading.Lock()  # servers start on two threads, and torch's seed and compiler are global


@cache
def model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)).eval()


def save_model(folder: Path, settings: str = "") -> Path:
    folder.mkdir(parents=True)
    with _SAVING:
        torch.jit.script(model()).save(str(folder / "model.pt"))
    if settings:
        (folder / "model-config.yaml").write_text(f"handler: {{{settings}}}")
    return folder


def check(prediction: Any, array: Any, who: str, net: torch.nn.Module | None = None) -> None:
    """Raise unless these are the model's values for `array`. V2 and the toolkit flatten them."""
    expected = (net or model())(torch.from_numpy(array)).detach().numpy()
    np.testing.assert_allclose(np.ravel(prediction), expected.ravel(), atol=1e-5, err_msg=who)


def floats(rows: int, columns: int = WIDTH) -> Any:
    return np.random.default_rng(0).standard_normal((rows, columns), dtype=np.float32)


def write(array: Any, content_type: str) -> bytes:
    if content_type == JSON:
        return json.dumps(array.tolist()).encode()
    if content_type == CSV:
        return "".join(",".join(map(repr, row)) + "\n" for row in array.tolist()).encode()
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def read(body: bytes, content_type: str) -> Any:
    if content_type == JSON:
        return np.array(json.loads(body))
    if content_type == CSV:
        return np.loadtxt(io.BytesIO(body), delimiter=",")
    return np.load(io.BytesIO(body))


def write_v2(array: Any) -> bytes:
    tensor = {"name": "input", "shape": array.shape, "datatype": "FP32", "data": array.ravel().tolist()}
    return json.dumps({"inputs": [tensor]}).encode()


def read_v2(body: bytes) -> Any:
    return json.loads(body)["outputs"][0]["data"]


def six_megabytes(array: Any, content_type: str) -> bytes:
    """A body of about that size, made by repeating the rows of `array`."""
    rows = len(array) * 6_000_000 // len(write(array, content_type))
    return write(np.resize(array, (rows, array.shape[1])), content_type)
