"""Measure mimeserve against its targets. A full run also writes the published sections into docs/."""

import argparse
import os
import sys
import time
import warnings
from importlib import import_module

from benchmarks.report import Report

# The figures that a user decides by, which make up the results page.
PUBLISHED = ("http", "throughput", "fallbacks", "handlers", "workers")
PUBLISHED += ("tables", "table_servers", "batch", "embeddings", "photographs")
# These only print their tables, and fail the run on a missed target.
UNPUBLISHED = ("codecs", "pairs", "wheels", "overheads", "refusals", "memory", "replay")
SECTIONS = PUBLISHED + UNPUBLISHED


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick", action="store_true", help="few rounds: tries the harness, and proves no speed"
    )
    mode.add_argument("--publish", action="store_true", help="rewrite these sections of the results page")
    parser.add_argument(
        "--runs",
        type=int,
        metavar="N",
        help="repeat http, throughput, tables and table_servers (default: 3 when publishing, or else 1)",
    )
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r}: choose from {', '.join(SECTIONS)}")
    if arguments.publish and (unpublished := [name for name in arguments.sections if name in UNPUBLISHED]):
        parser.error(f"{unpublished[0]!r} is not on the results page: run it without --publish")
    should_publish = arguments.publish or not (arguments.quick or arguments.sections)

    # One model thread for everyone: torch is not imported yet, and each server inherits this.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.update(CUDA_VISIBLE_DEVICES="", OTEL_SDK_DISABLED="true", DO_NOT_TRACK="1")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.pop("PYTHONPATH", None)  # a TorchServe worker would prefer it to its archive's own mimeserve
    warnings.filterwarnings("ignore", "`torch.jit")

    # These import torch.
    from benchmarks.publish import publish
    from benchmarks.servers import ROOT

    report = Report(arguments.quick, arguments.runs or (3 if should_publish else 1))
    for name in arguments.sections or SECTIONS:
        section, start = import_module(f"benchmarks.{name}"), time.monotonic()
        report.begin(section.__doc__)
        section.run(report)
        if should_publish and name in PUBLISHED:
            publish(report, ROOT / "docs")
        print(f"\n({name} took {time.monotonic() - start:.0f} s)\n", file=sys.stderr)
    verdict = [f"MISSED: {each}" for each in report.missed] or ["Every target that was measured was met."]
    print(*verdict, sep="\n")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
