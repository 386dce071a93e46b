"""Fetching the packages that an archive carries. `handler/config/bundled_wheels.py` puts them to use.

pip chooses each wheel, but the dependencies are followed here: pip would judge their markers by this
machine, and would fetch torch and CUDA.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from importlib import metadata
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ..handler.common.errors import LoadError
from ..handler.config.bundled_wheels import FOLDER, INDEX, Index, Package
from . import contents, requirements
from .contents import Files
from .requirements import PipLine, Target

ACCELERATORS = ("orjson>=3.9", "pysimdjson>=6")
CARRIED = ".carried"
"""Ends the name of a requirements file, so that no host gives it to pip."""

_LEFT_TO_THE_SERVER = re.compile(r"torch|numpy|triton|cuda-.*|nvidia-(?!ml-py).*")

Fetched = dict[str, tuple[Path, Package]]


def carry(files: Files, folder: Path, target: Target, scratch: Path) -> Files:
    """The model's files, with its requirements and the accelerators unpacked among them."""
    files = files | {name + CARRIED: files[name] for name in contents.requirement_files(files)}
    files = {name: path for name, path in files.items() if name + CARRIED not in files}
    lines = [
        line
        for name, path in files.items()
        if name.endswith(CARRIED)
        for line in requirements.read(path, (folder / name).parent, folder, target)
    ]
    place = folder / "code" if (folder / "code").is_dir() else folder
    fetched = _fetch(lines, target, place, scratch)
    accelerators = [PipLine.of(each) for each in map(Requirement, ACCELERATORS) if each.name not in fetched]
    fetched |= _fetch(accelerators, target, place, scratch)
    for name, (wheel, _) in fetched.items():
        files |= _unpack(wheel, f"{FOLDER}/{name}", scratch)
    index = Index(
        target=str(target),
        needs=_versions(line.requirement for line in lines if line.requirement),
        packages={name: package for name, (_, package) in sorted(fetched.items())},
    )
    (scratch / INDEX).write_text(json.dumps(index, indent=2) + "\n")
    return files | {INDEX: scratch / INDEX}


def _fetch(lines: list[PipLine], target: Target, place: Path, scratch: Path) -> Fetched:
    """Download the wheels, and repeat with their dependencies until none is missing."""
    lines = [line for line in lines if not line.requirement or _is_carried(line.requirement)]
    asked = [line.requirement for line in lines if line.requirement]
    while asked:
        wheels = _download(lines, target, place, scratch)
        found = {name: next(iter(metadata.distributions(path=[str(wheels[name])]))) for name in wheels}
        needs = _dependencies(found, asked, target)
        unmet = [
            each
            for each in filter(_is_carried, chain(*needs.values()))
            if _name(each) not in found or not each.specifier.contains(found[_name(each)].version, True)
        ]
        if not unmet:
            python = {name: found[name].metadata.get_all("Requires-Python", [""])[0] for name in found}
            return {
                name: (wheel, Package(wheel=wheel.name, python=python[name], needs=_versions(needs[name])))
                for name, wheel in wheels.items()
            }
        if not (more := [line for line in map(PipLine.of, unmet) if line not in lines]):
            raise LoadError(f"pip found no wheel of {unmet[0]} for {target}")
        lines += more
    return {}


def _dependencies(
    found: dict[str, metadata.Distribution], asked: list[Requirement], target: Target
) -> dict[str, list[Requirement]]:
    """What each package needs on the target, with the extras that anyone asks of it."""
    needs: dict[str, list[Requirement]] = {name: [] for name in found}
    pending = [*asked, *map(Requirement, found)]
    while pending:
        wanted = pending.pop()
        if (name := _name(wanted)) in found:
            for each in map(Requirement, found[name].requires or ()):
                if each not in needs[name] and any(target.wants(each, x) for x in ("", *wanted.extras)):
                    needs[name].append(each)
                    pending.append(each)
    return needs


def _download(lines: list[PipLine], target: Target, place: Path, scratch: Path) -> Files:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "requirements.txt").write_text("\n".join(line.text for line in lines), "utf-8")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-input"]
    command += [*target.pip_options(), f"--dest={folder}", f"--requirement={folder / 'requirements.txt'}"]
    pip = subprocess.run(command, cwd=place, capture_output=True, text=True, errors="replace")
    if pip.returncode:
        said = re.findall(r"(?m)^(?:ERROR: (?!Ignored)|    The user requested ).*", pip.stderr + pip.stdout)
        raise LoadError(
            f"pip could not fetch the wheels for {target}:\n"
            + "\n".join(said or [pip.stderr.strip()])
            + "\nPin versions that have wheels and agree with each other, "
            "or build a wheel with `pip wheel` and list its file in the requirements."
        )
    return {canonicalize_name(wheel.name.partition("-")[0]): wheel for wheel in folder.glob("*.whl")}


def _unpack(wheel: Path, prefix: str, scratch: Path) -> Files:
    """What pip would put in site-packages."""
    files = {}
    with zipfile.ZipFile(wheel) as members:
        for member in members.infolist():
            member.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
            if member.filename and not member.is_dir() and not re.match(r"[^/]+\.data/", member.filename):
                path = Path(members.extract(member, scratch / prefix))
                path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
                files[path.relative_to(scratch).as_posix()] = path
    return files


def _versions(needs: Iterable[Requirement]) -> dict[str, str]:
    versions: dict[str, SpecifierSet] = {}
    for each in needs:
        versions[_name(each)] = versions.get(_name(each), SpecifierSet()) & each.specifier
    return {name: str(accepted) for name, accepted in versions.items()}


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _is_carried(requirement: Requirement) -> bool:
    return not _LEFT_TO_THE_SERVER.fullmatch(_name(requirement))
