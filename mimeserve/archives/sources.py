"""Turn whatever a user calls a model (a folder, a lone file, a .mar, a .tar.gz) into a model folder."""

import gzip
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..handler.common.errors import LoadError
from ..handler.config.folder import Folder
from .temporary import temporary_folder

MAR_SUFFIX = ".mar"
TAR_SUFFIXES = (".tar.gz", ".tgz")
_UNPACKING_ERRORS = (OSError, EOFError, ValueError, RuntimeError, tarfile.TarError, zipfile.error, zlib.error)
_TWO_SUFFIXES = re.compile(r"(?i)\.(tar|pth?|pkl|pickle|joblib|sav)\.(tar|gz|z|bz2|xz|lzma|lz4)$")
_OF_A_MODEL = ("MAR-INF", "code", "*.py", "model-config.yaml", "serve.pkl")


@contextmanager
def open_model(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the model folder for `path`: a folder itself, or else a temporary one, removed on exit."""
    source = Path(path).absolute()
    if source.is_dir():
        yield source.resolve()
        return
    if not source.is_file():
        raise LoadError(f"{path} does not exist: expected a model folder, a model file, a .mar or a .tar.gz")
    with temporary_folder() as temporary:
        folder = temporary.resolve()
        if is_archive(source):
            _unpack(source, folder)
            yield without_wrapper(folder)
        else:
            (folder / source.name).symlink_to(source)
            yield folder


def is_archive(path: Path) -> bool:
    # By name, since TorchScript, torch.save and skops files are zip files too.
    return path.name.lower().endswith((MAR_SUFFIX, *TAR_SUFFIXES))


def archive_stem(path: Path) -> str:
    return path.with_suffix("").stem if _TWO_SUFFIXES.search(path.name) else path.stem


def _unpack(archive: Path, folder: Path) -> None:
    unpack = _unpack_zip if archive.name.lower().endswith(MAR_SUFFIX) else _unpack_tar
    try:
        unpack(archive, folder)
    except _UNPACKING_ERRORS as error:
        raise LoadError(f"cannot unpack {archive}: {error}") from error


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        for name in members.namelist():
            _inside(folder, name)
        members.extractall(folder)  # zipfile never makes links


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Make symbolic links last, so that nothing is written through one. Tar filters need Python 3.10.12."""
    links: dict[Path, str] = {}
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as members:
        for member in members:
            target = _inside(folder, member.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                target.mkdir(exist_ok=True)
            elif member.issym():
                links[target] = member.linkname
            elif member.islnk():
                os.link(_inside(folder, member.linkname), target)
            elif member.isfile() and (content := members.extractfile(member)):
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755 if member.mode & 0o100 else 0o644)
            else:
                raise ValueError(f"{member.name!r} is not a file, a folder or a link")
        # gzip's checksum, the only guard on the files' contents, comes after tar's end marker.
        while stream.read(1 << 20):
            pass
    for link, destination in links.items():
        link.symlink_to(destination)
    for link, destination in links.items():
        if not link.resolve().is_relative_to(folder):
            name = link.relative_to(folder).as_posix()
            raise ValueError(f"{name!r} links to {destination!r}, outside the model folder")


def _inside(folder: Path, name: str) -> Path:
    target = Path(os.path.normpath(folder / name))
    if not target.is_relative_to(folder):
        raise ValueError(f"{name!r} lies outside the model folder")
    return target


def without_wrapper(folder: Path) -> Path:
    """Step into an archive's only folder, as TorchServe does: the stock archiver's tgz has one."""
    entries = list(folder.iterdir())
    if len(entries) == 1 and entries[0].is_dir() and entries[0].name != "code":
        return entries[0]
    return folder


def archives_in_store(path: Path) -> list[Path]:
    """The archives in `path`. There are none unless it is a store: a folder of archives that is no model."""
    entries = (
        sorted(each for each in path.iterdir() if not each.name.startswith(".")) if path.is_dir() else []
    )
    archives = [each for each in entries if _is_archive_or_unpacked(each)]
    # A folder of nothing but archives is known without importing the loaders, which saves memory.
    return archives if archives == entries or (archives and not _is_model(path)) else []


def _is_archive_or_unpacked(path: Path) -> bool:
    return is_archive(path) if path.is_file() else os.access(path / "MAR-INF" / "MANIFEST.json", os.R_OK)


def _is_model(path: Path) -> bool:
    from ..handler.loaders.discovery import holds_model
    from ..handler.usercode.plugins import installed

    has_code = any(any(path.glob(pattern)) for pattern in _OF_A_MODEL) or Folder.at(path).program()
    return bool(has_code or holds_model(path) or installed())
