"""The management service, whose fields have the names of the REST API's parameters."""

import json
from typing import Any

from ...handler.common.errors import log
from ...serializers.errors import RequestError
from ..management import Management, Reply
from ..workers.messages import ReplyChunk
from .rpc import Failure, Rpc

METHODS = ("DescribeModel", "ListModels", "RegisterModel", "ScaleWorker", "SetDefault", "UnregisterModel")
_UNUSED = ("number_gpu", "timeout")


async def manage(management: Management, method: str, rpc: Rpc) -> None:
    request = await rpc.only_message(method)
    # Protobuf does not send a zero or an empty text, so those mean the default.
    given = {field.name: value for field, value in request.ListFields()}
    for name in _UNUSED:
        if given.pop(name, None):
            log.warning("mimeserve: %s of %s has no effect, as on TorchServe", name, method)
    status, body = await _call(management, method, given)
    if status >= 400:
        rpc.fail(Failure.of(ReplyChunk(status, "application/json", json.dumps(body).encode())))
    elif isinstance(body, dict) and "status" in body:
        await rpc.send("ManagementResponse", msg=body["status"])
    else:
        await rpc.send("ManagementResponse", msg=json.dumps(body, indent=2, default=str))


async def _call(management: Management, method: str, given: dict[str, Any]) -> Reply:
    if method == "ListModels":
        return await management.list_models(given)
    if method == "RegisterModel":
        return await management.register({"synchronous": False, **given})
    name = _required(given, "model_name")
    version = given.pop("model_version", None)
    if method == "SetDefault":
        if version is None:  # TorchServe looks for the empty version
            raise RequestError("Parameter model_version is required.", 404, type="model.unknown_version")
        return await management.set_default(name, version)
    if method == "DescribeModel":
        return await management.describe(name, version, given)
    if method == "ScaleWorker":
        return await management.scale(name, version, given)
    return await management.unregister(name, version)


def _required(given: dict[str, Any], name: str) -> str:
    if name not in given:
        raise RequestError(f"Parameter {name} is required.", 400, type="request.bad_parameter")
    return str(given.pop(name))
