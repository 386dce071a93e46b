"""What checking a signature adds to a 1,000-row JSON request: `python -m benchmarks.signature`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.workload import JSON, WIDTH, floats, save_model, take_turns, write
from mimeserve.testing import Client

SETTINGS = f"handler: {{input: {{tensor: {{dtype: float32, shape: [-1, {WIDTH}]}}}}}}"


def main() -> int:
    torch.set_num_threads(1)
    body = write(floats(1000), JSON)
    with tempfile.TemporaryDirectory() as scratch:
        save_model(Path(scratch))
        plain = Client(scratch)
        Path(scratch, "model-config.yaml").write_text(SETTINGS)
        calls = {
            "plain": partial(plain.post, body, JSON),
            "signed": partial(Client(scratch).post, body, JSON),
        }
        assert calls["plain"]().json() == calls["signed"]().json()
        without, checked = take_turns(calls, 101).values()
    print(f"{without * 1e3:.2f} ms without, {checked * 1e3:.2f} ms with: {checked / without - 1:+.1%}")
    return 0 if checked < 1.05 * without else 1


if __name__ == "__main__":
    sys.exit(main())
