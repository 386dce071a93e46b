"""TorchServe's management API, whichever protocol asked. Statuses and texts are those that scripts expect."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple

from ..handler.common.errors import LoadError
from ..serializers.errors import RequestError, quote
from .config import ServerConfig
from .registration import Registration
from .registry import ModelRegistry
from .store import NotInStoreError
from .workers.messages import RequestHead
from .workers.pool import Pool
from .workers.slot import WorkerSlot

Parameters = Mapping[str, Any]
_PAGE = 100
_SETTINGS = {
    "batch_size": "batchSize",
    "max_batch_delay": "maxBatchDelay",
    "response_timeout": "responseTimeout",
    "startup_timeout": "startupTimeout",
}
_TYPES = {
    "model.unknown": "ModelNotFoundException",
    "model.unknown_version": "ModelVersionNotFoundException",
    "model.default_version": "InvalidModelVersionException",
    "auth.invalid_key": "InvalidKeyException",
}
_STATUS_TYPES = {
    400: "BadRequestException",
    404: "ResourceNotFoundException",
    405: "MethodNotAllowedException",
    408: "RequestTimeoutException",
    409: "ConflictStatusException",
    503: "ServiceUnavailableException",
}
_FIXED = {"runtime": "python", "maxRetryTimeoutInSec": 300, "parallelType": "", "parallelLevel": 0}
_FIXED |= {"continuousBatching": False, "useVenv": False, "stateful": False}
_FIXED |= {
    "sequenceMaxIdleMSec": 0,
    "sequenceTimeoutMSec": 0,
    "maxNumSequence": 0,
    "maxSequenceJobQueueSize": 0,
}


class Reply(NamedTuple):
    status: int
    body: object


_PROCESSING = Reply(202, {"status": "Processing worker updates..."})


def stock_error(error: RequestError) -> dict[str, Any]:
    kind = _TYPES.get(error.type) or _STATUS_TYPES.get(error.status, "InternalServerException")
    return {"code": error.status, "type": kind, "message": error.message}


class Management:
    def __init__(self, registry: ModelRegistry, config: ServerConfig) -> None:
        self._registry, self._config = registry, config

    async def register(self, parameters: Parameters) -> Reply:
        self._check_enabled()
        registration, is_synchronous = _read_registration(parameters), _flag(parameters, "synchronous", True)
        try:
            pool, loading = await self._registry.register(registration)
        except NotInStoreError as error:
            raise RequestError(str(error), 404, type="model.unknown") from error
        except LoadError as error:
            raise RequestError(str(error), 400, type="model.invalid") from error
        except FileExistsError as error:
            raise RequestError("Model file already exists in the store", 500, type="model.exists") from error
        if pool.min_workers and not is_synchronous:
            return _PROCESSING
        await loading
        text = f'Model "{pool.folder.name}" Version: {pool.folder.version} registered with '
        advice = "" if pool.min_workers else ". Use scale workers API to add workers for the model."
        return _done(f"{text}{pool.min_workers} initial workers{advice}")

    async def unregister(self, name: str, version: str | None) -> Reply:
        self._check_enabled()
        await self._registry.unregister(self._registry.find(name, version))
        return _done(f'Model "{name}" unregistered')

    async def scale(self, name: str, version: str | None, parameters: Parameters) -> Reply:
        least = _whole(parameters, "min_worker", 1)
        most, is_synchronous = (
            _whole(parameters, "max_worker", least),
            _flag(parameters, "synchronous", False),
        )
        if most < least:
            raise bad_parameter("max_worker cannot be less than min_worker.")
        pool = self._registry.find(name, version)
        scaled = self._registry.scale(pool, least, most)
        if not is_synchronous:
            return _PROCESSING
        if not await scaled:
            raise RequestError(f"Failed to start workers for model {name}", 500, type="server.load_failed")
        return _done(
            f"Workers scaled to {least} for model: {name}" + (f", version: {version}" if version else "")
        )

    async def set_default(self, name: str, version: str) -> Reply:
        await self._registry.set_default(self._registry.find(name, version))
        return _done(f'Default version successfully updated for model "{name}" to "{version}"')

    async def list_models(self, parameters: Parameters) -> Reply:
        limit = min(_whole(parameters, "limit", _PAGE) or _PAGE, _PAGE)
        start = _whole(parameters, "next_page_token", 0)
        names = self._registry.names[start : start + limit]
        more = {"nextPageToken": str(start + limit)} if len(names) == limit else {}
        models = [{"modelName": name, "modelUrl": self._registry.find(name).source} for name in names]
        return Reply(200, {**more, "models": models})

    async def describe(self, name: str, version: str | None, parameters: Parameters) -> Reply:
        pools = self._registry.versions(name) if version == "all" else [self._registry.find(name, version)]
        described = [_describe(pool) | {"loadedAtStartup": pool in self._registry.at_start} for pool in pools]
        if _flag(parameters, "customized", False) and version != "all":
            described[0] |= await _ask_handler(pools[0])
        return Reply(200, described)

    def _check_enabled(self) -> None:
        if not self._config.enables_model_api:
            message = "Model API disabled: start the server with --enable-model-api"
            raise RequestError(message, 405, type="route.method")


def _read_registration(parameters: Parameters) -> Registration:
    if not (url := parameters.get("url")):
        raise bad_parameter("Parameter url is required.")
    if str(parameters.get("runtime") or "python").lower() not in ("python", "python3"):
        raise bad_parameter(f"Invalid RuntimeType value: {parameters['runtime']}")
    if _flag(parameters, "s3_sse_kms", False):
        raise bad_parameter("s3_sse_kms is not supported: use a presigned URL")
    name, handler = (str(parameters.get(key) or "") or None for key in ("model_name", "handler"))
    if name and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise bad_parameter(f"model_name: expected letters, digits, '_', '.' and '-', found {quote(name)}")
    if handler and (handler.startswith("/") or ".." in handler):  # it would run code from outside the store
        raise bad_parameter(f"handler: expected a module, or a file in the model, found {quote(handler)}")
    numbers = {key: _whole(parameters, given, -1) for given, key in _SETTINGS.items()}
    # 0 lifts a time limit. For another setting, it stands for the default.
    settings = {key: value for key, value in numbers.items() if value >= (0 if "Timeout" in key else 1)}
    workers = _whole(parameters, "initial_workers", -1)
    return Registration(str(url), name, handler, settings, workers if workers >= 0 else None)


def _whole(parameters: Parameters, name: str, default: int) -> int:
    if (value := parameters.get(name)) in (None, ""):
        return default
    if not re.fullmatch(r"[0-9]{1,9}", str(value)):
        raise bad_parameter(f"{name}: expected a whole number, found {quote(value)}")
    return int(str(value))


def _flag(parameters: Parameters, name: str, default: bool) -> bool:
    if (value := parameters.get(name)) in (None, ""):
        return default
    if str(value).lower() not in ("true", "false"):
        raise bad_parameter(f"{name}: expected true or false, found {quote(value)}")
    return str(value).lower() == "true"


def bad_parameter(message: str) -> RequestError:
    return RequestError(message, 400, type="request.bad_parameter")


def _done(text: str) -> Reply:
    return Reply(200, {"status": text})


def _describe(pool: Pool) -> dict[str, Any]:
    settings, loaded, limits = pool.folder.server_settings, pool.loaded, pool.limits
    return _FIXED | {
        "modelName": pool.folder.name,
        "modelVersion": pool.folder.version,
        "modelUrl": pool.source,
        "minWorkers": pool.min_workers,
        "maxWorkers": pool.max_workers,
        "batchSize": loaded.batch_size if loaded else settings.get("batchSize", 1),
        "maxBatchDelay": loaded.batch_delay_ms if loaded else settings.get("maxBatchDelay", 100),
        "responseTimeout": settings.get("responseTimeout") or (loaded and loaded.timeout),
        **({"startupTimeout": limits.startup_seconds} if limits.startup_seconds else {}),
        "clientTimeoutInMills": round(limits.client_seconds * 1000),
        "deviceType": "gpu" if limits.gpus or any(slot.worker.has_gpu for slot in pool.slots) else "cpu",
        "useJobTicket": limits.needs_free_worker,
        "workers": [] if pool.failure else list(map(_describe_worker, pool.slots)),
        "jobQueueStatus": {
            "remainingCapacity": pool.queue_size - len(pool.queue),
            "pendingRequests": len(pool.queue),
        },
    }


def _describe_worker(slot: WorkerSlot) -> dict[str, Any]:
    started = datetime.fromtimestamp(slot.started_at, timezone.utc).isoformat(timespec="milliseconds")
    return {
        "id": str(slot.index),
        "startTime": started.replace("+00:00", "Z"),
        "status": "READY" if slot.is_ready else "LOADING",
        "pid": slot.worker.pid,
    }


async def _ask_handler(pool: Pool) -> dict[str, Any]:
    if not (await pool.admitted()).has_own_handle:
        return {}
    job = pool.submit(RequestHead({"describe": "True"}, b"", ""), b"")
    try:
        reply = await job.next_chunk()
    finally:
        pool.withdraw(job)
    text = reply.body.decode(errors="replace")
    if reply.status != 200:
        raise RequestError(text, reply.status, type=reply.error_type or "request.rejected")
    with suppress(ValueError):
        return {"customizedMetadata": json.loads(text)}
    return {"customizedMetadata": text}
