"""Holding a reply to `max_reply_bytes`, and telling the client what would fit."""

import math
from collections.abc import Iterator
from contextlib import suppress

from ....serializers.base import Content, Options, whole
from ....serializers.errors import RequestError
from ....serializers.limits import too_large
from ....serializers.registries import is_built_in, run_encoder
from ....serializers.room import NoRoom
from ....serializers.values import Value
from ...common.errors import blame
from ...common.messages import Response
from .base import Call
from .setup import Setup


def within_limit(response: Response, call: Call) -> Content:
    """The body. One that is whole raises `NoRoom` now, and one in pieces fails when it passes the limit."""
    if not isinstance(response.body, bytes):
        return _counted(response.body, call)
    if len(response.body) > call.setup.settings.max_reply_bytes:
        raise NoRoom(len(response.body), response.content_type, is_exact=True)
    return response.body


def _counted(pieces: Iterator[bytes], call: Call) -> Iterator[bytes]:
    """The pieces are made by user code after the last stage has ended, so their failures are blamed here."""
    size, most = 0, call.setup.settings.max_reply_bytes
    try:
        while True:
            piece = next(pieces, None)
            if piece is None:
                return
            if (size := size + len(piece)) > most:
                raise too_large("reply_bytes", most)
            yield piece
    except (Exception, SystemExit) as error:
        raise blame(error, call.stage, call.request.shown_id) from None


def reply_too_large(excess: NoRoom, setup: Setup, value: Value | None, options: Options) -> RequestError:
    error = too_large("reply_bytes", options.room, str(excess))
    # With more cells than there are bytes, only compression could help, and trying it copies them all.
    if value is None or sum(math.prod(part.shape) for part in value.outputs("").values()) > options.room:
        error.message += ". Send fewer rows"
    else:
        error.message += _format_that_fits(setup, value, options)
    return error


def _format_that_fits(setup: Setup, value: Value, options: Options) -> str:
    for encoder in setup.formats.encoders:
        # Text is slow, and seldom smaller. Pictures and sound lose precision. A user's format is not tried.
        is_exact = not encoder.is_text and not encoder.media_type.startswith(("image/", "audio/"))
        if is_exact and is_built_in(encoder):
            with suppress(Exception):
                if (size := len(whole(run_encoder(encoder, value, options)))) <= options.room:
                    return f". Accept: {encoder.media_type} would fit, in {size:,} bytes"
    return ". No binary format would fit: send fewer rows"
