"""Finding the input's files, and opening compressed ones."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from ..archives.outputs import find_same
from ..serializers.formats.arrow.parquet import MAGIC, Parquet
from ..serializers.formats.catalog import registry
from ..serializers.media import MediaType, parse_media_type, type_of_file

CSV, TSV = "text/csv", "text/tab-separated-values"
LINES, PARQUET = "application/jsonlines", Parquet.media_type
_FORMATS = {
    name: each.media_type
    for each in [*registry.decoders, Parquet()]
    if each.media_type in (CSV, TSV, LINES, PARQUET)
    for name in (each.media_type, *each.aliases)
}


class BatchError(Exception):
    """The job cannot go on. The message gives the place, the cause and the remedy."""


def _zstandard(file: IO[bytes], mode: str) -> Any:
    import pyarrow as pa

    return (pa.input_stream if mode == "rb" else pa.output_stream)(file, compression="zstd")


_CODECS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
}


def format_of(name: str, given: str | None, remedy: str = "") -> MediaType:
    """`given` is a media type, or only its parameters, such as `delimiter=tab`."""
    path = PurePath(name.lower())
    by_name = type_of_file(path.stem if path.suffix in (*_CODECS, ".zip") else path.name)
    has_type = given and "/" in given.partition(";")[0]
    media = parse_media_type(str(given) if has_type else f"{by_name}; {given or ''}")
    if media.name not in _FORMATS:
        found = f"the type {media.name}" if has_type else "another extension"
        raise BatchError(f"{name}: expected a .csv, .tsv, .jsonl or .parquet file, found {found}{remedy}")
    return MediaType(_FORMATS[media.name], dict(media.params))


class Source(NamedTuple):
    """A file, or a member of a zip file."""

    path: Path
    member: str | None
    media: MediaType
    size: int

    def __str__(self) -> str:
        # Python has lone surrogates for the bytes of a name that the locale cannot read.
        return str(self.path / (self.member or "")).encode(errors="surrogateescape").decode(errors="replace")

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
        """The unpacked bytes, and a function that says how much of `size` has been read."""
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self.member:
                file = stack.enter_context(zipfile.ZipFile(file).open(self.member))
            codec = _CODECS.get(PurePath(str(self)).suffix.lower())
            # Parquet is often named after the codec that it uses inside.
            is_plain = codec is None or file.read(4) == MAGIC
            file.seek(0)
            yield (stack.enter_context(codec(file, "rb")) if codec and not is_plain else file), file.tell


def find_sources(path: Path, content_type: str | None, outputs: Collection[Path]) -> list[Source]:
    """The files to score, in the order of their names. It is an error if one of `outputs` is among them."""
    files = list(_walk(path)) if path.is_dir() else [path]
    for output in outputs:
        if same := find_same(output, files):
            raise BatchError(f"{same} is input, and would be overwritten: choose another name, or remove it")
    remedy = ". Name its format with --content-type"
    sources = []
    for file in files:
        if not file.is_file():
            raise BatchError(f"{file}: expected a file that can be read twice, found a pipe or a broken link")
        sizes: dict[str | None, int] = {None: file.stat().st_size}
        if file.suffix.lower() == ".zip":
            with reading(file), zipfile.ZipFile(file) as archive:
                members = sorted((each.filename, each.file_size) for each in archive.infolist())
            sizes = {name: size for name, size in members if name[-1] != "/" and not _is_hidden(name)}
        for member, size in sizes.items():
            media = format_of(str(file / (member or "")), content_type, remedy)
            sources.append(Source(file, member, media, size))
    if not sources:
        raise BatchError(f"{path} holds no file to score. Names that start with . or _ are left out")
    return sources


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _is_hidden(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _is_hidden(name: str) -> bool:
    """Such as `_SUCCESS`, `.part-0.crc`, `__MACOSX` and Excel's `~$` lock files."""
    return any(part.startswith((".", "_", "~$")) for part in PurePath(name).parts)


def in_flags(message: str) -> str:
    """Rewords an endpoint's advice about Content-Type for the command line."""
    return message.replace("to Content-Type", "to --content-type")


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Adds the file's name to any failure. Each codec has exceptions of its own."""
    try:
        yield
    except (BatchError, ImportError):
        raise
    except Exception as error:
        raise BatchError(f"{source}: {in_flags(str(error))}") from error


@contextmanager
def create(path: Path) -> Iterator[IO[bytes]]:
    """A new file, compressed as its name says."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            file = stack.enter_context(archive.open(path.stem, "w", force_zip64=True))
        elif codec := _CODECS.get(path.suffix.lower()):
            file = stack.enter_context(codec(file, "wb"))
        yield file
