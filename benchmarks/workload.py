"""The model, the bodies and the way of timing that the benchmarks share."""

import io
import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
FORMATS = {"JSON": JSON, "CSV": CSV, "NPY": NPY}
WIDTH = 128


def save_model(folder: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(WIDTH, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)).eval()
    folder.mkdir(parents=True, exist_ok=True)
    torch.jit.script(model).save(str(folder / "model.pt"))
    return model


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


def take_turns(contestants: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds per call. Taking turns spreads the machine's noise evenly."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}
