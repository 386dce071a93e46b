"""What a format must provide, and what it is told."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from .errors import CannotHold, Misfit, RequestError, quote
from .limits import Limits
from .room import UNLIMITED

Wants = Literal["any", "numbers", "text", "json", "bytes", "files"]


class Held(Protocol):
    """The part of `Value` that the registry needs. `values/` imports this module, so it cannot be named."""

    @property
    def data(self) -> object: ...


Content = bytes | Iterator[bytes]
"""A body, whole or in pieces."""


class Options(NamedTuple):
    """What is known about one body, beyond its bytes."""

    params: Mapping[str, str] = MappingProxyType({})
    """The media type's parameters, with lower-case names."""
    wants: Wants = "any"
    """Reading: what the value should be made of. `json` is a plain JSON value, with no arrays.

    With `files`, a picture or a sound stays bytes for the `transform` stage, and the rest is read as usual.
    """
    columns: Mapping[str, str | None] = MappingProxyType({})
    """Reading: the declared names, each with its dtype if that is known."""
    required: frozenset[str] = frozenset()
    """Reading: those of the declared names that must be there."""
    shape: tuple[int, ...] | None = None
    """Reading: the declared shape of a lone array."""
    limits: Limits = Limits()
    """Reading: what a body may unpack to."""
    rows: int | None = None
    """Writing: how many rows the request had, if that is known."""
    line_per_row: bool = False
    """Batch transform will join the reply to the request line by line."""
    refuses_missing: bool = False
    """Reading: the model refuses missing values, so an empty row is padding and is skipped."""
    room: int = UNLIMITED
    """Writing: how many bytes the reply may take."""
    keep: tuple[str, ...] = ()
    """Reading: columns that the reply repeats. A table holds in `as_sent` those that reading has changed."""
    as_records: bool = False
    """Writing: NPY holds a table whose columns differ in type as a structured array."""
    sample_rate: int | None = None
    """Reading and writing: how many samples the model's sound has in a second."""
    text_columns: frozenset[str] = frozenset()
    """Reading: every CSV cell is text, and a first row with one of these folded names is a header."""
    dtype: str | None = None
    """Reading: the declared dtype of a lone array."""
    assumes_header: bool = False
    """Reading: a first CSV row of text is a header, as it is to MLflow's server."""
    unnamed: tuple[str | None, ...] = ()
    """Reading: the dtype of each column, for a model that knows its columns by position."""
    missing: Mapping[str | int, frozenset[str]] = MappingProxyType({})
    """Reading: by a column's name or position, the CSV cells that are missing, in place of the usual ones."""

    def choice(self, name: str, *allowed: str) -> str | None:
        """The parameter `name`, which must be absent or one of `allowed`."""
        value = self.params.get(name)
        if value is None:
            return None
        if value.lower() not in allowed:
            raise bad_parameter(name, " or ".join(map(repr, allowed)), value)
        return value.lower()

    def require_line_per_row(self, lines: int) -> None:
        if self.line_per_row and self.rows not in (None, lines):
            raise CannotHold(
                f"batch transform needs one line for each of {self.rows} records, and there are {lines}"
            )


def bad_parameter(name: str, expected: str, found: str) -> RequestError:
    message = f"parameter {name}: expected {expected}, found {quote(found)}"
    return RequestError(message, 400, type="media.bad_parameter")


class Serializer:
    """One format. Set `media_type`, and override `decode`, `encode` or both."""

    media_type: str
    aliases: tuple[str, ...] = ()
    is_text = False
    """Text has a charset, and does not say which dtype its numbers have."""
    takes_values = False
    """Set by the built-in formats, whose `encode` is given the `Value` and not only its plain data."""
    needs: tuple[str, str] | None = None
    """The optional package that it imports, and the extra that installs it."""

    def decode(self, body: bytes, options: Options) -> Any:
        """Return the value, or raise `RequestError` to say what is wrong and where."""
        raise NotImplementedError

    def encode(self, value: Any, options: Options) -> Content:
        """Return the body, or yield it in pieces, or raise `CannotHold`."""
        raise NotImplementedError

    def recognises(self, body: bytes) -> bool:
        """Whether an unlabelled body is in this format."""
        return False

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        """Restate a fault in the decoded value in terms of the body."""
        return misfit

    @property
    def reads(self) -> bool:
        return type(self).decode is not Serializer.decode

    @property
    def writes(self) -> bool:
        return type(self).encode is not Serializer.encode

    @property
    def missing(self) -> str | None:
        """What to install before this format can be used."""
        if self.needs is None or is_installed(self.needs[0]):
            return None
        return "the server needs the package {}: install mimeserve[{}]".format(*self.needs)


def whole(content: Content) -> bytes:
    return content if isinstance(content, bytes) else b"".join(content)


@cache
def is_installed(module: str) -> bool:
    return find_spec(module) is not None
