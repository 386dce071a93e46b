"""Sending a piece of a reply from a TorchServe worker, ahead of the reply itself."""

from functools import partial

from ...common.messages import Request, Response
from ..context import Context
from .worker_rows import send


def allow(request: Request) -> None:
    """Only a context that a worker has made has the socket."""
    if getattr(request.context, "cl_socket", None) is not None:
        request.send_early = partial(_send_early, request.context)


def _send_early(context: Context, piece: Response) -> bool:
    """Always true, since TorchServe never tells its worker that a client has gone."""
    from ts.handler_utils.utils import send_intermediate_predict_response

    send_intermediate_predict_response([send(piece, context, 0)], context.request_ids, "OK", 200, context)
    return True
