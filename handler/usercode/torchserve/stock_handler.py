"""A handler that was written for TorchServe: it gets whole batches, and its results become responses."""

import inspect
import io
import json
from asyncio import CancelledError
from collections.abc import Sequence
from typing import Any

import torch
from ts.context import Context, RequestProcessor

from ....serializers.base import whole
from ....serializers.errors import RequestError
from ....serializers.limits import too_large
from ....serializers.media import parse_accept
from ....serializers.room import NoRoom
from ....serializers.values import from_prediction
from ...common import retries
from ...common.errors import blame, compiled_failure, is_out_of_memory
from ...common.forks import EndForks
from ...common.messages import STREAM_NEXT, Headers, Request, Response
from ...common.transport import REPEAT_HEADER, refuse_repeat
from ...config.folder import Folder
from ...config.settings import Settings
from .. import bodies
from ..import_scope import ImportScope
from ..own_files import Serving
from ..streams import labelled, wants_more
from .entry_point import EntryPoint, working_in

_STATEFUL = ("sequenceBatching", "continuousBatching", "sequenceMaxIdleMSec", "maxNumSequence")
_SENDER = "send_intermediate_predict_response"


class StockHandler:
    """`context` is TorchServe's own. Handlers keep it, so the one object serves every batch."""

    def __init__(self, entry: EntryPoint, folder: Folder, context: Context, scope: ImportScope) -> None:
        self.context, self.folder, self._scope, self._in_folder = context, folder, scope, working_in(folder)
        context.manifest = _manifest(folder, entry.name)
        config = context.model_yaml_config or {}
        self.settings = Settings.read(config or folder.config(), folder.environment, is_stock=True)
        self._options = self.settings.encoder_options(folder.environment)
        with self._in_folder():
            self.handle = entry.start(context)
        is_built_in = entry.module.__name__.startswith("ts.torch_handler.")
        is_stateful = any(map(config.get, _STATEFUL))
        streams = any(getattr(each, "__name__", "") == _SENDER for each in _functions(entry))
        is_allowed = retries.is_allowed(self.settings.retry_alone, runs_user_code=not is_built_in)
        self.may_retry = is_allowed and not (is_stateful or streams)

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One turn for requests whose `parts` are the fields of their rows. Never raises."""
        with self._scope, self._in_folder(), Serving(self._scope.paths, requests, self.settings.limits):
            groups = [[each] for each in requests if _goes_alone(each)]
            groups.append([each for each in requests if not _goes_alone(each)])
            answers: dict[str, Response] = {}
            for group in filter(None, groups):
                answers.update(zip((each.id for each in group), self._answer(group), strict=True))
            if len(self.context.request_ids) != len(requests):
                self._put_on_context(requests)  # TorchServe's worker answers those that the context names
            return [answers[each.id] for each in requests]

    def _answer(self, requests: Sequence[Request]) -> list[Response]:
        context = self.context
        self._put_on_context(requests)
        try:
            refuse_repeat(requests[0])
            results = self._call([_row(each) for each in requests])
        except (Exception, SystemExit, CancelledError) as error:
            self._note_streaming()
            has_sequence = any(map(context.get_sequence_id, context.request_ids))
            if len(requests) == 1 or has_sequence or not self.may_retry:
                return [_failure(error, each, len(requests) == 1) for each in requests]
        else:
            self._note_streaming()
            return [self._respond(*each) for each in zip(range(len(results)), requests, results, strict=True)]
        return retries.each_alone(self._answer, requests)

    def _put_on_context(self, requests: Sequence[Request]) -> None:
        context = self.context
        context.request_processor = [RequestProcessor(_headers(each)) for each in requests]
        context.request_ids = context.metrics.request_ids = dict(enumerate(each.id for each in requests))

    def _call(self, rows: list[dict[str, Any]]) -> list[Any]:
        count = len(rows)
        with EndForks():
            results = self.handle(rows, self.context)
        if not isinstance(results, list) or len(results) != count:
            found = f"a list of {len(results)}" if isinstance(results, list) else type(results).__name__
            raise TypeError(f"expected a list of {count}, one result for each request, found {found}")
        return results

    def _note_streaming(self) -> None:
        context = self.context
        headers = map(context.get_response_headers, context.request_ids)
        if context.stopping_criteria or any(STREAM_NEXT in each for each in headers):
            self.may_retry = False

    def _respond(self, index: int, request: Request, result: object) -> Response:
        context, most_bytes = self.context, self.settings.max_reply_bytes
        try:
            headers = dict(context.get_response_headers(index))
            status = context.get_response_status(index)[0] or 200
            if context.stopping_criteria:
                headers[STREAM_NEXT] = str(wants_more(context.stopping_criteria[index], result)).lower()
            elif STREAM_NEXT in headers:
                headers[STREAM_NEXT] = "false"
            response = labelled(status, headers, b"")
            is_unlabelled = status < 300 and not response.content_type and STREAM_NEXT not in headers
            body, label = self._write(result, request.headers.get("accept", ""), is_unlabelled)
            response.content_type = label or response.content_type
            if len(body) > most_bytes:
                raise too_large("reply_bytes", most_bytes, f"{len(body):,}")
            response.body = b"" if status in bodies.NO_BODY else body
            return response
        except NoRoom as excess:
            return _failure(too_large("reply_bytes", most_bytes, str(excess)), request, True)
        except Exception as error:
            return _failure(error, request, True)

    def _write(self, result: object, accept: str, may_choose: bool) -> tuple[bytes, str]:
        """As TorchServe writes it, unless Accept names a format or TorchServe would refuse the result."""
        if isinstance(result, (bytes, bytearray, str)):
            return result.encode() if isinstance(result, str) else bytes(result), ""
        formats, default = self._scope.formats, self.folder.environment.default_accept
        names = {media.name for media in parse_accept(accept) if media.weight}
        offers = formats.offers(accept, default) if may_choose and accept.strip() not in ("", "*/*") else None
        # Browsers and Java send */* after types that they do not mean, such as text/html.
        is_named = offers and ("*/*" not in names or offers[0].label in names)
        if not is_named and (written := _as_torchserve_writes(result)) is not None:
            return written, ""
        body, label = formats.write(
            from_prediction(result), offers or formats.offers(accept, default), self._options
        )
        return whole(body), label


def _manifest(folder: Folder, handler: str) -> dict[str, Any]:
    """As it was before any repackaging. `BaseHandler` needs it to name the weights."""
    path = folder.path / "MAR-INF" / "MANIFEST.json"
    whole = json.loads(path.read_bytes()) if path.is_file() else {}
    model = {"modelName": folder.name, **folder.manifest, "handler": handler}
    model.pop("ownHandler", None)
    if folder.handler and not folder.handler.is_declared and (folder.path / "model.pt").is_file():
        model.setdefault("serializedFile", "model.pt")
    return {**whole, "model": model}


def _functions(entry: EntryPoint) -> list[object]:
    """Those that the handler's module has imported, and the modules of its bases."""
    modules = [entry.module, *map(inspect.getmodule, getattr(entry.target, "__mro__", ()))]
    return [
        each for module in modules if module for each in vars(module).values() if inspect.isfunction(each)
    ]


