"""What all kinds of hook have in common: calling one, and sending what it has encoded."""

from collections.abc import Iterator
from typing import Any

from ....serializers.room import NoRoom
from ...common.forks import EndForks
from ...common.messages import Response
from ...models.base import Input
from ...models.parameters import require_known
from ...usercode import bodies
from ..stages.base import Call
from ..stages.encode import finish
from ..stages.reply_size import reply_too_large
from ..stages.streaming import offer_of_pieces, stream


def run_hook(call: Call, name: str, *arguments: object) -> Any:
    """The hook exists, or its stage would not have been chosen."""
    with EndForks():
        return getattr(call.setup.hooks, name)(call.request.context, *arguments)


def run_predicting_hook(call: Call, name: str, given: Input, *arguments: object) -> object:
    require_known(given.params)  # a hook has no way to get them
    return run_hook(call, name, call.setup.hook_input.argument(given), *arguments)


def accept_for_hook(call: Call) -> str:
    return (call.setup.reply_type or "application/json") if call.accept in ("", "*/*") else call.accept


def send_encoded(result: object, accept: str, call: Call) -> Response:
    setup, options = call.setup, call.setup.encoder_options
    body, label = bodies.split_reply(result, call.request.context)
    if isinstance(body, Iterator) and (offer := offer_of_pieces(call)):
        return stream(body, Response(200, label or offer.label, b""), offer, call, is_encoded=True)
    label = label or (accept if setup.settings.stock_toolkit else None)
    try:
        response = bodies.to_response(body, label, accept, options)
        return finish(response, call)
    except NoRoom as excess:
        raise reply_too_large(excess, setup, None, options) from None
