"""Serializers keyed by MIME type."""

import gc
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from .base import Content, Held, Options, Serializer, whole
from .charsets import recode
from .errors import CannotHold, RequestError, last_line, quote, unreadable
from .media import parse_media_type
from .negotiation import Offer, negotiate
from .room import NoRoom

UNTYPED = ("", "application/octet-stream", "binary/octet-stream")
_LARGE = 100_000
_NUMBER_ROWS = re.compile(rb"(?:[^\n\0]{0,2000}\n)?[-+\d.eE ]{1,40}[,;\t][-+\d.eE ]")


class Registry:
    def __init__(self, serializers: Iterable[Serializer] = (), unlisted: Sequence[Serializer] = ()) -> None:
        """The `unlisted` formats are written only for a client that accepts no other, and reserve no name."""
        self._unlisted = unlisted
        self._by_name: dict[str, Serializer] = {}
        self.offers = lru_cache(maxsize=256)(self._offers)
        self.favourite = lru_cache(maxsize=256)(self._favourite)
        for serializer in serializers:
            self.register(serializer)

    def register(self, serializer: Serializer, *, replace: bool = False) -> None:
        """Add a format. Taking over a name that is in use needs `replace=True`."""
        if not isinstance(serializer, Serializer) or not (serializer.reads or serializer.writes):
            raise TypeError("expected an instance of a Serializer subclass with decode, encode or both")
        names = (serializer.media_type, *serializer.aliases)
        for name in names:
            media = parse_media_type(name)
            if not media.is_valid or media.name != name or "*" in name:
                raise ValueError(f"expected a bare type/subtype in lower case, found {name!r}")
            if name in self._by_name and not replace:
                raise ValueError(f"{name} is already registered: pass replace=True to replace it")
        self._by_name.update(dict.fromkeys(names, serializer))
        self.offers.cache_clear()
        self.favourite.cache_clear()

    def copy(self) -> "Registry":
        other = Registry(unlisted=self._unlisted)
        other._by_name = dict(self._by_name)
        return other

    @property
    def decoders(self) -> list[Serializer]:
        return [each for each in self._current() if each.reads and not each.missing]

    @property
    def encoders(self) -> list[Serializer]:
        return [each for each in self._current() if each.writes and not each.missing]

    def _current(self) -> list[Serializer]:
        return [each for name, each in self._by_name.items() if name == each.media_type]

    def decoder(self, name: str, body: bytes) -> Serializer:
        """The format of a body labelled `name`, or a 415."""
        found = self.recognise(body) if name in UNTYPED else self._by_name.get(name)
        if found is None and name.endswith("+json"):
            found = self._by_name.get("application/json")
        if found is not None and found.reads:
            if not found.missing:
                return found
            raise RequestError(f"{found.media_type}: {found.missing}", 415, type="media.missing_package")
        if name not in UNTYPED:
            raise self.unsupported(f"cannot read {quote(name)}")
        if not body:
            raise empty_body()
        raise self.unsupported("the body has no type and is in no format that can be recognised")

    def unsupported(self, problem: str) -> RequestError:
        typed = (each for each in self.decoders if each.media_type not in UNTYPED)
        message = f"{problem}: set Content-Type to one of {_names(typed)}"
        return RequestError(message, 415, type="media.unsupported")

    def recognise(self, body: bytes) -> Serializer | None:
        # Newest first: a user's format, or one with magic bytes, is a surer match than JSON's first bracket.
        return next((each for each in reversed(self._current()) if each.recognises(body)), None)

    def guess(self, body: bytes) -> Serializer | None:
        """As `recognise`, but CSV of numbers too, for which the evidence is weaker."""
        return self.recognise(body) or (self._by_name.get("text/csv") if _NUMBER_ROWS.match(body) else None)

    def read(self, decoder: Serializer, body: bytes, options: Options) -> object:
        """Decode, so that any failure is a 4xx that names the format."""
        try:
            if not body and options.wants != "bytes":
                raise empty_body()
            return run_decoder(decoder, body, options)
        except RequestError as error:
            failure = error
        except MemoryError:
            raise
        except Exception as error:
            failure = unreadable("body.unreadable", last_line(error))
        failure.message = f"{decoder.media_type}: {failure.message}"
        if failure.status == 400 and (likely := self._looks_like(body, decoder)):
            failure.message += f". The body looks like {likely}"
        raise failure

    def _looks_like(self, body: bytes, failed: Serializer) -> str | None:
        if body.startswith(b"\x1f\x8b"):
            return "gzip: add the header Content-Encoding: gzip"
        likely = self.guess(body)
        if likely is None or isinstance(failed, type(likely)) or failed.recognises(body):
            return None
        if likely.is_text and len(body) < 100_000:  # a first bracket is weak evidence
            try:
                likely.decode(body, Options())
            except Exception:
                return None
        return likely.media_type

    def _offers(self, accept: str, default: str = "") -> Sequence[Offer]:
        """The formats that `accept` allows, best first, or a 406."""
        offers = negotiate(accept, default, (each for each in self._current() if each.writes))
        if not offers and (unlisted := negotiate(accept, "", self._unlisted)):
            return unlisted
        if usable := [offer for offer in offers if not offer.serializer.missing]:
            # An alias that was taken over by another format now belongs to that one.
            return [offer._replace(serializer=self._by_name[offer.label]) for offer in usable]
        if offers:
            message = f"{offers[0].label}: {offers[0].serializer.missing}"
            raise RequestError(message, 406, type="media.missing_package")
        message = f"cannot write {quote(accept)}: set Accept to one of {_names(self.encoders)}"
        raise RequestError(message, 406, type="media.not_acceptable")

    def _favourite(self, accept: str) -> Offer | None:
        """The one format that `accept` prefers, which may be an unlisted one."""
        return next(iter(negotiate(accept, "", [*self.encoders, *self._unlisted])), None)

    def write(
        self,
        value: Held,
        offers: Sequence[Offer],
        options: Options,
        for_json: Callable[[Any], Held] | None = None,
    ) -> tuple[Content, str]:
        """Encode in the first format that can hold the value, or raise a 406. JSON gets `for_json` of it."""
        reasons = []
        for offer in offers:
            try:
                own = for_json(value) if for_json and offer.is_json else value
                return _encode(offer, own, options), offer.label
            except CannotHold as refusal:
                reasons.append(f"{offer.label}: {refusal}")
            except NoRoom as excess:
                excess.label = offer.label
                raise
        as_json = for_json(value) if for_json else value
        tried = [offer.serializer for offer in offers if not is_built_in(offer.serializer)]
        able = [
            each
            for each in self.encoders
            if each not in tried
            and _can_hold(each, as_json if each.media_type == "application/json" else value, options)
        ]
        if not able:
            raise TypeError(f"no format can hold the prediction ({reasons[0]})")
        message = f"{'; '.join(reasons[:3])}. Set Accept to one of {_names(able)}"
        raise RequestError(message, 406, type="media.cannot_hold")


