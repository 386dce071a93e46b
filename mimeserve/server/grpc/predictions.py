"""The inference service."""

import asyncio
import json
import time
import uuid
from contextlib import closing
from typing import Any

from grpc import StatusCode

from ...handler.common.errors import blame
from ...serializers.limits import check_count, too_large
from ..auth import Tokens
from ..budget import Budget, NoRoomError, Share
from ..config import ServerConfig
from ..health import server_problem
from ..inference import infer
from ..metrics import Metrics, Served
from ..registry import ModelRegistry
from ..workers.logs import caller_id, ensure_request_id, log_request, trace_id
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from .rpc import Failure, Rpc

_MOST_INPUTS = 1000
_SEQUENCE_ID = "ts_request_sequence_id"
_SEQUENCE_START, _SEQUENCE_END = "ts_request_sequence_start", "ts_request_sequence_end"
# TorchServe's clients expect INTERNAL for these, whatever their status over HTTP.
_INTERNAL = ("model.unknown", "model.unknown_version", "server.busy", "request.bad_parameter")


class GrpcCall:
    """gRPC's `inference.Call`. Unless it `streams`, the chunks of a reply are joined into one message."""

    def __init__(self, registry: ModelRegistry, rpc: Rpc, request: Any, streams: bool, share: Share) -> None:
        """It keeps no reference to `request`, which holds a copy of the body."""
        self._registry, self._rpc, self._streams, self.share = registry, rpc, streams, share
        self.headers, self.sequence_id = dict(rpc.headers), request.sequence_id
        self._name: str | None = request.model_name or None
        self.named_version: str | None = request.model_version or None
        self._input_count = len(request.input)
        self._inputs: dict[str, bytes] = {entry.key: entry.value for entry in request.input[:_MOST_INPUTS]}
        self.body_bytes = sum(map(len, self._inputs.values()))
        self.pool: Pool | None = None
        self.first: ReplyChunk | None = None
        self.failure: Failure | None = None
        self._gathered, self._most_bytes, self._lacks_room = bytearray(), 0, False

    @property
    def is_stopping(self) -> bool:
        return self._rpc.is_stopping

    def says(self, name: str) -> bool:
        """Whether the input of that name is "true"."""
        return self._inputs.get(name, b"")[:5].lower() == b"true"

    async def read(self) -> tuple[Pool, RequestHead, bytes]:
        wanted = self._name, self.named_version
        self.pool = self._registry.find(*wanted)
        self.share.admit()
        self.share.hold_body(self.body_bytes)
        await self.pool.admitted()
        pool = self.pool = self._registry.find(*wanted)  # the default may have changed during that wait
        settings = pool.admit().settings
        check_count(self._input_count, _MOST_INPUTS, "inputs")
        self._most_bytes = settings.max_reply_bytes
        settings.limits.check("body_bytes", self.body_bytes)
        # gRPC keeps the name content-type for itself.
        if content_type := self.headers.pop("contenttype", ""):
            self.headers["content-type"] = content_type
        if self.sequence_id:
            self.headers[_SEQUENCE_ID] = self.sequence_id
            self.headers |= {name: "true" for name in (_SEQUENCE_START, _SEQUENCE_END) if self.says(name)}
        inputs, self._inputs = self._inputs, {}
        sizes = {name: len(value) for name, value in inputs.items()}
        return pool, RequestHead(self.headers, b"", "grpc", sizes), b"".join(inputs.values())

    async def write(self, chunk: ReplyChunk) -> None:
        self.first = self.first or chunk
        if self.failure:
            return
        if chunk.status >= 400 or chunk.error_type:
            self.failure = Failure.of(chunk)
            if chunk.error_type in _INTERNAL and not self._lacks_room:
                self.failure = self.failure._replace(code=StatusCode.INTERNAL)
        elif chunk is self.first and chunk.is_last:
            await self._send(chunk.body)
        elif self._streams:
            if chunk.body:  # an empty chunk only begins or ends the stream
                await self._send(chunk.body)
        else:
            self._gathered += chunk.body
            self.share.count_reply(len(chunk.body))
            if len(self._gathered) > self._most_bytes:
                raise too_large("reply_bytes", self._most_bytes)
            if chunk.is_last:
                await self._send(bytes(self._gathered))

    def error_chunk(self, error: Exception) -> ReplyChunk:
        self._lacks_room = isinstance(error, NoRoomError)
        return ReplyChunk.of_error(blame(error, self._rpc.path, ensure_request_id(self.headers)))

    async def client_left(self) -> bool:
        """Never says so, since gRPC cancels the call's task when its client leaves."""
        return False

    async def _send(self, prediction: bytes) -> None:
        copies = 2 * len(prediction)  # the serialized message, and gRPC's own copy of that
        self.share.count_reply(copies)
        await self._rpc.send("PredictionResponse", prediction=prediction, sequence_id=self.sequence_id)
        self.share.count_reply(-copies)