def _goes_alone(request: Request) -> bool:
    """BaseHandler would explain, or not, a whole batch by its first request. A refusal would fail it all."""
    headers = request.headers
    return "True" in (headers.get("explain"), headers.get("describe")) or REPEAT_HEADER in headers


def _row(request: Request) -> dict[str, Any]:
    """Decoded afresh for each try, since handlers change their rows."""
    is_sent = not getattr(request.context, "is_further_turn", False)
    return bodies.worker_values(request.parts or {}) if is_sent else {}


def _headers(request: Request) -> Headers:
    types = {name: {"content-type": part.content_type} for name, part in (request.parts or {}).items()}
    return Headers(types | request.context.get_all_request_header(0))


def _as_torchserve_writes(result: object) -> bytes | None:
    if isinstance(result, torch.Tensor):
        # A view is saved with all of its storage, which holds the rest of the batch.
        if result.layout is torch.strided and result.untyped_storage().nbytes() > result.nbytes:
            result = result.clone()
        torch.save(result, saved := io.BytesIO())
        return saved.getvalue()
    try:
        return json.dumps(result, indent=2).encode()
    except TypeError:
        return None


def failure_status(error: BaseException) -> int:
    """TorchServe takes any failure of CUDA's for a lack of memory."""
    return 507 if is_out_of_memory(error) or compiled_failure(error).startswith("CUDA") else 503


def _failure(error: BaseException, request: Request, is_alone: bool) -> Response:
    """With TorchServe's status, which its clients know."""
    failure = blame(error, "handle", request.shown_id)
    if failure.status == 500 and not hasattr(error, "error_code"):  # a PredictionException has its own
        failure.status = failure_status(error)
    if not is_alone:  # the text may quote another client's data
        message = f"handle failed (request {request.shown_id}): {type(error).__name__} in its batch"
        failure = RequestError(message, failure.status, type=failure.type)
    return Response.of_error(failure)
