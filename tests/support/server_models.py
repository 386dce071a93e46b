"""Models for the tests of our server, in this process and in its own."""

import time

from tests.support.folders import write

# Each row's sum, and how many rows were in its forward pass. A first cell of -1 waits, and -2 is refused.
_SUMS = """
import pathlib, time
import numpy as np
from mimeserve import RequestError

def model_fn(model_dir):
    def predict(rows):
        if rows[0, 0] == -1:
            pathlib.Path(model_dir, "busy").touch()
            while pathlib.Path(model_dir, "busy").exists():
                time.sleep(0.01)
        if rows[0, 0] == -2:
            raise RequestError("no", 409, type=f"csv.sent_{rows[0, 1]:.0f}")
        return np.stack([rows.sum(1), np.full(len(rows), len(rows), "float32")], 1)

    return predict
"""


SUMS_CONFIG = """
batchSize: 3
handler:
  input: {tensor: {dtype: float32, shape: [-1, 2]}}
  merge_batches: true
  max_queue: 4
"""


SUMS = {"code/inference.py": _SUMS, "model-config.yaml": SUMS_CONFIG, "example.json": "[[1, 2]]"}


# The body is a word that says what to do. Each leaves a file behind, and the reply is the worker's pid.
_FRAIL = """
import os, pathlib, re, time
import mimeserve, prometheus_client

CALLS = prometheus_client.Counter("own_calls", "Calls") if {counts} else None
HOME = pathlib.Path(__file__).parent

class Pieces(mimeserve.Serializer):
    media_type = "text/x-pieces"

    def encode(self, value, options):
        try:
            for _ in range(6):
                yield "x"
                time.sleep(0.5)
            time.sleep(600)
        finally:
            (HOME / "closed").touch()

def model_fn(model_dir):
    mimeserve.registry.register(Pieces())
    if (HOME / "broken").exists():
        raise OSError("no weights")
    if (HOME / "stuck").exists():
        time.sleep(600)

    def predict(word):
        word = word.strip()
        (HOME / f"ran.{{word}}").touch()
        if CALLS:
            CALLS.inc()
        if word == "hang":
            re.match("(a+)+$", "a" * 60 + "b")  # holds the GIL
        while word in ("wait", "die") and (HOME / f"ran.{{word}}").exists():
            time.sleep(0.01)
        if word == "die":
            os._exit(3)
        return os.getpid()

    return predict
"""


def frail_model(folder, config, counts=False):
    return write(folder, {"inference.py": _FRAIL.format(counts=counts), "model-config.yaml": config})


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


LOGGING_HOOKS = """
import logging, os

def model_fn(_):
    logging.getLogger(__name__).info("the hook has loaded")
    logging.getLogger(__name__).debug("a detail")
    logging.getLogger("own").setLevel(logging.DEBUG)
    logging.getLogger("own").debug("a detail from a logger with its own level")

def predict_fn(data, model):
    if data[0] == -1:
        os._exit(1)
    if data[0] == -2:
        return iter(["ab", "cde"])
    return data * (1 // int(data[0] != 0))
"""
