"""No command overwrites what it reads, shows a private output or leaves a partial one."""

import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from mimeserve.cli import main
from tests.support.folders import write
from tests.support.models import make_folder

FILES = [
    "data/jan.csv",
    "data/feb.csv",
    "data/2025/mar.csv",
    "shared/apr.csv",
    "model/rates.csv",
    "far/a.csv",
]


@pytest.fixture
def run(tmp_path, monkeypatch, batch_in_process):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    make_folder(tmp_path / "model", inference="def model_fn(_): return lambda data: data")
    write(tmp_path, dict.fromkeys([*FILES, "old.csv"], "1,2\n"))
    Path("data/linked").symlink_to("../shared")
    Path("model/linked").symlink_to("../far")
    Path("soft.csv").symlink_to("data/feb.csv")
    os.link("data/feb.csv", "hard.csv")
    os.link("old.csv", "old-too.csv")
    return lambda line: CliRunner().invoke(main, line.split())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", ["-o", "-o new.csv --rejects"])
@pytest.mark.parametrize("name", [*FILES[1:], "soft.csv", "hard.csv", "absent/../data/feb.csv"])
def test_batch_overwrites_no_input(run, flag, name):
    before = contents()
    result = run(f"batch model data {flag} {name}")
    assert (result.exit_code, contents()) == (1, before)
    assert "would be overwritten" in result.output


def test_the_rejects_are_not_the_output_by_another_name(run):
    assert "cannot hold the rejects too" in run("batch model data -o old.csv --rejects old-too.csv").output


def test_what_is_never_read_may_be_written_beside_the_input(run):
    for name in ["_scores.csv", "_scores.csv", "scores.csv"]:
        assert "Rows scored: 4," in run(f"batch model data -o data/{name}").output


@pytest.mark.parametrize("name", ["model/words.tar.gz", "far/words.tar.gz", "no/../model/words.tar.gz"])
def test_package_overwrites_no_file_of_the_model(run, name):
    with tarfile.open(os.path.normpath(name), "w:gz") as words:
        words.add("old.csv")
    before = contents()
    result = run(f"package model -o {name}")
    assert (result.exit_code, contents()) == (1, before)
    assert "would be overwritten" in result.output


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
@pytest.mark.parametrize(
    "line",
    [
        "batch model data -o o.csv",
        "batch model data -o o.parquet",
        "batch model data -o new.csv --rejects o.jsonl.gz",
        "package model -o o.mar",
        "package model -o o.tar.gz",
    ],
)
def test_a_replaced_output_keeps_its_mode_and_its_owners(run, line, mode):
    (output := Path(line.split()[-1])).write_text("earlier")
    output.chmod(mode)
    os.utime(output, (1, 1))
    if os.getuid() == 0:
        os.chown(output, 12345, 12345)
    before = output.stat()
    assert run(line).exit_code == 0
    after = output.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert output.read_bytes() != b"earlier" and after.st_mtime > 1


STUCK = """
import pathlib, time
def model_fn(_):
    pathlib.Path("started").touch()
    time.sleep(60)
"""


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("batch m.mar a.csv -o out/o.csv", signal.SIGHUP),
        ("batch m.mar a.csv -o out/o.csv", signal.SIGQUIT),
        ("check m.mar", signal.SIGHUP),
        ("replay m.mar a.csv", signal.SIGUSR1),
    ],
)
def test_a_signal_leaves_no_folder(run, tmp_path, line, number):
    make_folder(tmp_path / "stuck", inference=STUCK)
    assert run("package stuck -o m.mar").exit_code == 0
    write(tmp_path, {"a.csv": "1,2\n", "out/o.csv": "earlier"})
    Path("out/o.csv").chmod(0o600)
    # The signal may be ignored here, as under nohup, and a child would inherit that.
    program = f"import signal, mimeserve.cli as cli; signal.signal({int(number)}, signal.SIG_DFL); cli.main()"
    environment = os.environ | {"TMPDIR": str(tmp_path / "out")}
    with subprocess.Popen([sys.executable, "-c", program, *line.split()], env=environment) as process:
        while process.poll() is None and not Path("started").exists():
            time.sleep(0.02)
        partial = [path.stat().st_mode & 0o077 for path in Path("out").glob(".mimeserve-*/*")]
        process.send_signal(number)
    assert process.returncode == 1 and not any(partial)
    assert [path.name for path in Path("out").glob("*mimeserve*")] == []
    assert Path("out/o.csv").read_text() == "earlier"
