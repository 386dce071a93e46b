"""The inference service."""

import json
import time
import uuid
from typing import Any

from grpc import StatusCode

from ...handler.common.errors import blame
from ...serializers.limits import check_count, too_large
from ..auth import Tokens
from ..config import ServerConfig
from ..health import server_problem
from ..inference import infer
from ..metrics import Metrics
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

    def __init__(self, registry: ModelRegistry, rpc: Rpc, request: Any, streams: bool) -> None:
        self._registry, self._rpc, self._request, self._streams = registry, rpc, request, streams
        self.headers, self.body = dict(rpc.headers), b""
        self.named_version: str | None = request.model_version
        self.pool: Pool | None = None
        self.first: ReplyChunk | None = None
        self.failure: Failure | None = None
        self._gathered, self._most_bytes = bytearray(), 0

    async def read(self) -> tuple[Pool, RequestHead, bytes]:
        request = self._request
        wanted = request.model_name or None, request.model_version or None
        self.pool = self._registry.find(*wanted)
        await self.pool.admitted()
        pool = self.pool = self._registry.find(*wanted)  # the default may have changed during that wait
        settings = pool.admit().settings
        check_count(len(request.input), _MOST_INPUTS, "inputs")
        inputs = {entry.key: entry.value for entry in request.input}
        self.body, self._most_bytes = b"".join(inputs.values()), settings.max_reply_bytes
        settings.limits.check("body_bytes", len(self.body))
        # gRPC keeps the name content-type for itself.
        if content_type := self.headers.pop("contenttype", ""):
            self.headers["content-type"] = content_type
        if request.sequence_id:
            self.headers[_SEQUENCE_ID] = request.sequence_id
            self.headers |= {
                name: "true" for name in (_SEQUENCE_START, _SEQUENCE_END) if _says(request, name)
            }
        sizes = {name: len(value) for name, value in inputs.items()}
        return pool, RequestHead(self.headers, b"", "grpc", sizes), self.body

    async def write(self, chunk: ReplyChunk) -> None:
        self.first = self.first or chunk
        if self.failure:
            return
        if chunk.status >= 400 or chunk.error_type:
            self.failure = Failure.of(chunk)
            if chunk.error_type in _INTERNAL:
                self.failure = self.failure._replace(code=StatusCode.INTERNAL)
        elif chunk is self.first and chunk.is_last:
            await self._send(chunk.body)
        elif self._streams:
            if chunk.body:  # an empty chunk only begins or ends the stream
                await self._send(chunk.body)
        else:
            self._gathered += chunk.body
            if len(self._gathered) > self._most_bytes:
                raise too_large("reply_bytes", self._most_bytes)
            if chunk.is_last:
                await self._send(bytes(self._gathered))

    def error_chunk(self, error: Exception) -> ReplyChunk:
        return ReplyChunk.of_error(blame(error, self._rpc.path, ensure_request_id(self.headers)))

    async def client_left(self) -> bool:
        """Never says so, since gRPC cancels the call's task when its client leaves."""
        return False

    async def _send(self, prediction: bytes) -> None:
        await self._rpc.send(
            "PredictionResponse", prediction=prediction, sequence_id=self._request.sequence_id
        )


class InferenceService:
    def __init__(
        self, registry: ModelRegistry, tokens: Tokens, metrics: Metrics, config: ServerConfig
    ) -> None:
        self._registry, self._tokens, self._metrics, self._config = registry, tokens, metrics, config

    async def ping(self, rpc: Rpc) -> None:
        await rpc.only_message("Empty")
        registry, needs_defaults = self._registry, self._config.replaces_torchserve
        is_healthy = registry.has_started and not await server_problem(registry, needs_defaults)
        status = "Healthy" if is_healthy else "Unhealthy"
        await rpc.send("Health", health=json.dumps({"status": status}, indent=2))

    async def predict(self, rpc: Rpc, streams: bool = False) -> None:
        if failure := await self._infer(rpc, await rpc.only_message("PredictionsRequest"), streams):
            rpc.fail(failure)

    async def predict_sequence(self, rpc: Rpc) -> None:
        """Answers the requests in their order. One that fails gets a status, and the stream goes on."""
        while (request := await rpc.next_message("PredictionsRequest")) is not None:
            self._tokens.check("inference", rpc.authorization)  # a stream may outlive its key
            if not request.sequence_id and _says(request, _SEQUENCE_START):
                request.sequence_id = f"ts-seq-{uuid.uuid4()}"
            if request.sequence_id:
                failure = await self._infer(rpc, request, streams=True)
            else:
                problem = f"expected a sequence_id, or the input {_SEQUENCE_START} with the value true"
                failure = Failure(StatusCode.INTERNAL, problem)
            if failure:
                status = {"code": failure.code.value[0], "message": failure.details}
                await rpc.send("PredictionResponse", sequence_id=request.sequence_id, status=status)

    async def _infer(self, rpc: Rpc, request: Any, streams: bool) -> Failure | None:
        start, call = time.perf_counter(), GrpcCall(self._registry, rpc, request, streams)
        outcome = await infer(call, self._metrics)
        if call.first and (self._config.logs.requests or call.failure):
            seconds = {**outcome.seconds, "total": time.perf_counter() - start}
            log_request(
                call.first.status,
                id=call.first.headers.get("x-request-id") or caller_id(call.headers),
                trace_id=trace_id(call.headers),
                method="gRPC",
                path=rpc.path,
                model=outcome.served.name,
                model_version=outcome.served.version,
                error=outcome.error_type,
                request_bytes=len(call.body),
                **{f"{stage}_ms": round(taken * 1000, 3) for stage, taken in seconds.items()},
            )
        return call.failure


def _says(request: Any, name: str) -> bool:
    """Whether the input of that name is "true"."""
    return any(entry.key == name and entry.value.lower() == b"true" for entry in request.input)
