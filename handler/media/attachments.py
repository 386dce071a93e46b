"""The files in a request, such as pictures or sound, however a client has sent them."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ...serializers.errors import Misfit, RequestError, Step, quote, quote_all
from ...serializers.limits import check_count
from ...serializers.values import ArrayValue, Bytes, Table, Text, Value, value_of

_MOST_FILES = 10_000
_WORD = re.compile(r"[a-zA-Z][\w -]{0,23}")  # too short for a file: a header or a form's option
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
# The base64 of a JPEG begins with /9j, and that of an MP3 with // or /+.
_URL_OR_PATH = re.compile(
    r"(?!data:)[a-z][a-z\d+.-]*:|/(?!9j|[/+])|[.~\\]|.{0,4096}\.\w{1,5}$", re.IGNORECASE
)


class Attachment(NamedTuple):
    content: bytes
    path: tuple[Step, ...]
    """Where it is in the input."""

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add the file's path in the input to any error from reading it."""
        try:
            yield
        except RequestError as error:
            raise Misfit(error.type, error.message, self.path, error.status) from None


class Attachments(NamedTuple):
    files: list[Attachment]
    """In the order that they were sent. There is at least one."""
    is_one: bool
    """One file was sent by itself, and not as a list or a table of one."""


def attachments(value: Value) -> Attachments | None:
    """The files in an input, or None if it is numbers. It takes a model whose `wants` is "files"."""
    if _is_numbers(value):
        return None
    if (only := _only_member(value)) and only[1].shape:
        return _in_list(only[1], (only[0],))
    if value.shape:
        return _in_list(value, ())
    if len(members := value.members() or {}) > 1:  # the fields of a form
        check_count(len(members), _MOST_FILES, "files")
        return Attachments([_file(each, (name,)) for name, each in members.items()], False)
    return Attachments([_file(value, ())], True)


def _is_numbers(value: Value) -> bool:
    """Whether the input is numbers, judged by its first cell."""
    if isinstance(value, ArrayValue) and value.data.dtype.kind in "biufc":
        return True
    if isinstance(value, Table):
        return len(value) > 0 and all(_is_numbers(ArrayValue(each)) for each in value.columns)
    if members := value.members():
        return all(map(_is_numbers, members.values()))
    if value.is_list and value.shape:
        return value.shape[0] > 0 and _is_numbers(value.items()[0])
    return isinstance(value.json(), (int, float))


def _only_member(value: Value) -> tuple[str, Value] | None:
    members = value.members() or {}
    return next(iter(members.items())) if len(members) == 1 else None


def _in_list(value: Value, path: tuple[Step, ...]) -> Attachments:
    check_count(value.shape[0], _MOST_FILES, "files")
    column: tuple[Step, ...] = ()
    if isinstance(value, Table):
        if len(value.labels) != 1:
            raise _several_columns(value.labels, path)
        value, column = ArrayValue(value.columns[0]), tuple(value.names or [0])
    if not value.shape[0]:
        raise Misfit("input.shape", "expected at least one file, found none", path)
    return Attachments([_file(each, (*path, row, *column)) for row, each in enumerate(value.items())], False)


def _several_columns(names: list[str], path: tuple[Step, ...]) -> Misfit:
    problem = f"expected one file for each row, found the names {quote_all(names)}: name the others in keep"
    return Misfit("input.names", problem, path)


def _file(value: Value, path: tuple[Step, ...]) -> Attachment:
    """One file, inside any objects of one key, such as {"b64": ...}, and any lists of one item."""
    if isinstance(value, ArrayValue) and not value.shape:
        return _file(value_of(value.json()), path)
    if isinstance(value, Bytes):
        return Attachment(value.data, path)
    if isinstance(value, Text) and not _WORD.fullmatch(value.data):
        return Attachment(_from_text(value.data, path), path)
    if members := value.members():
        if len(members) > 1:
            raise _several_columns(list(members), path)
        (name,) = members
        return _file(members[name], (*path, name))
    if value.is_list and value.shape[0] == 1:
        return _file(value.items()[0], (*path, 0))
    raise Misfit("input.not_a_file", f"expected a file as bytes or base64, found {quote(value.json())}", path)


def _from_text(text: str, path: tuple[Step, ...]) -> bytes:
    text = text.strip()
    if header := _DATA_URL.match(text):
        text = text[header.end() :]
    elif _URL_OR_PATH.match(text):
        problem = f"a URL or a path is never opened: send the file, or its base64, in place of {quote(text)}"
        raise Misfit("input.url_or_path", problem, path)
    # Some encoders break lines, some leave out the padding, and TensorFlow's has the alphabet for URLs.
    letters = "".join(text.split())
    with suppress(ValueError):
        return b64decode(letters + "=" * (-len(letters) % 4), "-_", validate=True)
    stray = re.search(r"[^\w\s+/=-]|=\s*[^=\s]", text, re.ASCII)
    found = f"{quote(stray[0][0])} at character {stray.start()}" if stray else "that it is cut short"
    raise Misfit("input.bad_base64", f"expected a file in base64, found {found}", path, 400)
