"""Hooks for the SageMaker toolkit's own `Transformer`, which calls them one at a time."""

import sys
import traceback
import uuid
from functools import cache
from pathlib import Path
from typing import Any, cast

from ....serializers.base import is_installed
from ....serializers.formats.catalog import active
from ...common.errors import LoadError, blame, logged_load
from ...common.messages import Request, Response
from ...config.environment import Environment
from ...config.folder import Folder
from ...pipeline.halves import read_request, write_response
from ...pipeline.hooks.calling import run_hook
from ...pipeline.runner import Pipeline
from ...service import Overrides, Service, load
from ...usercode.context import Context
from ...usercode.import_scope import serve_toolkits_script
from ...usercode.torchserve import safeguards, worker_rows
from . import flask_worker

safeguards.install()  # at import, since the script's own hooks may run before any of ours

# The toolkit hands back only the model's own object, so its service is kept here, by the object's id.
_services: dict[object, Service] = {}


def model_fn(model_dir: str, context: Context | None = None) -> Any:
    """Find the model in `model_dir` and load it."""
    with logged_load():
        service = load(model_dir, context, _device(context), Overrides(host="toolkit"))
    _services[id(service.info.model)] = service
    return service.info.model


def transform_fn(
    model: Any, input_data: Any, content_type: str | None, accept: str, context: Context | None = None
) -> Any:
    """Decode, predict and encode. A bad request gets its 4xx, and no traceback."""
    index = _batch.next_index(context)
    request = _request(input_data, content_type, accept, context, index)
    return _reply(_service(model, context).answer([request])[0], context, index)


def input_fn(input_data: Any, content_type: str | None, context: Context | None = None) -> Any:
    """The body as the script's `predict_fn` expects it, such as a tensor on the device."""
    pipeline = _codec(_model_in_use(), context)
    request = _request(input_data, content_type, "", context, _batch.next_index(context))
    try:
        data, _batch.input = read_request(pipeline, request)
    except Exception as error:
        raise _toolkit_error(Response.of_error(blame(error, "decode", request.id))) from None
    return data


def output_fn(prediction: Any, accept: str, context: Context | None = None) -> Any:
    """The prediction in the format that Accept names."""
    index = _replies.next_index(context)
    given, _batch.input = _batch.input, None
    request = _request(b"", None, accept, context, index)
    return _reply(write_response(_codec(None, context), prediction, request, given), context, index)


class _Batch:
    """The toolkit does not say which request of a batch a call is for, so calls are counted."""

    def __init__(self) -> None:
        self.input: Any = None
        self._processors: Any = None
        self._index = 0

    def next_index(self, context: Context | None) -> int:
        processors = getattr(context, "request_processor", None)
        if not processors:
            return 0
        self._index = (self._index + 1) % len(processors) if processors is self._processors else 0
        self._processors = processors
        return self._index


_batch, _replies = _Batch(), _Batch()


def _request(
    data: Any, content_type: str | None, accept: str, context: Context | None, index: int
) -> Request:
    body = data.encode() if isinstance(data, str) else bytes(data or b"")
    headers = {"content-type": content_type or "", "accept": accept or ""}
    if context is None or not getattr(context, "request_processor", None):
        if flask_worker.is_serving():
            headers = flask_worker.headers(headers["content-type"], headers["accept"])
        request_id = str(uuid.uuid4())
        return Request(body, headers, request_id, _no_context().for_request(headers, request_id))
    request = worker_rows.to_request({} if data is None else {"body": body}, context, index)
    first = worker_rows.to_request({}, context, 0) if index else request
    # The toolkit passes the first request's headers for all. Anything else was chosen by the caller.
    own = dict(request.headers)
    if (content_type or "") != first.content_type:
        own["content-type"] = headers["content-type"]
    if accept not in (first.headers.get("accept"), _default_accept()):
        own["accept"] = headers["accept"]
    request.headers = own
    return request


def _reply(response: Response, context: Context | None, index: int) -> Any:
    body = response.whole()
    if context is not None and getattr(context, "request_processor", None):
        worker_rows.send(response, context, index)
        # The toolkit writes every returned type to the first request.
        return body, context.get_response_content_type(0)
    if flask_worker.is_serving():
        return flask_worker.to_reply(response)
    if response.error is not None:
        # Multi Model Server runs an older toolkit, which passes no context.
        raise _toolkit_error(response) if "mms" in sys.modules else response.error
    return body, response.content_type


def _toolkit_error(response: Response) -> Exception:
    """Only the toolkit's own exception keeps its status there. Its text must be ASCII, as ours is."""
    assert response.error is not None
    if flask_worker.is_serving():
        flask_worker.replace_failure(response)
        return response.error
    if not is_installed("sagemaker_inference"):
        return response.error
    from sagemaker_inference.errors import GenericInferenceToolkitError

    error: Exception = GenericInferenceToolkitError(
        response.status, response.whole().decode(), response.phrase
    )
    error.__dict__["request_error"] = response.error
    return error


def _service(model: Any, context: Context | None) -> Service:
    if id(model) not in _services:
        _services[id(model)] = _load_late(context, Overrides(host="toolkit", model=model))
    return _services[id(model)]


def _codec(model: Any, context: Context | None) -> Pipeline:
    """The stages before and after the script's own `predict_fn`."""
    key = _model_dir(context), active.get(), id(model)
    if key not in _services:
        _services[key] = _load_late(context, Overrides(host="toolkit", model=model, is_codec=True))
    return cast(Pipeline, _services[key].pipeline)


def _model_in_use() -> Any:
    """No `input_fn` is told the model, so it is taken from the host's function that calls the hooks."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_default_transform_fn":
            return frame.f_locals.get("model")
        if frame.f_code is run_hook.__code__:
            return frame.f_locals["call"].setup.model.native
    return None


def _load_late(context: Context | None, overrides: Overrides) -> Service:
    """In a request, the toolkit makes an exception's text the status phrase, which can kill the worker."""
    path = Path(_model_dir(context))
    try:
        with logged_load():
            return load(path if path.is_dir() else Folder(path, {}), context, _device(context), overrides)
    except LoadError as error:
        error.args = (" ".join(str(error).split()).encode("ascii", "backslashreplace").decode(),)
        raise


def _model_dir(context: Context | None) -> str:
    if context is not None:
        return str(context.system_properties["model_dir"])
    environment = Environment.read()
    return environment.model_dir or f"{environment.base_dir}/model"


def _device(context: Context | None) -> Any:
    if context is None or not is_installed("torch"):
        return None
    from ...models.tensors import default_device

    return default_device(context.system_properties.get("gpu_id"))


def _default_accept() -> str:
    return Environment.read().default_accept or "application/json"


@cache
def _no_context() -> Context:
    return Context(Folder(Path(_model_dir(None)), {}))


serve_toolkits_script(Path(_model_dir(None)))
