"""The lock of the development environment fits what the project asks for. `make lock` renews it."""

import configparser
import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.folders import ROOT


def lines(text):
    return [line for each in text.splitlines() if (line := each.partition("#")[0].strip())]


LOCK = lines((ROOT / "requirements-dev.lock").read_text())


def test_the_lock_holds_only_versions_and_no_gpu_package():
    assert [line for line in LOCK if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^:/@]+)?", line)] == []
    assert [line for line in LOCK if re.match("torch=|triton=|nvidia|cuda", line)] == []


def test_the_lock_meets_every_requirement():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    project, *wanted = lines((ROOT / "requirements-dev.txt").read_text())
    wanted += lines(setup["options"]["install_requires"])
    for extra in re.fullmatch(r"--editable \.\[(.*)\]", project)[1].split(","):
        wanted += lines(setup["options.extras_require"][extra])

    def for_this_python(texts):
        return [each for each in map(Requirement, texts) if not each.marker or each.marker.evaluate()]

    locked = {each.name: str(each.specifier).removeprefix("==") for each in for_this_python(LOCK)}
    locked["torch"] = re.search(r"TORCH \?= torch==(.*)", (ROOT / "Makefile").read_text())[1]
    for each in for_this_python(wanted):
        version = locked.get(canonicalize_name(each.name))
        assert version and version in each.specifier, f"{each} is locked at {version}: run `make lock`"
