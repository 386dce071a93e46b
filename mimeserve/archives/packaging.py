"""Write a model as a self-contained .mar or model.tar.gz, or lay the same files out in a folder."""

import io
import json
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..handler.common.errors import LoadError, loading
from ..handler.config import bundled_wheels
from ..handler.config.folder import Folder
from . import bundling, contents, validation
from .adapters import with_base_model
from .contents import Files
from .outputs import Advance, find_same, progress_bar, writing_whole
from .requirements import Target
from .sources import MAR_SUFFIX, TAR_SUFFIXES, open_model
from .temporary import temporary_folder
from .wheels import carry

LARGE_FILE = 1 << 20
LARGE_MODEL = 50_000_000


def package(
    source: Path, output: Path, *, name: str | None = None, version: str = "1.0", wheels: Target | None = None
) -> str:
    """Write `output`, whole or not at all. Its extension picks the format, its stem the default name.

    Returns what to tell the user about the packages that it carries or lacks.
    """
    suffixes = (MAR_SUFFIX, *TAR_SUFFIXES)
    suffix = next((suffix for suffix in suffixes if output.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise LoadError(f"cannot tell what to write to {output}: expected a .mar or a .tar.gz")
    if find_same(output, [source]):
        raise LoadError(f"{output} is the model itself: choose another output")
    write = _write_mar if suffix == MAR_SUFFIX else _write_tar
    with (
        open_model(source) as folder,
        _archive_files(source, folder, name or output.name[: -len(suffix)], version, wheels) as files,
    ):
        if same := find_same(output, files.values()):
            raise LoadError(f"{same} is part of the model, and would be overwritten: choose another output")
        validation.check_settings(Folder.at(folder))
        validation.check_names(files)
        files = validation.without_secrets(files)
        size = sum(path.stat().st_size for path in files.values())
        bar = progress_bar(f"Packing {size / 1e6:,.0f} MB", size, is_shown=size >= LARGE_MODEL)
        with writing_whole(output) as partial, bar as advance:
            write(files, partial, advance)
        return _summary(files)


def stage(source: Path, folder: Path, *, name: str, version: str = "1.0") -> None:
    """Lay out in `folder`, which is new or empty, what `package` would put in an archive."""
    if folder.exists() and any(folder.iterdir()):
        raise LoadError(f"cannot lay out {source} in {folder}, which is not empty")
    with open_model(source) as opened, _archive_files(source, opened, name, version) as files:
        for member, path in files.items():
            target = folder / member
            target.parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(path, target)


@contextmanager
def _archive_files(
    source: Path, folder: Path, name: str, version: str, wheels: Target | None = None
) -> Iterator[Files]:
    with temporary_folder() as scratch:
        files = contents.model_files(folder)
        contents.require_servable(source, folder, files)
        script = contents.score_script_keys(Folder.at(folder), files)
        Folder.at(folder).config()  # TorchServe would fail on bad YAML before our handler could explain
        files = bundling.complete(with_base_model(files, Folder.at(folder), scratch), scratch)
        files = carry(files, folder, wheels, scratch) if wheels else files | contents.carried_files(folder)
        manifest, handler = Path(scratch, "manifest"), Path(scratch, "handler")
        manifest.write_text(contents.manifest(files, name=name, version=version, **script))
        handler.write_text(contents.HANDLER_SOURCE)
        files.pop(contents.MANIFEST, None)
        yield {contents.MANIFEST: manifest, contents.HANDLER: handler, **contents.bundled_source(), **files}


def _summary(files: Files) -> str:
    if bundled_wheels.INDEX in files:
        with loading(f"reading {bundled_wheels.INDEX}"):
            index: bundled_wheels.Index = json.loads(files[bundled_wheels.INDEX].read_bytes())
            said = f"It carries {', '.join(index['packages'])}, for {index['target']}."
    else:
        said = "JSON and CSV will be several times slower where orjson and pysimdjson are not installed."
    if contents.REQUIREMENTS in files:
        said += f" The server will need a package index for {contents.REQUIREMENTS}."
    return said if bundled_wheels.INDEX in files else f"{said} --wheels puts these packages in the archive."


def _link_or_copy(path: Path, target: Path) -> None:
    """A hard link outlives an unpacked archive, and loaders that refuse symbolic links accept it."""
    if path.stat().st_size >= LARGE_FILE:
        with suppress(OSError):  # another file system, or somebody else's file
            os.link(path.resolve(), target)
            return
    shutil.copy(path, target)


def _write_mar(files: Files, output: Path, advance: Advance) -> None:
    with zipfile.ZipFile(output, "w") as archive:
        for name, path in files.items():
            member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
            member.compress_type = zipfile.ZIP_DEFLATED if _worth_deflating(path) else zipfile.ZIP_STORED
            with _ReportingFile(path, advance) as file, archive.open(member, "w") as packed:
                shutil.copyfileobj(file, packed)


def _write_tar(files: Files, output: Path, advance: Advance) -> None:
    # A gzip stream has one level, so the largest file decides.
    largest = max(files.values(), key=lambda path: path.stat().st_size)
    with tarfile.open(output, "w:gz", compresslevel=6 if _worth_deflating(largest) else 0) as archive:
        for name, path in files.items():
            status = path.stat()
            member = tarfile.TarInfo(name)
            member.size, member.mtime = status.st_size, int(status.st_mtime)
            member.mode = 0o755 if status.st_mode & 0o100 else 0o644  # the server runs as another user
            with _ReportingFile(path, advance) as file:
                archive.addfile(member, file)


def _worth_deflating(path: Path) -> bool:
    """Judge a large file by a sample. Float weights are slow to compress, and shrink by a few percent."""
    size = path.stat().st_size
    if size < LARGE_FILE:
        return True
    with path.open("rb") as file:
        file.seek(size // 2)
        sample = file.read(1 << 16)
    return len(zlib.compress(sample, 1)) < len(sample) / 2


class _ReportingFile(io.FileIO):
    def __init__(self, path: Path, advance: Advance) -> None:
        super().__init__(path)
        self._advance = advance

    def read(self, size: int | None = -1, /) -> bytes:
        chunk = super().read(size)
        self._advance(len(chunk))
        return chunk
