"""On a real server, a merged reply is the lone reply, and so holds nothing of another client."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.models import JSON, make_folder

PARQUET = "application/vnd.apache.parquet"
CONFIG = {"batchSize": 2, "maxBatchDelay": 300, "handler": {"merge_batches": True}}
# The width of a request chooses the result. The largest pass of each width is noted in a file's name.
MODEL = """
import pathlib
import numpy as np, pandas as pd, torch

RESULTS = {{
    1: lambda ids: pd.DataFrame({{"y": pd.Categorical([["mine", "secret"][each] for each in ids])}}),
    2: lambda ids: pd.DataFrame({{"y": [[2**53 + 1, None][each] for each in ids]}}),
    3: lambda ids: np.array([[5, "secret"][each] for each in ids]),
    4: lambda ids: torch.tensor([[1.5, 77.25][each] for each in ids]),
}}

def model_fn(_):
    def predict(rows):
        pathlib.Path({notes!r}, f"{{rows.shape[1]}} wide, {{len(rows)}} rows").touch()
        return RESULTS[rows.shape[1]](rows[:, 0])
    return predict
"""
SAVES = """
import io

def output_fn(prediction, accept):
    torch.save(prediction, file := io.BytesIO())
    return file.getvalue()
"""


@pytest.fixture
def start(served, tmp_path):
    code = MODEL.format(notes=str(tmp_path))
    return lambda hooks="": served(make_folder(tmp_path / "m", inference=code + hooks, config=CONFIG))


def beside_a_neighbour(endpoint, notes, width, accept):
    """The reply to the row of zeros, when it has shared a pass with a row of ones."""
    bodies = [json.dumps([[cell] * width]) for cell in (1, 0)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            replies = list(pool.map(lambda body: endpoint.post(body, JSON, accept), bodies))
            if (notes / f"{width} wide, 2 rows").exists():
                assert replies[1].status == 200
                return replies[1].body
    pytest.fail("no batch was merged")


def test_a_neighbour_changes_no_category_and_no_type(start, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    with start() as endpoint:
        categories, integer, number = (
            beside_a_neighbour(endpoint, tmp_path, *each) for each in [(1, PARQUET), (2, JSON), (3, JSON)]
        )
    assert parquet.read_table(io.BytesIO(categories))["y"].chunk(0).dictionary.to_pylist() == ["mine"]
    assert (integer, number) == (b'[{"y":9007199254740993}]', b"[5]")


def test_a_saved_tensor_has_no_neighbour_in_its_storage(start, tmp_path):
    with start(SAVES) as endpoint:
        saved = torch.load(io.BytesIO(beside_a_neighbour(endpoint, tmp_path, 4, "application/octet-stream")))
    assert (saved.tolist(), saved.untyped_storage().nbytes()) == ([1.5], 4)
