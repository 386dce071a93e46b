"""Runs each gRPC service on its own address, on the event loop of the HTTP server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import grpc

from ...handler.common.errors import LoadError, blame
from ...handler.config.settings import Settings
from ..api.routes import Api
from ..auth import Tokens
from ..budget import Budget
from ..config import Address, ServerConfig, Tls
from ..inference import as_failure
from ..management import Management
from ..metrics import Metrics
from ..registry import ModelRegistry
from ..workers.logs import ensure_request_id, log_request
from ..workers.messages import ReplyChunk
from .management import METHODS, manage
from .predictions import InferenceService
from .rpc import Failure, Rpc

Method = Callable[[Rpc], Awaitable[None]]

SERVICES = {
    "inference": "org.pytorch.serve.grpc.inference.InferenceAPIsService",
    "management": "org.pytorch.serve.grpc.management.ManagementAPIsService",
}
_OPEN = f"/{SERVICES['inference']}/Ping"
_MOST_CALLS, _UNASKED_BYTES = 1024, 2**18
_LAST_WORD_SECONDS = 0.5  # for a call that the stop has ended to send its status
_SMALL_BYTES = 2**16  # a management request, or all of a prediction's but its inputs


class GrpcServers:
    def __init__(self, tokens: Tokens, tls: Tls | None) -> None:
        self._tokens, self._tls = tokens, tls
        self._servers: list[grpc.aio.Server] = []
        self._calls: dict[Rpc, asyncio.Task[Any] | None] = {}
        self.addresses: dict[str, Address] = {}
        """Where each API listens, with its real port."""

    async def listen(
        self, api: Api, address: Address, methods: Mapping[str, Method], most_bytes: int
    ) -> None:
        # Every method is declared as a stream both ways, which is the same on the wire. gRPC then calls it
        # before it takes in a message, so nothing is read from a client that has no key.
        handlers = {
            name: grpc.stream_stream_rpc_method_handler(
                partial(self._answer, api, f"/{SERVICES[api]}/{name}", method)
            )
            for name, method in methods.items()
        }
        options = {
            "grpc.so_reuseport": 0,  # or a second server would share the port, and get some of the calls
            "grpc.max_receive_message_length": min(most_bytes, 2**31 - 1),
            # gRPC would let each call send tens of megabytes before we ask for its message.
            "grpc.http2.bdp_probe": 0,
            "grpc.http2.lookahead_bytes": _UNASKED_BYTES,
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(SERVICES[api], handlers)],
            options=list(options.items()),
            maximum_concurrent_rpcs=_MOST_CALLS,
        )
        self.addresses[api] = address._replace(port=self._bind(server, address))
        await server.start()
        self._servers.append(server)

    async def stop(self, seconds: float) -> None:
        """Take no more calls, and give those that have begun that long to end."""
        timer = asyncio.get_running_loop().call_later(seconds, self._end_calls)
        await asyncio.gather(*(server.stop(seconds + _LAST_WORD_SECONDS) for server in self._servers))
        timer.cancel()

    def _end_calls(self) -> None:
        for rpc, task in self._calls.items():
            rpc.is_stopping = True
            if task:
                task.cancel()

    def _bind(self, server: grpc.aio.Server, address: Address) -> int:
        host = f"[{address.host.strip('[]')}]" if ":" in address.host else address.host
        target = f"unix:{address.host}" if address.scheme == "unix" else f"{host}:{address.port}"
        try:
            if address.scheme != "https":
                return int(server.add_insecure_port(target))
            if self._tls is None:
                raise LoadError(f"gRPC on {target} is to use TLS, but there is no certificate")
            pair = self._tls.private_key.read_bytes(), self._tls.certificate.read_bytes()
            return int(server.add_secure_port(target, grpc.ssl_server_credentials([pair])))
        except OSError as error:
            raise LoadError(f"cannot read the certificate or its key: {error}") from None
        except RuntimeError:
            causes = "the address is taken or is not this machine's"
            causes += ", or the certificate is unusable" if address.scheme == "https" else ""
            raise LoadError(f"cannot listen for gRPC on {target}: {causes}") from None

    async def _answer(
        self, api: Api, path: str, method: Method, _: object, context: grpc.aio.ServicerContext
    ) -> None:
        rpc = Rpc(path, context)
        self._calls[rpc] = asyncio.current_task()
        try:
            if path != _OPEN:
                self._tokens.check(api, rpc.authorization)
            await method(rpc)
        except grpc.aio.BaseError:  # the connection broke, so there is nobody to tell
            return
        except BaseException as error:
            request_id = ensure_request_id(rpc.headers)
            reply = ReplyChunk.of_error(blame(as_failure(error, rpc.is_stopping), path, request_id))
            log_request(reply.status, id=request_id, method="gRPC", path=path, error=reply.error_type)
            rpc.fail(Failure.of(reply))
        finally:
            del self._calls[rpc]


async def start(
    registry: ModelRegistry,
    management: Management,
    tokens: Tokens,
    metrics: Metrics,
    config: ServerConfig,
    budget: Budget,
) -> GrpcServers:
    """Listen on the gRPC addresses that `config` has. Raises `LoadError` if one cannot be used."""
    servers = GrpcServers(tokens, config.tls)
    try:
        if config.grpc_inference:
            # gRPC fixes its bound before any model is known. A model's own limit is checked on each call.
            settings = Settings.read({}, config.environment)
            most_bytes = settings.max_body_bytes + _SMALL_BYTES
            readers = max(budget.limit_of(settings) // most_bytes, 2)
            service = InferenceService(registry, tokens, metrics, config, budget, readers)
            methods: dict[str, Method] = {
                "Ping": service.ping,
                "Predictions": service.predict,
                "StreamPredictions": partial(service.predict, streams=True),
                "StreamPredictions2": service.predict_sequence,
            }
            await servers.listen("inference", config.grpc_inference, methods, most_bytes)
        if config.grpc_management:
            methods = {name: partial(manage, management, name) for name in METHODS}
            await servers.listen("management", config.grpc_management, methods, _SMALL_BYTES)
    except BaseException:
        await servers.stop(0)
        raise
    return servers
