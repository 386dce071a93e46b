"""What `package --wheels` carries, with the real pip and an index of made-up wheels."""

import hashlib
import json
import logging
import os
import sys
from importlib import import_module, metadata

import pytest
from click.testing import CliRunner

from mimeserve.archives import wheels
from mimeserve.archives.packaging import package
from mimeserve.archives.requirements import Target, read
from mimeserve.archives.sources import open_model
from mimeserve.cli import main
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support import folders
from tests.support.folders import DOUBLING, wheel, write

HERE = f"3.{sys.version_info.minor}"
OTHER = Target("3.12" if HERE == "3.11" else "3.11", "manylinux_2_28_s390x")


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setattr(wheels, "ACCELERATORS", ("made-fast",))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield wheel(tmp_path / "index", "made_fast").parent
    for name in [name for name in sys.modules if name.startswith("made_")]:
        del sys.modules[name]


def packed(tmp_path, requirements, target, code=""):
    model = write(
        tmp_path / "m", {"code/inference.py": code + DOUBLING, "code/requirements.txt": requirements}
    )
    package(model, tmp_path / "m.mar", wheels=target)
    return tmp_path / "m.mar"


def members(archive):
    with open_model(archive) as folder:
        return folders.read(folder)


def carried(archive):
    packages = json.loads(members(archive)["mimeserve_wheels/index.json"])["packages"]
    return [
        package["wheel"].removesuffix(".whl").removesuffix("-py3-none-any") for package in packages.values()
    ]


def test_another_machines_wheels_are_chosen_by_its_markers_and_left_unused_here(tmp_path, index, caplog):
    needs = [
        "torch",
        "nvidia-nccl-cu12",
        f"made-binary<2; python_version == '{OTHER.python}' and platform_machine == 's390x'",
        f"absent; python_version == '{HERE}'",
        "absent; extra == 'other'",
        "made-extra; extra == 'more'",
    ]
    wheel(index, "made_top", needs=needs)
    wheel(index, "made_extra")
    for version, glibc in (("2.0", 17), ("1.5", 34), ("1.0", 17)):
        wheel(index, "made_binary", version, tag=f"py3-none-manylinux_2_{glibc}_s390x")
    lines = f"made_top[more]\nmade-binary\nabsent; python_version == '{HERE}'\n"
    archive = packed(tmp_path, lines, OTHER, "import made_extra")
    binary = "made_binary-1.0-py3-none-manylinux_2_17_s390x"
    assert carried(archive) == [binary, "made_extra-1.0", "made_fast-1.0", "made_top-1.0"]

    with caplog.at_level(logging.WARNING), Client(archive) as client:
        assert client.post("[1]", "application/json").json() == [2]
        with pytest.raises(ModuleNotFoundError):
            import_module("made_top")
    (line,) = caplog.messages
    assert f"are for {OTHER} and do not fit" in line and line.endswith("without made-binary, made-top")


def test_the_servers_packages_win_and_repackaging_keeps_the_rest(tmp_path, index, caplog):
    hidden = {"made_top/.libs/a.env": "", "made_top-1.0.data/purelib/made_data.py": ""}
    wheel(index, "made_top", needs=["six==0.1", "numpy<1"], files=hidden)
    wheel(index, "six", "0.1")
    first = packed(tmp_path, "made-top", Target(HERE), "import made_top, made_data")
    again = tmp_path / "again.tar.gz"
    assert "made-top, six" in package(first, again)
    before, after = members(first), members(again)
    assert "requirementsFile" not in json.loads(after.pop("MAR-INF/MANIFEST.json"))["model"]
    assert after.items() <= before.items() and len(after) == len(before) - 1
    assert "mimeserve_wheels/made-top/made_top/.libs/a.env" in after and "code/requirements.txt" not in after

    with Client(again) as client:
        assert client.post("[1]", "application/json").json() == [2]
        assert [each.version for each in metadata.distributions(name="six")] == [metadata.version("six")]
    (line,) = caplog.messages
    assert f"made-top asks for six==0.1, and the server has {metadata.version('six')}" in line
    assert "made-top asks for numpy<1" in line

    wheel(index, "made_top", "2.0")
    package(again, first, wheels=OTHER)
    assert carried(first) == ["made_fast-1.0", "made_top-2.0"]
    assert not [name for name in members(first) if "/six/" in name]


def test_a_requirement_with_no_wheel_or_another_hash_is_an_error(tmp_path, index):
    write(index, {"made_source-1.0.tar.gz": ""})
    with pytest.raises(LoadError, match=rf"(?s)wheels for {OTHER}.*found for made-source.*pip wheel"):
        packed(tmp_path, "made-source", OTHER)
    with pytest.raises(LoadError, match="HASHES"):
        packed(tmp_path, f"made-fast==1.0 \\\n    --hash=sha256:{hashlib.sha256().hexdigest()}", OTHER)
    assert not (tmp_path / "m.mar").exists()


def test_the_forms_of_a_requirements_file(tmp_path):
    own = "a-1-py3-none-any.whl"
    text = f"\ufeff# note\r\n--pre\r\n-r more/b.txt\r\n-c c.txt\r\n/opt/ml/model/{own}\r\nd[x]>1  # why\r\n"
    write(tmp_path, {"r.txt": text, "more/b.txt": f"./{own}\ne; sys_platform == 'win32'".encode("utf-16")})
    url = tmp_path.as_uri()
    lines = [line.text for line in read(tmp_path / "r.txt", tmp_path, tmp_path, OTHER)]
    assert lines == ["--pre", f"a @ {url}/more/{own}", f"-c {url}/c.txt", f"a @ {url}/{own}", "d>1"]


@pytest.mark.parametrize(
    ("requirement", "options", "status", "words"),
    [
        ("a", [], 0, "slower where orjson and pysimdjson are not installed. The server will need a package"),
        ("a", ["--python", "3.12"], 2, "add --wheels"),
        ("a", ["--wheels", "--python", "3.9"], 1, "expected 3.10 or later"),
        ("a", ["--wheels", "--platform", "linux"], 1, "expected a Linux wheel tag"),
        ("-e .", ["--wheels"], 1, "'-e .' is neither"),
        ("a @ git+file:///a", ["--wheels"], 1, "is neither"),
        ("-r requirements.txt", ["--wheels"], 1, "includes itself"),
    ],
)
def test_what_the_command_says(tmp_path, monkeypatch, requirement, options, status, words):
    monkeypatch.setattr("mimeserve.cli.packaging.clean_up_on_signals", lambda: None)
    model = write(tmp_path / "m", {"code/inference.py": DOUBLING, "code/requirements.txt": requirement})
    result = CliRunner().invoke(main, ["package", str(model), "-o", str(tmp_path / "m.mar"), *options])
    assert (result.exit_code, words in result.output) == (status, True), result.output
