"""Run fuzz targets one after another. Exits with 1 if any finds a fault.

build/fuzz/TARGET holds the corpus, which later runs build on, and the last run's log and findings.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

from tests.fuzz.oracle import SIGNATURES, echo_folder
from tests.fuzz.targets import TARGETS
from tests.support.folders import ROOT
from tests.support.servers import AsgiServer

NAMES = [*TARGETS, "http"]
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
GRACE_SECONDS = 120


def run(command, folder, seconds, cwd=ROOT):
    """Its output. A failure that leaves no input behind is a finding too."""
    with (folder / "log").open("a+", errors="replace") as log:
        start, status = log.tell(), "a time-out"
        env = {**os.environ, "no_proxy": "127.0.0.1"}
        with suppress(subprocess.TimeoutExpired):
            limit = seconds + GRACE_SECONDS
            status = subprocess.call(command, stdout=log, stderr=log, cwd=cwd, env=env, timeout=limit)
        log.seek(start)
        output = log.read()
    if status and not any((folder / "findings").iterdir()):
        (folder / "findings" / "failure").write_text(f"ended with {status}\n{output[-20_000:]}")
    return output


def fuzz_parser(name, folder, seconds):
    (folder / "corpus").mkdir(exist_ok=True)
    output = run([sys.executable, "-m", "tests.fuzz.worker", name, folder, str(seconds)], folder, seconds)
    return sum(map(int, re.findall(r"number_of_executed_units: (\d+)", output)))


def fuzz_http(folder, seconds):
    """The time is shared among the models, each of which has an OpenAPI document of its own."""
    executions, share = 0, max(seconds // len(SIGNATURES), 1)
    for model in SIGNATURES:
        with AsgiServer(echo_folder(folder / model, model)) as server:
            command = [ROOT / ".envs/schemathesis/bin/schemathesis", "run", f"{server.url}/openapi.json"]
            command += ["--url", server.url, "--checks", CHECKS, "--max-time", str(share), "--no-color"]
            output = run(command, folder, share, cwd=folder)
        executions += sum(map(int, re.findall(r"(\d+) generated", output)))
    return executions


def fuzz(name, seconds):
    """Whether it ran and found nothing."""
    folder, start = ROOT / "build" / "fuzz" / name, time.monotonic()
    shutil.rmtree(folder / "findings", ignore_errors=True)
    (folder / "findings").mkdir(parents=True)
    (folder / "log").write_text("")
    executions = fuzz_http(folder, seconds) if name == "http" else fuzz_parser(name, folder, seconds)
    findings = sorted(path for path in (folder / "findings").iterdir() if not path.suffix)
    summary = f"{name}: {time.monotonic() - start:.0f} s, {executions:,} executions, {len(findings)} findings"
    print(summary, *(f"  {path.relative_to(ROOT)}" for path in findings), sep="\n", flush=True)
    return executions > 0 and not findings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    arguments = parser.parse_args()
    if arguments.seconds < 1 or not set(arguments.targets) <= set(NAMES):
        parser.error(f"expected at least one second, and targets among {', '.join(NAMES)}")
    passed = [fuzz(name, arguments.seconds) for name in arguments.targets or NAMES]
    sys.exit(0 if all(passed) else 1)
