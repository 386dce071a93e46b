"""Bodies past each default limit: `python -m benchmarks.limits`. Linux only.

Each must get its 413 within 2 seconds and 1 GB above idle memory, and the next request must be served.
"""

import gzip
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.growth import memory
from mimeserve.testing import Client

JSON, MB = "application/json", 2**20
MODEL = "import numpy\ndef model_fn(_): return lambda n: numpy.linspace(0, 1, n[0], dtype='f4')"


def written(write: Callable[[io.BytesIO], object]) -> bytes:
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def bodies() -> dict[str, tuple[bytes, str]]:
    import pyarrow as pa
    from PIL import Image
    from pyarrow import feather, parquet
    from scipy import sparse

    def packed(write: Callable[..., Any], column: Any, **options: Any) -> tuple[bytes, str]:
        return written(lambda file: write(pa.table({"x": column}), file, compression="zstd", **options)), ""

    zeros = np.zeros(40 * MB)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(10_000, "i4"), ["x" * MB])
    return {
        "body": (b"[" + b"0," * (33 * MB) + b"0]", JSON),
        "gzip": (gzip.compress(b" " * (100 * MB), 6) * 20, "gzip"),
        "NPZ": (written(lambda file: np.savez_compressed(file, zeros)), ""),
        "NPZ of bytes": (written(lambda file: np.savez_compressed(file, np.zeros(90_000_000, "u1"))), ""),
        "sparse": (written(lambda file: sparse.save_npz(file, sparse.csr_matrix((2, 10**9)))), ""),
        "Parquet": packed(parquet.write_table, zeros),
        "Parquet of text": packed(parquet.write_table, repeated, store_schema=False),
        "Arrow": packed(feather.write_feather, zeros),
        "image": (written(lambda file: Image.new("1", (20_000, 20_000)).save(file, "PNG")), ""),
        "depth": (b"[" * (6 * MB), JSON),
        "depth at the end": (b"[" + b"[0]," * (15 * MB) + b"[" * 200 + b"]" * 201, JSON),
        "depth after 6 MB": (b"[" + b"[0]," * 1_500_000 + b"[" * 200 + b"]" * 201, JSON),
        "number": (b"[" + b"9" * (6 * MB) + b"]", JSON),
        "number at the end": (b"[" + b"0," * (30 * MB) + b"9" * 5000 + b"]", JSON),
        "cell": (b"x" * (60 * MB), "text/csv"),
        "reply": (b"[30000000]", JSON),  # over 300 MB as JSON
    }


def measure(folder: Path, label: str) -> dict[str, Any]:
    client, body = Client(folder), (folder / "body").read_bytes()
    idle, start = memory("VmRSS"), time.perf_counter()
    headers = {"Content-Encoding": "gzip"} if label == "gzip" else {}
    reply = client.post(body, JSON if headers else label or None, headers=headers)
    return {
        "seconds": time.perf_counter() - start,
        "megabytes": (memory("VmHWM") - idle) / 1e6,
        "type": reply.json()["type"] if reply.status == 413 else f"status {reply.status}",
        "serves": client.post("[2]", JSON).json() == [0, 1],
    }


def main() -> int:
    if sys.argv[1:]:
        print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
        return 0
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inference.py").write_text(MODEL)
        for name, (body, label) in bodies().items():
            Path(folder, "body").write_bytes(body)
            command = [sys.executable, "-m", "benchmarks.limits", folder, label]
            seconds, megabytes, code, serves = json.loads(subprocess.check_output(command)).values()
            is_met = seconds < 2 and megabytes < 1000 and code.startswith("limit.") and serves
            failed |= not is_met
            print(
                f"{name:18} {code:26} {seconds:5.2f} s {megabytes:5.0f} MB  {'met' if is_met else 'MISSED'}"
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
