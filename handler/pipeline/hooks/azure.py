"""The `run` of Azure ML's scoring script, which reads the request and makes the whole reply."""

from ....serializers.room import NoRoom
from ...common.messages import Request, Response
from ..stages.base import Call
from ..stages.encode import finish
from ..stages.reply_size import reply_too_large
from .calling import run_hook


def run(request: Request, call: Call) -> Response:
    response = run_hook(call, "run", request, call.setup.limits)
    try:
        return finish(response, call)
    except NoRoom as excess:
        raise reply_too_large(excess, call.setup, None, call.setup.encoder_options) from None
