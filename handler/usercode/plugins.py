"""Plugins of the inference-server package, as hooks."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ...serializers.errors import RequestError
from ..common.errors import loading, log
from ..common.messages import Headers
from .context import Context
from .hooks import Hooks

_BATCH_HOOKS = {
    "BatchStrategy": "batch_strategy",
    "MaxConcurrentTransforms": "max_concurrent_transforms",
    "MaxPayloadInMB": "max_payload_in_mb",
}
# The package uses CreateTransformJob's spelling, but SageMaker expects another one from a container.
_STRATEGIES = {"MultiRecord": "MULTI_RECORD", "SingleRecord": "SINGLE_RECORD"}
_SERVING = ("model_fn", "input_fn", "predict_fn", "output_fn")


@cache
def installed() -> list[str]:
    return sorted(entry.value for entry in entry_points(group="inference_server"))


class Plugins:
    """The installed plugins, called through the package's manager to keep its order and its defaults."""

    def __init__(self) -> None:
        with loading(f"importing the inference-server plugins {', '.join(installed())}"):
            from inference_server._plugin import manager

            self._relay = manager().hook
        log.info("mimeserve: using the inference-server plugins %s", ", ".join(installed()))

    @property
    def hooks(self) -> Hooks:
        # With only the package's default hooks, each request would be echoed and no model loaded.
        if not any(map(self._has, _SERVING)):
            return Hooks()
        return Hooks(
            model_fn=lambda _, model_dir: self._relay.model_fn(model_dir=model_dir),
            input_fn=self._read,
            predict_fn=lambda _, data, model: _call(self._relay.predict_fn, data=data, model=model),
            output_fn=self._write,
            gets_exact_body=True,
        )

    def ping(self, model: object) -> bool:
        return bool(_call(self._relay.ping_fn, model=model))

    def execution_parameters(self) -> dict[str, Any]:
        """Those that a plugin sets."""
        given = {key: getattr(self._relay, hook)() for key, hook in _BATCH_HOOKS.items() if self._has(hook)}
        plain = {key: getattr(value, "value", value) for key, value in given.items()}
        return {key: _STRATEGIES.get(value, value) for key, value in plain.items()}

    def _has(self, hook: str) -> bool:
        """Whether a plugin implements the hook. The package's default is always registered too."""
        return len(getattr(self._relay, hook).get_hookimpls()) > 1

    def _read(self, context: Context, body: bytes | bytearray | None, content_type: str | None) -> Any:
        data = bytes(body or b"")
        return _call(self._relay.input_fn, input_data=data, content_type=content_type)

    def _write(self, context: Context, prediction: object, _: str) -> tuple[bytes, str]:
        from werkzeug import Response
        from werkzeug.datastructures import MIMEAccept
        from werkzeug.http import parse_accept_header

        # Plugins get the header as it was sent. Other hooks get a default if it is absent or */*.
        sent = Headers(context.get_all_request_header(0)).get("accept")
        accept = parse_accept_header(sent, MIMEAccept)
        body, media_type = _call(self._relay.output_fn, prediction=prediction, accept=accept)
        response = Response(body, mimetype=media_type)
        return response.get_data(), response.content_type


def _call(hook: Callable[..., Any], **arguments: object) -> Any:
    """A plugin chooses its status by raising one of Werkzeug's exceptions."""
    from werkzeug.exceptions import HTTPException

    try:
        return hook(**arguments)
    except HTTPException as error:
        raise RequestError(error.description or error.name, error.code or 500) from error
