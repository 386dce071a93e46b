"""One JSON array that was sent as JSON Lines, whose items are the rows."""

import re
from contextlib import suppress

from ...base import Options
from ...errors import unreadable
from .document import SPELLED, has_lines, json_text

_NESTED_OPENING = re.compile(rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\[[\s\0]*[\[{"]')
_BETWEEN_ITEMS = re.compile(r"[ \t\r\n]*([\[,\]])[ \t\r\n]*")


def may_be_array(start: bytes, options: Options) -> bool:
    """A quick test of a body's first lines."""
    if not _NESTED_OPENING.match(start) or has_lines(start):
        return False
    return options.choice("array", "row", "rows") != "row"


def array_rows(body: bytes, options: Options) -> list[tuple[int, bytes]] | None:
    """Each item on one line, with the line on which it starts. None if the body is no array of rows."""
    if not may_be_array(body, options):
        return None
    text = json_text(body, options).rstrip()
    # An array on one line is also a row of JSON Lines, so it is split only if the model takes no such row.
    if "\n" not in text.lstrip() and not _is_no_row(text.lstrip()[1:].lstrip()[:1], options):
        return None
    rows: list[tuple[int, bytes]] = []
    line, start, end = 1, 0, 0
    with suppress(ValueError, RecursionError):
        while (mark := _BETWEEN_ITEMS.match(text, end)) and mark[1] == ("," if rows else "["):
            line += text.count("\n", start, mark.end())
            end = SPELLED.raw_decode(text, start := mark.end())[1]
            rows.append((line, text[start:end].replace("\r", "").replace("\n", "").encode() + b"\n"))
    if text[end:].strip() != "]":
        return None
    if options.line_per_row:
        problem = "expected one row on each line for batch transform, found one JSON array of rows"
        raise unreadable("json.syntax", f"{problem}: write each item on a line of its own")
    return rows


def _is_no_row(first: str, options: Options) -> bool:
    """Whether a list whose first item starts with this character cannot be one row."""
    if options.params.get("array"):
        return True
    axes = len(options.shape) if options.shape else 2 if options.columns else None
    if first == "{":
        return bool(options.columns) or options.wants == "numbers"
    return axes == (2 if first == "[" else 1)
