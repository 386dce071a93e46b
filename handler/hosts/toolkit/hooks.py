"""Hooks for the SageMaker toolkit's own `Transformer`, which calls them one at a time."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ....serializers.base import is_installed
from ....serializers.formats.catalog import active
from ...common.errors import LoadError, blame, logged_load
from ...common.messages import Request, Response
from ...config.environment import Environment
from ...config.folder import Folder
from ...loaders.adapters import adapt
from ...models.base import Model
from ...pipeline.assembly import Assembly
from ...pipeline.halves import read_request, write_response
from ...pipeline.runner import Pipeline
from ...usercode.context import Context
from ...usercode.import_scope import ImportScope
from ...usercode.torchserve import safeguards, worker_rows
from . import flask_worker

safeguards.install()  # at import, since the script's own hooks may run before any of ours

# The toolkit hands back only the model's own object, so what goes with it is kept here, by its id.
_loaded: dict[int, tuple[Assembly, Model]] = {}
_pipelines: dict[int, Pipeline] = {}


def model_fn(model_dir: str, context: Context | None = None) -> Any:
    """Find the model in `model_dir` and load it."""
    with logged_load():
        assembly = _assembly(model_dir, context)
        model = assembly.load_model(_device(context))
        _loaded[id(model.native)] = assembly, model
        _pipeline(model.native, context)
    return model.native


def transform_fn(
    model: Any, input_data: Any, content_type: str | None, accept: str, context: Context | None = None
) -> Any:
    """Decode, predict and encode. A bad request gets its 4xx, and no traceback."""
    index = _batch.next_index(context)
    request = _request(input_data, content_type, accept, context, index)
    return _reply(_pipeline(model, context)([request])[0], context, index)


def input_fn(input_data: Any, content_type: str | None, context: Context | None = None) -> Any:
    """The body as a tensor on the device, as the toolkit's default gives it."""
    pipeline = _codec_pipeline(context)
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
    return _reply(write_response(_codec_pipeline(context), prediction, request, given), context, index)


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


def _pipeline(native: Any, context: Context | None) -> Pipeline:
    if id(native) not in _pipelines:
        with _late_load():
            known = _loaded.get(id(native))
            assembly, model = known or (_assembly(None, context), adapt(native, _device(context)))
            _pipelines[id(native)] = assembly.build(model)
    return _pipelines[id(native)]


def _codec_pipeline(context: Context | None) -> Pipeline:
    """A pipeline with the folder's settings and no model, since the user's predict_fn has that."""
    key = hash((_model_dir(context), active.get()))
    if key not in _pipelines:
        with _late_load():
            model = Model(None, _device(context))
            model.wants = "numbers"
            _pipelines[key] = _assembly(None, context).unprepared(model)
    return _pipelines[key]


@contextmanager
def _late_load() -> Iterator[None]:
    """In a request, the toolkit makes an exception's text the status phrase, which can kill the worker."""
    try:
        with logged_load():
            yield
    except LoadError as error:
        error.args = (" ".join(str(error).split()).encode("ascii", "backslashreplace").decode(),)
        raise


def _assembly(model_dir: str | None, context: Context | None) -> Assembly:
    path = model_dir or _model_dir(context)
    folder = Folder.at(path) if model_dir or Path(path).is_dir() else Folder(Path(path), {})
    return Assembly(folder, context, ImportScope.shared(folder.import_paths))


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