def run_decoder(decoder: Serializer, body: bytes, options: Options) -> object:
    """Decode a large body with the cycle collector off, which a million new lists would keep triggering."""
    if len(body) < _LARGE or not gc.isenabled():
        return decoder.decode(body, options)
    gc.disable()
    try:
        return decoder.decode(body, options)
    finally:
        gc.enable()


def _encode(offer: Offer, value: Held, options: Options) -> Content:
    serializer, params = offer.serializer, offer.params
    if params:
        options = options._replace(params={**options.params, **params})
        if params.get("charset", "utf-8").lower() != "utf-8":  # recoding may shrink it to a quarter
            options = options._replace(room=4 * options.room)
    body = serializer.encode(value if serializer.takes_values else value.data, options)
    if not isinstance(body, bytes):
        body = _as_content(body, offer.label)
    return recode(whole(body), params["charset"]) if serializer.is_text and "charset" in params else body


def _as_content(body: object, label: str) -> Content:
    if isinstance(body, Iterator):
        pieces = (whole(_as_content(piece, label)) for piece in body)
        return chain([next(pieces, b"")], pieces)  # until its first piece, an encoder may still refuse
    if not isinstance(body, (bytes, str, bytearray, memoryview)):
        raise TypeError(f"the encoder of {label} returned {type(body).__name__}, not bytes")
    return body.encode() if isinstance(body, str) else bytes(body)


def run_encoder(encoder: Serializer, value: Held, options: Options) -> Content:
    return _encode(Offer(encoder, encoder.media_type, {}), value, options)


def is_built_in(serializer: Serializer) -> bool:
    return type(serializer).__module__.startswith(f"{__package__}.")


def _can_hold(encoder: Serializer, value: Held, options: Options) -> bool:
    """Try a built-in encoder with no room, so that it stops early. A user's encoder is assumed to be able."""
    if not is_built_in(encoder):
        return True
    try:
        run_encoder(encoder, value, options._replace(room=0))
    except NoRoom:
        return True
    except Exception:
        return False
    return True


def empty_body() -> RequestError:
    return unreadable("body.empty", "the body is empty")


def _names(serializers: Iterable[Serializer]) -> str:
    return ", ".join(each.media_type for each in serializers)
