"""A handler that was written for TorchServe: it gets whole batches, and its results become responses."""

import inspect
import io
import json
import os
from asyncio import CancelledError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from ts.context import Context, RequestProcessor

from ....serializers.errors import RequestError
from ....serializers.limits import too_large
from ....serializers.media import parse_accept
from ...common.errors import blame, compiled_failure, is_out_of_memory
from ...common.forks import EndForks
from ...common.messages import STREAM_NEXT, Headers, Request, Response
from ...common.transport import REPEAT_HEADER, refuse_repeat
from ...config.folder import Folder
from ...models.base import Model
from ...pipeline.assembly import Assembly
from ...pipeline.halves import write_response
from .. import bodies
from ..context import view
from ..hooks import Hooks
from ..import_scope import ImportScope
from ..streams import labelled, wants_more
from .entry_point import EntryPoint

_STATEFUL = ("sequenceBatching", "continuousBatching", "sequenceMaxIdleMSec", "maxNumSequence")
_SENDER = "send_intermediate_predict_response"


class StockHandler:
    """`context` is TorchServe's own. Handlers keep it, so the one object serves every batch."""

    def __init__(self, entry: EntryPoint, folder: Folder, context: Context, scope: ImportScope) -> None:
        self.is_async = inspect.iscoroutinefunction(getattr(entry.target, "handle", entry.target))
        self.context, self._folder = context, folder
        context.manifest = _manifest(folder, entry.name)
        assembly = Assembly(folder, context, scope, is_stock=True)
        self.handle = entry.start(context)
        assembly.hooks = Hooks(handle=lambda own, rows: self.handle(rows, own))
        model = Model(None)
        model.loader = f"TorchServe handler {entry.name}"
        self.pipeline = assembly.build(model, warms_up=False)
        """Holds the settings and the formats. Requests do not go down its stages."""
        self._writer = self.pipeline.with_hooks(Hooks())
        is_stateful = any(map((context.model_yaml_config or {}).get, _STATEFUL))
        streams = any(getattr(each, "__name__", "") == _SENDER for each in _functions(entry))
        self.may_retry = self.pipeline.settings.retry_alone and not (is_stateful or streams)

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One turn for requests whose `parts` are the fields of their rows. Never raises."""
        with self.pipeline.scope, working_in(self._folder):
            groups = [[each] for each in requests if _goes_alone(each)]
            if not groups or len(requests) == 1:
                return self._answer(requests)
            others = [each for each in requests if not _goes_alone(each)]
            return self._in_groups(requests, [*groups, others])

    def _in_groups(self, requests: Sequence[Request], groups: list[list[Request]]) -> list[Response]:
        answers: dict[str, Response] = {}
        for group in filter(None, groups):
            answers.update(zip((each.id for each in group), self._answer(group), strict=True))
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
        return self._in_groups(requests, [[each] for each in requests])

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
        context, most_bytes = self.context, self.pipeline.settings.max_reply_bytes
        try:
            headers = dict(context.get_response_headers(index))
            status = context.get_response_status(index)[0] or 200
            if context.stopping_criteria:
                headers[STREAM_NEXT] = str(wants_more(context.stopping_criteria[index], result)).lower()
            elif STREAM_NEXT in headers:
                headers[STREAM_NEXT] = "false"
            response = labelled(status, headers, b"")
            is_unlabelled = status < 300 and not response.content_type and STREAM_NEXT not in headers
            body = _as_torchserve_writes(result, is_unlabelled and self._names_a_format(request))
            if body is None:
                own = Request(
                    b"", request.headers, request.id, view(context, index), caller_id=request.caller_id
                )
                response = write_response(self._writer, result, own, None)
                return _failure(response.error, request, True) if response.error else response
            if len(body) > most_bytes:
                raise too_large("reply_bytes", most_bytes, f"{len(body):,}")
            response.body = b"" if status in bodies.NO_BODY else body
            return response
        except Exception as error:
            return _failure(error, request, True)

    def _names_a_format(self, request: Request) -> bool:
        """Browsers and Java send */* after types that they do not mean, such as text/html."""
        accept = request.headers.get("accept", "").strip()
        if accept in ("", "*/*"):
            return False
        names = {media.name for media in parse_accept(accept) if media.weight}
        try:
            return "*/*" not in names or self.pipeline.formats.offers(accept)[0].label in names
        except RequestError:
            return True


@contextmanager
def working_in(folder: Folder) -> Iterator[None]:
    """TorchServe runs a handler in its model's folder, and handlers open their files by bare names."""
    previous = Path.cwd()
    os.chdir(folder.path)
    try:
        yield
    finally:
        os.chdir(previous)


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


def _as_torchserve_writes(result: object, is_format_named: bool) -> bytes | None:
    """None for a value that is ours to write: one in a format that was asked for, or that it would refuse."""
    if isinstance(result, (bytes, bytearray, str)):
        return result.encode() if isinstance(result, str) else bytes(result)
    if is_format_named:
        return None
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
            failure.message = (
                f"handle failed (request {request.shown_id}): {type(error).__name__} in its batch"
            )
    return Response.of_error(failure)
