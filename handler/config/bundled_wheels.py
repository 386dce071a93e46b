"""The packages that `mimeserve package --wheels` put in an archive.

Each lies unpacked in a folder of its own, so a worker writes nothing and takes only those that it lacks.
"""

import json
import platform
import site
from functools import cache
from pathlib import Path
from typing import TypedDict

from ...serializers.base import is_installed
from ..common.errors import loading, log

FOLDER = "mimeserve_wheels"
INDEX = f"{FOLDER}/index.json"


class Package(TypedDict):
    wheel: str
    """The file that it came in, whose name says which machines it fits."""
    python: str
    needs: dict[str, str]
    """The versions that it accepts of each package that it depends on."""


class Index(TypedDict):
    target: str
    needs: dict[str, str]
    packages: dict[str, Package]


def use_bundled_wheels(model: Path) -> None:
    """Put the model's packages at the end of the import path, so that installed packages win."""
    if (model / INDEX).is_file():
        _use_once(model.resolve())  # TorchServe may reach the same folder through a symbolic link


@cache
def _use_once(model: Path) -> None:
    with loading(f"reading {INDEX}"):
        index: Index = json.loads((model / INDEX).read_bytes())
        lacking = {name: package for name, package in index["packages"].items() if not _version(name)}
        unfit = _unfit(lacking)
    used = {name: package for name, package in lacking.items() if name not in unfit}
    for name in used:
        site.addsitedir(str(model / FOLDER / name))
    is_installed.cache_clear()
    if unfit:
        libc = " ".join(platform.libc_ver())
        here = f"Python {platform.python_version()} on {platform.system()} {platform.machine()} {libc}"
        text = "mimeserve: the archive's wheels are for %s and do not fit %s, so it serves without %s"
        log.warning(text, index["target"], here.strip(), ", ".join(sorted(unfit)))
    _report_conflicts({"the model": index["needs"]} | {name: used[name]["needs"] for name in used}, unfit)


def _unfit(packages: dict[str, Package]) -> set[str]:
    """Those that cannot run here, and those that depend on one of them."""
    from packaging.specifiers import SpecifierSet
    from packaging.tags import sys_tags
    from packaging.utils import parse_wheel_filename

    tags = set(sys_tags())
    unfit = {
        name
        for name, package in packages.items()
        if tags.isdisjoint(parse_wheel_filename(package["wheel"])[3])
        or platform.python_version().rstrip("+") not in SpecifierSet(package["python"], prereleases=True)
    }
    while more := {name for name in packages.keys() - unfit if unfit & packages[name]["needs"].keys()}:
        unfit |= more
    return unfit


def _report_conflicts(needs: dict[str, dict[str, str]], unfit: set[str]) -> None:
    from packaging.specifiers import SpecifierSet

    conflicts = [
        f"{who} asks for {name}{versions}, and the server has {found or 'none'}"
        for who, wanted in needs.items()
        for name, versions in wanted.items()
        if name not in unfit
        and not ((found := _version(name)) and found in SpecifierSet(versions, prereleases=True))
    ]
    if conflicts:
        log.warning("mimeserve: the server's own packages are never replaced: %s", "; ".join(conflicts))


def _version(name: str) -> str | None:
    from importlib import metadata  # slow to import, and most models carry nothing

    return next((found.version for found in metadata.distributions(name=name)), None)
