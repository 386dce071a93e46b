"""In process and in the commands' workers: forked children end, and Ctrl-C gets through."""

import json
import subprocess
import sys

import pytest

from tests.support.folders import write
from tests.support.forking import FORK, HOOKS, PLACES, STATUSES
from tests.support.models import JSON

LINES = "application/jsonlines"
# In a process of its own, since a child that went on would go on as pytest.
CLIENT = f"""
import json, sys
from mimeserve.testing import Client

with Client(sys.argv[1]) as client:
    for place in {PLACES}:
        for how in {list(STATUSES)}:
            accept = "{LINES}" if place == "generator" else None
            print(json.dumps(client.post(json.dumps([5, place, how]), "{JSON}", accept).json()), flush=True)
"""
DOUBLING = f"""{FORK}
def model_fn(model_dir):
    def model(data):
        fork("exit"), fork("raise"), fork("return")
        return data * 2
    return model
"""
INTERRUPTED = """
import signal

def pieces():
    yield 1
    signal.raise_signal(signal.SIGINT)

def model_fn(model_dir):
    return lambda data: [7] if data[0] == 0 else pieces() if data[0] == 1 else list(pieces())
"""


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=120, check=True
    )


def test_a_child_of_a_hook_ends_in_process(tmp_path):
    printed = run("-c", CLIENT, write(tmp_path, {"code/inference.py": HOOKS})).stdout.splitlines()
    assert list(map(json.loads, printed)) == [[5, status] for _ in PLACES for status in STATUSES.values()]


def test_a_child_of_a_model_scores_no_rows(tmp_path):
    write(tmp_path, {"model/code/inference.py": DOUBLING, "in.csv": "1\n2\n3\n4\n"})
    files = (tmp_path / "model", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    run("-m", "mimeserve", "batch", *files, "--chunk-rows", "1")
    assert list(map(float, (tmp_path / "out.csv").read_text().split()[-4:])) == [2, 4, 6, 8]


@pytest.mark.parametrize(("body", "accept"), [("[1]", LINES), ("[1]", JSON), ("[2]", JSON)])
def test_ctrl_c_interrupts_a_prediction(serve, body, accept):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + INTERRUPTED
    client = serve(inference=code)
    with pytest.raises(KeyboardInterrupt):
        client.post(body, JSON, accept)
    assert client.post("[0]", JSON).json() == [7]


MERGED = f"""
import sys
from mimeserve.handler.hosts.local import LocalModel

model = LocalModel(sys.argv[1])
try:
    model([model.request(b"[[1]]", {{"Content-Type": "{JSON}"}}) for _ in range(2)])
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(
    ("act", "printed"), [("print(fork('exit'), flush=True)", "3"), ("raise KeyboardInterrupt", "interrupted")]
)
def test_a_merged_pass_keeps_a_childs_status_and_ctrl_c(tmp_path, act, printed):
    code = f"{FORK}\ndef model(x):\n    if len(x) > 1: {act}\n    return x\ndef model_fn(_): return model"
    write(tmp_path, {"code/inference.py": code, "model-config.yaml": "handler: {merge_batches: true}"})
    assert run("-c", MERGED, tmp_path).stdout.split() == [printed]
