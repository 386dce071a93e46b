"""JSON Lines: one row on each line."""

import re
from itertools import islice
from typing import Any

from . import fast_read
from .arrays import to_array
from .base import Options, Serializer
from .errors import Misfit, RequestError, json_path
from .json import has_lines, json_text, parse_lines
from .json_writer import dump
from .limits import check_brackets, check_separators
from .shaping import require_line_per_row, split_rows

_FILLED_LINE = re.compile(r"^[ \t]*[^ \t\n]", re.MULTILINE)


class JsonLines(Serializer):
    media_type = "application/jsonlines"
    aliases = (
        "application/jsonl",
        "application/x-ndjson",
        "application/ndjson",
        "application/x-jsonlines",
        "application/json-lines",
    )
    is_text = True

    def recognises(self, body: bytes) -> bool:
        return has_lines(body)

    def decode(self, body: bytes, options: Options) -> Any:
        check_separators(body, [b",", b"\n"], options.limits)
        check_brackets(body, options.limits)
        if (
            options.wants != "json"
            and (numbers := fast_read.read_rows(body, options, bracketed=True)) is not None
        ):
            return numbers
        rows = parse_lines(_text(body, options), options.limits)
        if options.wants == "json" or isinstance(rows[0], (dict, str)):
            return rows
        try:
            array = to_array(rows)
        except Misfit:
            return rows
        # A lone number is a row of one, or the lines would be taken for one flat row.
        if array.dtype.kind == "O":
            return rows if isinstance(rows[0], list) else [[row] for row in rows]
        return array if array.ndim > 1 else array[:, None]

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        text, index = _text(body, options), next(iter(misfit.path), None)
        start = (
            next(islice(_FILLED_LINE.finditer(text), index, None), None) if isinstance(index, int) else None
        )
        if start is None:
            return misfit
        line, path = text.count("\n", 0, start.end()) + 1, json_path(misfit.path[1:])
        message = f"line {line}, {path}: {misfit.problem}"
        return RequestError(message, type=misfit.type, location={"line": line, "path": path})

    def encode(self, value: Any, options: Options) -> bytes:
        rows = split_rows(value)
        if rows is None or (options.rows == 1 and len(rows) != 1):
            rows = [value]
        require_line_per_row(len(rows), options)
        return b"".join(dump(row, options) + b"\n" for row in rows)


def _text(body: bytes, options: Options) -> str:
    return json_text(body, options).replace("\r\n", "\n").replace("\r", "\n")
