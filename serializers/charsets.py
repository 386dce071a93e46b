"""Bytes to text and back."""

import codecs
import encodings.aliases
import pkgutil
import re
from functools import cache

from .base import Options
from .errors import CannotHold, RequestError, quote, unreadable

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Python has codecs that are not charsets, and some of them take quadratic time.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7"}


def to_text(body: bytes, options: Options, fallback: str | None = None) -> str:
    """Decode by the byte order mark, else the declared charset, else as UTF-8 and then `fallback`."""
    mark, charset = next((pair for pair in MARKS if body.startswith(pair[0])), (b"", None))
    charset = charset or options.params.get("charset")
    try:
        return body[len(mark) :].decode(_codec(charset) if charset else "utf-8")
    except LookupError:
        message = f"unknown charset {quote(charset)}: send utf-8"
        raise RequestError(message, 415, type="media.unknown_charset") from None
    except UnicodeDecodeError as error:
        if fallback and not charset and utf8_margin(body) < 0:
            return to_text(body, options._replace(params={"charset": fallback}))
        byte = len(mark) + error.start
        found = f"expected {quote(charset or 'utf-8')} text, found the byte 0x{body[byte]:02x}"
        raise unreadable("text.bad_encoding", f"byte {byte}: {found}", byte=byte) from None


def utf8_margin(data: bytes) -> int:
    """Valid non-ASCII characters minus invalid bytes. Below zero, the text is probably not UTF-8."""
    text = data.decode(errors="replace")
    return len(text) - len(text.encode("ascii", "ignore")) - 2 * text.count("\ufffd")


def to_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise CannotHold("the prediction holds text that is not valid Unicode") from None


def recode(utf8: bytes, charset: str) -> bytes:
    try:
        codec = _codec(charset)
        return utf8 if codec == "utf-8" else utf8.decode().encode(codec)
    except (LookupError, UnicodeError):
        raise CannotHold(f"the reply cannot be written in the charset {quote(charset)}") from None


def is_charset(name: str) -> bool:
    try:
        "".encode(_codec(name))
    except LookupError:
        return False
    return True


def _codec(charset: str) -> str:
    # Python caches every codec name that is looked up, so a client's unknown names must not reach it.
    name = _spell(charset)
    if name not in _known_names() or codecs.lookup(name).name in _NOT_CHARSETS:
        raise LookupError(charset)
    return codecs.lookup(name).name


def _spell(charset: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", charset.lower())


@cache
def _known_names() -> frozenset[str]:
    modules = (module.name for module in pkgutil.iter_modules(encodings.__path__))
    return frozenset(map(_spell, [*encodings.aliases.aliases, *modules]))