class InferenceService:
    def __init__(
        self,
        registry: ModelRegistry,
        tokens: Tokens,
        metrics: Metrics,
        config: ServerConfig,
        budget: Budget,
        readers: int,
    ) -> None:
        """gRPC tells a message's size only once it has it all, so at most `readers` are read at a time."""
        self._registry, self._tokens, self._metrics, self._config = registry, tokens, metrics, config
        self._budget, self._readers = budget, asyncio.Semaphore(readers)

    async def ping(self, rpc: Rpc) -> None:
        await rpc.only_message("Empty")
        registry, needs_defaults = self._registry, self._config.replaces_torchserve
        is_healthy = registry.has_started and not await server_problem(registry, needs_defaults)
        status = "Healthy" if is_healthy else "Unhealthy"
        await rpc.send("Health", health=json.dumps({"status": status}, indent=2))

    async def predict(self, rpc: Rpc, streams: bool = False) -> None:
        with closing(Share(self._budget)) as share:
            call = GrpcCall(self._registry, rpc, await self._read_in_turn(rpc, share), streams, share)
            if failure := await self._infer(rpc, call):
                rpc.fail(failure)

    async def predict_sequence(self, rpc: Rpc) -> None:
        """Answers the requests in their order. One that fails gets a status, and the stream goes on."""
        while (request := await rpc.next_message("PredictionsRequest")) is not None:
            self._tokens.check("inference", rpc.authorization)  # a stream may outlive its key
            with closing(Share(self._budget)) as share:
                call = GrpcCall(self._registry, rpc, request, True, share)
                del request
                if not call.sequence_id and call.says(_SEQUENCE_START):
                    call.sequence_id = f"ts-seq-{uuid.uuid4()}"
                if call.sequence_id:
                    failure = await self._infer(rpc, call)
                else:
                    problem = f"expected a sequence_id, or the input {_SEQUENCE_START} with the value true"
                    failure = Failure(StatusCode.INTERNAL, problem)
                sequence_id = call.sequence_id
                del call  # the stream may now be idle for long
            if failure and rpc.is_stopping:
                return rpc.fail(failure)
            if failure:
                status = {"code": failure.code.value[0], "message": failure.details}
                await rpc.send("PredictionResponse", sequence_id=sequence_id, status=status)
        return None

    async def _read_in_turn(self, rpc: Rpc, share: Share) -> Any:
        """A message that takes over `max_stall_seconds` makes way once every reader is taken."""

        def make_way() -> None:
            if self._readers.locked():
                raise NoRoomError(self._budget.limit)

        try:
            async with self._readers:
                share.admit()
                return await rpc.only_message("PredictionsRequest", self._budget.stall_seconds, make_way)
        except NoRoomError as error:
            self._metrics.record(Served(), error.status, error.type, {})
            raise

    async def _infer(self, rpc: Rpc, call: GrpcCall) -> Failure | None:
        start = time.perf_counter()
        outcome = await infer(call, self._metrics)
        failure = Failure.of(outcome.cut_off) if outcome.cut_off else call.failure
        if call.first and (self._config.logs.requests or failure):
            seconds = {**outcome.seconds, "total": time.perf_counter() - start}
            log_request(
                outcome.status,
                id=call.first.headers.get("x-request-id") or caller_id(call.headers),
                trace_id=trace_id(call.headers),
                method="gRPC",
                path=rpc.path,
                model=outcome.served.name,
                model_version=outcome.served.version,
                error=outcome.error_type,
                request_bytes=call.body_bytes,
                **{f"{stage}_ms": round(taken * 1000, 3) for stage, taken in seconds.items()},
            )
        return failure
