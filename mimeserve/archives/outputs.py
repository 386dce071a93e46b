"""Writing a command's output file: never over an input, whole or not at all, and with a progress bar."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from ..handler.common.errors import LoadError
from .temporary import temporary_folder

Advance = Callable[[int], None]
"""Moves the bar by that many bytes."""


def find_same(output: Path, paths: Iterable[Path]) -> Path | None:
    """The first of `paths` that is the existing file `output`, under any name or link."""
    real = Path(os.path.realpath(output))  # a folder on its way may be made later
    if not real.exists():
        return None
    for path in paths:
        with suppress(OSError):  # a broken link, or a file that nobody here can read
            if path.samefile(real):
                return path
    return None


def model_paths(model: Path) -> Iterator[Path]:
    """Every file that the model's code may read: those of its folder, with links followed."""
    yield model
    seen = set()
    for folder, subfolders, names in os.walk(model, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
        seen.add(real)
        yield from (Path(folder, name) for name in names)


@contextmanager
def writing_whole(path: Path) -> Iterator[Path]:
    """Yields a private temporary path, and renames that file to `path` if the block succeeds."""
    if Path(os.path.realpath(path)).is_symlink():
        raise LoadError(f"{path} is a link that leads back to itself: remove it, or choose another output")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        raise LoadError(f"{path} is not a plain file, and would be replaced by one: choose another name")
    with temporary_folder(path.parent, is_hidden=True) as scratch:
        partial = Path(scratch, path.name)
        if path.exists():
            partial.touch(0o600)
        yield partial
        if path.exists():
            _copy_access(path, partial)
        partial.replace(path)


def _copy_access(old: Path, new: Path) -> None:
    """Nobody may read the new file who could not read the old one."""
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only its members may set a group, and only root an owner
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copystat(old, new)  # unlike copymode, it copies an access control list too
    os.utime(new)
    if new.stat().st_gid != status.st_gid:
        # The new file has another group, which gets only the access that everyone had.
        new.chmod(status.st_mode & 0o707 | (status.st_mode & 0o007) << 3)


@contextmanager
def progress_bar(label: str, size: int, is_shown: bool) -> Iterator[Advance]:
    if not (size and is_shown):
        yield lambda _: None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr, update_min_steps=size // 200) as bar:
        yield bar.update
