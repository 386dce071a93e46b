"""Reading a requirements file for another machine than this one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from ..handler.common.errors import LoadError

DEFAULT_PLATFORM = "manylinux_2_28_x86_64"

_PLATFORM = re.compile(r"(manylinux_2|musllinux_1)_(\d\d?)_(\w+)")
_OLD_PLATFORMS = {
    "manylinux2014": "manylinux_2_17",
    "manylinux2010": "manylinux_2_12",
    "manylinux1": "manylinux_2_5",
}
_FILE_OPTION = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")


@dataclass(frozen=True)
class Target:
    """The server's Python and platform."""

    python: str
    platform: str = DEFAULT_PLATFORM

    def __post_init__(self) -> None:
        if not re.fullmatch(r"3\.[1-9]\d(\.\d+)?", self.python):
            raise LoadError(f"--python: expected 3.10 or later, such as 3.12, found {self.python!r}")
        self._parts()

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def pip_options(self) -> list[str]:
        """pip matches --platform exactly, so list the tags of older C libraries too, whose wheels fit."""
        family, newest, machine = self._parts()
        names = [f"{family}_{minor}" for minor in range(int(newest), -1, -1)]
        names += [*(old for old, new in _OLD_PLATFORMS.items() if new in names), "linux"]
        platforms = [f"--platform={name}_{machine}" for name in names]
        return [f"--python-version={self.python}", "--implementation=cp", *platforms]

    def wants(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether the requirement's environment marker holds on the target."""
        full = ".".join(f"{self.python}.0".split(".")[:3])
        environment = {
            "extra": extra,
            "implementation_name": "cpython",
            "implementation_version": full,
            "os_name": "posix",
            "platform_machine": self._parts()[2],
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": full,
            "python_version": full.rpartition(".")[0],
            "sys_platform": "linux",
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)

    def _parts(self) -> tuple[str, ...]:
        start, _, rest = self.platform.partition("_")
        if not (match := _PLATFORM.fullmatch(f"{_OLD_PLATFORMS.get(start, start)}_{rest}")):
            raise LoadError(
                f"--platform: expected a Linux wheel tag, such as {DEFAULT_PLATFORM}, found {self.platform!r}"
            )
        return match.groups()


@dataclass(frozen=True)
class PipLine:
    """One line of a requirements file."""

    text: str
    """It has no environment marker, since pip would evaluate that for this machine."""
    requirement: Requirement | None = None

    @classmethod
    def of(cls, requirement: Requirement, options: str = "") -> "PipLine":
        source = f" @ {requirement.url}" if requirement.url else requirement.specifier
        return cls(f"{requirement.name}{source}{options}", requirement)


def read(
    file: Path, base: Path, model: Path, target: Target, parents: tuple[Path, ...] = ()
) -> Iterator[PipLine]:
    """The lines that hold for the target. Relative paths start at `base`."""
    if file.resolve() in parents:
        raise LoadError(f"{file} includes itself: remove that line")
    content = file.read_bytes()
    text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
    text = re.sub(r"(^|\s)#.*", "", text, flags=re.MULTILINE).replace("/opt/ml/model/", f"{model}/")
    for line in filter(None, map(str.strip, re.sub(r"\\\r?\n", " ", text).splitlines())):
        if option := _FILE_OPTION.fullmatch(line):
            other = base / option[2]
            if option[1] in ("-r", "--requirement"):
                yield from read(other, other.parent, model, target, (*parents, file.resolve()))
            else:
                yield PipLine(f"-c {other.as_uri()}")
        elif line.startswith("-") and not line.startswith(("-e", "--editable")):
            yield PipLine(line)
        else:
            named, mark, options = line.partition(" --")  # such as --hash
            if target.wants(requirement := _requirement(named.strip(), base)):
                yield PipLine.of(requirement, mark + options)


def _requirement(text: str, base: Path) -> Requirement:
    try:
        if text.endswith(".whl") and not re.match(r"[^/]*@", text):
            url = text if "://" in text else (base / text).as_uri()
            return Requirement(f"{parse_wheel_filename(Path(text).name)[0]} @ {url}")
        requirement = Requirement(text)
        if ".whl" in (requirement.url or ".whl"):
            return requirement
    except (InvalidRequirement, InvalidWheelFilename):
        pass
    raise LoadError(
        f"the requirement {text!r} is neither a package's name nor a wheel: "
        "build it with `pip wheel`, and list the file that this writes"
    )
