"""Sentence embeddings for many clients"""

import json
import random
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks import servers
from benchmarks.client import Endpoint
from benchmarks.report import Report
from benchmarks.throughput import CLIENTS, DELAY_MS, crowd
from benchmarks.timing import take_turns
from benchmarks.workload import JSON
from mimeserve.archives.packaging import stage
from tests.support.servers import Server

MODEL, TARGET = "sentence-transformers/all-MiniLM-L6-v2", 2
BY_HAND, MERGED = "by_hand", "merged"
WORDS = (
    "the a parcel arrived late and my order was never refunded although support promised to call on Monday"
)


def _sentences() -> list[str]:
    """One for each client, so that a reply to the wrong one is caught."""
    chooser = random.Random(0)
    return [" ".join(chooser.choices(WORDS.split(), k=chooser.randint(4, 16))) + "." for _ in range(CLIENTS)]


def _add(server: Server, source: Path, name: str) -> Endpoint:
    folder = server.folder / name
    if name == MERGED:
        copy = shutil.copytree(source, server.folder / "source")
        (copy / "model-config.yaml").write_text("handler: {merge_batches: true}")
        stage(copy, folder, name=name)
        server.register(name, folder, batch_size=CLIENTS, max_batch_delay=DELAY_MS)
    else:
        shutil.copytree(source, folder)
        shutil.copy(servers.HERE / "peers/embed_by_hand.py", folder)
        model = {"modelName": name, "modelVersion": "1.0", "handler": "embed_by_hand.py"}
        (folder / "MAR-INF").mkdir()
        (folder / "MAR-INF/MANIFEST.json").write_text(json.dumps({"runtime": "python", "model": model}))
        server.register(name, folder)
    return Endpoint(server.port, f"/predictions/{name}")


def _checker(expected: Any) -> Callable[[bytes], None]:
    return lambda body: np.testing.assert_allclose(
        np.float32(json.loads(body)), expected, atol=1e-5, strict=True
    )


def run(report: Report) -> None:
    files = ["*.json", "*.txt", "model.safetensors"]
    source = Path(snapshot_download(MODEL, allow_patterns=files, ignore_patterns=["onnx/*"]))
    sentences, total = _sentences(), CLIENTS * 5
    with Server() as server, ExitStack() as stack:
        with ThreadPoolExecutor() as threads:  # each load takes seconds, and so does this import
            loads = {name: threads.submit(_add, server, source, name) for name in (BY_HAND, MERGED)}
            from sentence_transformers import SentenceTransformer

            checks = list(map(_checker, SentenceTransformer(str(source)).encode(sentences)))
        crowds = {}
        for name, load in loads.items():
            endpoint = load.result()
            requests = [
                endpoint.post(json.dumps({"inputs": each}).encode(), JSON, JSON) for each in sentences
            ]
            crowds[name] = crowd(endpoint, requests, checks, total, stack)
        results = take_turns(crowds, report.rounds(5))
    caption = (
        f"Requests a second on TorchServe, from {CLIENTS} clients that each send a sentence of 4 to 16 words "
        f"to all-MiniLM-L6-v2. mimeserve merges batches of {CLIENTS}, with a delay of {DELAY_MS} ms. "
        "Every answer is compared with that of sentence-transformers."
    )
    report.table(caption, "By hand, one at a time", "mimeserve, merged", "Times faster", "Target")
    ratio = results.ratio(BY_HAND, MERGED)
    verdict = report.at_least("embeddings", ratio, TARGET)
    report.row(total / results.median(BY_HAND), total / results.median(MERGED), ratio, verdict)
