"""How decoding grows with the body: `python -m benchmarks.growth [MB ...]`. Linux only.

Each body is read in a fresh process. Exits 1 if a byte of a larger body costs clearly more time or memory.
"""

import argparse
import gzip
import io
import json
import math
import re
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mimeserve import decode, encode
from mimeserve.handler.common.messages import Request
from mimeserve.handler.common.transport import inflate
from mimeserve.serializers.limits import Limits

GZIP, SPARSE = "application/json (gzip)", "application/x-npz; sparse=csr"
ROOMY = Limits(body_bytes=2**28)  # for what gzip unpacks to
# Pictures of noise, kept nearly whole, so that 60 MB is within the default limits.
IMAGE_SETTINGS = {
    "image/jpeg": {"quality": 100, "subsampling": 0},
    "image/png": {"compress_level": 1},
    "image/webp": {"lossless": True, "quality": 0, "method": 0},
}
FORMATS = [
    *(
        "application/json",
        GZIP,
        "text/csv",
        "text/tab-separated-values",
        "application/jsonlines",
        "text/plain",
    ),
    *("application/x-npy", "application/x-npz", SPARSE, "application/x-safetensors"),
    *(f"application/vnd.apache.{name}" for name in ("parquet", "arrow.stream", "arrow.file")),
    *IMAGE_SETTINGS,
]
# Ten times the body would give 10 if growth were quadratic. Leaving the processor's cache gives a few.
MOST_GROWTH = 4
# Below these, a measurement is of the allocator and the cache more than of the decoder.
LEAST_NS, LEAST_BYTES = 1.0, 1.0


def write(format: str, values: int) -> bytes:
    random = np.random.default_rng(0)
    if format.startswith("image/"):
        from PIL import Image

        side, buffer = math.isqrt(values // 3), io.BytesIO()
        picture = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        picture.save(buffer, format[6:], **IMAGE_SETTINGS[format])
        return buffer.getvalue()
    if format == "text/plain":
        return b"word " * values
    rows = random.random((values // 16, 16), np.float32)
    if format == GZIP:
        return gzip.compress(encode(rows, "application/json")[0], 1)
    return encode(rows, format)[0]


def reader(format: str) -> Callable[[bytes], Any]:
    if format == GZIP:
        return lambda body: decode(
            inflate(Request(body, {"content-encoding": "gzip"}, "", None), ROOMY), "application/json"
        )
    return partial(decode, content_type=format)


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(format: str, folder: Path) -> tuple[float, float]:
    """Nanoseconds, and bytes of peak resident memory, for each byte of the body."""
    read, body = reader(format), (folder / "body").read_bytes()
    read((folder / "small").read_bytes())  # imports are not the body's cost
    before = memory("VmRSS")
    seconds = timeit.timeit(partial(read, body), number=1)
    peak = memory("VmHWM") - before
    if seconds < 0.5:
        seconds = min(timeit.repeat(partial(read, body), number=1, repeat=3))
    return seconds * 1e9 / len(body), peak / len(body)


def costs(format: str, sizes: list[float], folder: Path) -> list[list[float]]:
    (folder / "small").write_bytes(write(format, 480))
    bytes_per_value = len(write(format, 160_000)) / 160_000
    results = []
    for size in sizes:
        (folder / "body").write_bytes(write(format, int(size * 1e6 / bytes_per_value)))
        command = [sys.executable, "-m", "benchmarks.growth", "--measure", format, str(folder)]
        results.append(json.loads(subprocess.check_output(command)))
    return results


def grows(per_byte: list[float], least: float) -> bool:
    return any(b > MOST_GROWTH * max(a, least) for a, b in pairwise(per_byte))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=float, default=[0.6, 6, 60], metavar="MB")
    parser.add_argument("--only", default="", help="the formats whose name matches this pattern")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure[0], Path(arguments.measure[1]))))
        return 0
    sizes, failed = sorted(arguments.sizes), False
    print(f"At {', '.join(f'{size:g}' for size in sizes)} MB: ns per byte | peak bytes per byte")
    with tempfile.TemporaryDirectory() as scratch:
        for format in filter(re.compile(arguments.only).search, FORMATS):
            times, peaks = map(list, zip(*costs(format, sizes, Path(scratch)), strict=True))
            is_bad = grows(times, LEAST_NS) or grows(peaks, LEAST_BYTES)
            failed |= is_bad
            cells = " |".join("".join(f"{cost:7.1f}" for cost in each) for each in (times, peaks))
            print(f"{format:36}{cells}{'  superlinear' * is_bad}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
