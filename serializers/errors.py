"""Errors that know whose fault they are, and how to say so."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

# SageMaker cuts an error off at this length, which would leave the client with broken JSON.
MAX_ERROR_LENGTH = 2048

Location = Mapping[str, int | str]
Step = int | str


class RequestError(Exception):
    """Fails one request with `status`. Raise it from a hook or a serializer."""

    def __init__(
        self,
        message: str,
        status: int = 422,
        *,
        type: str = "request.rejected",
        location: Location | None = None,
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.status = status
        self.type = type
        self.location = location

    def __str__(self) -> str:
        return self.message

    def to_json(self, **extra: str) -> bytes:
        """TorchServe's error shape, in ASCII. `extra` adds fields, in which `{message}` is the message."""
        message, location = self.message[:MAX_ERROR_LENGTH], self.location
        if len(json.dumps(location, default=str)) > MAX_ERROR_LENGTH // 4:
            location = None
        while True:
            fields: dict[str, Any] = {"code": self.status, "type": str(self.type)[:64], "message": message}
            if location:
                fields["location"] = location
            fields.update({key: text.format(message=message) for key, text in extra.items()})
            body = json.dumps(fields, default=str)
            if len(body) < MAX_ERROR_LENGTH:
                return body.encode()
            message = message[: len(message) * 3 // 4] + "..."


class Misfit(RequestError):
    """A readable value with a part that does not fit. `path` leads to that part."""

    def __init__(self, type: str, problem: str, path: Iterable[Step] = (), status: int = 422) -> None:
        self.problem = problem
        self.path = tuple(path)
        place = json_path(self.path)
        super().__init__(f"{place}: {problem}", status, type=type, location={"path": place})

    def inside(self, path: Iterable[Step]) -> "Misfit":
        return Misfit(self.type, self.problem, (*path, *self.path), self.status)


class CannotHold(Exception):
    """Raised by an encoder whose format has no place for the value. The next acceptable format is tried."""


def unreadable(type: str, message: str, **location: int | str) -> RequestError:
    """The 400 of a decoder."""
    return RequestError(message, 400, type=type, location=location)


def json_path(path: Iterable[Step]) -> str:
    def spell(step: Step) -> str:
        if not isinstance(step, str):
            return f"[{step}]"
        return f".{step}" if step.isidentifier() and len(step) <= 40 else f"[{quote(step)}]"

    return "$" + "".join(map(spell, path))


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlevel = 2


def quote(found: object) -> str:
    """What a client sent, escaped and cut short, so that it is safe to repeat anywhere."""
    if found is None or isinstance(found, bool):
        return json.dumps(found)
    return _short.repr(found)


def quote_all(names: Iterable[object], most: int = 30) -> str:
    shown = list(islice(names, most + 1))
    return ", ".join(map(quote, shown[:most])) + (", ..." if len(shown) > most else "") or "none"


def last_line(error: BaseException) -> str:
    """An exception's message, escaped and cut short, without the traceback that TorchScript puts in it."""
    try:
        text = str(error).strip()
    except Exception:
        text = ""
    if "Traceback" in text:
        text = text.splitlines()[-1].removeprefix("RuntimeError: ")
    text = " ".join(text[:600].split()) or type(error).__name__
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
