"""Keeping a spreadsheet from running the text of a reply."""

import re
import unicodedata

# A spreadsheet may pass over blanks, control characters and a byte order mark.
_UNSEEN = r"\s\x00-\x1f\u200b-\u200f\u2060\ufeff"
_STARTS = "=+@-\uff1d\uff0b\uff20\uff0d"  # some locales read the full-width forms too
_HAS_START = re.compile(f"[{re.escape(_STARTS)}]")
_LEAD = re.compile(rf'^[{_UNSEEN}"]+')
_RUNS = re.compile(
    r"""
    [A-Za-z]\d{0,4}\(                                       # a call
    | [-+@*/&=^,(][A-Za-z][\w.]{0,60}\s{1,20}\(             # a call with a space before its bracket
    | [-+@*/&=^,(]\s{1,20}[A-Za-z][\w.]{0,60}\s{0,20}\((?![a-z][a-z\ ]{0,60}\))   # unlike "- item (one)"
    | \|                                                    # a call to another program
    | ^[-+][-+\s(]{0,20}\$?[A-Za-z]{1,3}\$?\d{1,7}\b        # another cell
    """,
    re.VERBOSE,
)
_OPERATION = re.compile(
    r"""[\w")%'\]]\s{0,20}(?:(?<!\d[eE])\+|[*/^&<>=!])[-+=>\s]{0,20}[\w"($]|\S-\$?[A-Z]{1,3}\$?\d{1,7}\b"""
)
_WORDS, _STRING = re.compile(r"\w\s+\w"), re.compile(r"""\"[^"]*"|'[^']*'(?=!)""")


def escape_formulas(text: str, delimiter: str) -> str:
    """An apostrophe before a formula at the start, or where a reader set to another separator would cut."""
    if not _HAS_START.search(text):
        return text
    cuts = [0, *(found.end() for found in re.finditer(f"[{',;'.replace(delimiter, '')}\t\r\n]", text))]
    parts = [text[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    if _is_formula(text):
        return "'" + parts[0] + "".join(map(_escaped, parts[1:]))
    return "".join(map(_escaped, parts))


def _escaped(part: str) -> str:
    return "'" + part if part.strip("=- \r\n") and _is_formula(part) else part  # a ruled line is no formula


def _is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run it. Numbers, sentences and labels such as `@user` are left alone."""
    cell = _LEAD.sub("", cell).rstrip()
    if len(cell) < 2 or cell[0] not in _STARTS:
        return False
    cell = unicodedata.normalize("NFKC", cell[0]) + cell[1:]
    is_sum = _OPERATION.search(cell) and not _WORDS.search(_STRING.sub('""', cell))
    return bool(cell[0] == "=" or _RUNS.search(cell) or is_sum)
