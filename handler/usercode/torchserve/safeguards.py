"""Safeguards for TorchServe's worker process, whether it calls our handler or the toolkit's."""

import socket
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

from ....serializers.media import parse_media_type
from ...common.forks import close_in_forks
from ...common.stopping import serve_through_interrupts
from ...common.transport import FORMS, MULTIPART, REPEAT_HEADER, find_repeat, numbered

_Repeats = Literal["refused", "numbered", "for options"]
_repeats: _Repeats = "refused"


@cache
def install() -> None:
    """Does nothing in any other process. The worker shows a handler its socket only after the load."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if "TorchModelServiceWorker" in frame.f_globals and "cl_socket" in frame.f_locals:
            from ts.protocol import otf_message_handler as protocol

            close_in_forks(frame.f_locals["cl_socket"])
            serve_through_interrupts()
            protocol._retrieve_request = partial(_read_request, protocol._retrieve_request)
            return


def allow_repeats(how: _Repeats) -> None:
    """Of a form's fields with one name, the worker would hand over only the last, so they are refused."""
    global _repeats
    _repeats = how


def _read_request(read: Callable[[socket.socket], Any], connection: socket.socket) -> Any:
    request = read(connection)
    if not request or len(fields := request["parameters"]) < 2:
        return request
    headers = {each["name"].decode().lower(): each["value"].decode() for each in request["headers"]}
    form = parse_media_type(headers.get("content-type", "")).name
    if form == MULTIPART and _repeats == "numbered":
        names: set[str] = set()
        for number, field in enumerate(fields, 1):
            field["name"] = numbered(field["name"], number, names)
            names.add(field["name"])
    elif form in FORMS:
        typed = [(field["name"], field["contentType"]) for field in fields]
        if problem := find_repeat(form, typed, options_may_repeat=_repeats == "for options"):
            request["headers"].append({"name": REPEAT_HEADER.encode(), "value": problem.encode()})
    return request
