"""The `handler:` section of model-config.yaml, and the environment variables that override it."""

import difflib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from ...serializers.base import Options
from ...serializers.limits import Limits
from ..common.errors import LoadError, log
from .environment import Environment

_PREFIX = "MIMESERVE_"
# Kubernetes sets such variables for each Service. Those of one named mimeserve are not our settings.
_OF_A_SERVICE = re.compile(
    r"\w+_(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?=)"
)
_BOOLEANS = dict.fromkeys(["true", "1", "yes", "on"], True)
_BOOLEANS |= dict.fromkeys(["false", "0", "no", "off"], False)
_LIMITS = Limits()
# A handler may keep keys of its own under `handler:`, and some of them have a setting's name.
# These are always the handler's: no value would tell our top_k from the top_k of sampling.
_LEFT_TO_HANDLERS = {"image", "top_k"}
# A subclass of our Handler keeps these if their value is text, or does not suit the setting.
_COMMON_WORDS = {"output", "keep", "logits", "sample_rate", "truncation", "pooling"}
# A handler written for TorchServe also loads its model and reads its requests by itself.
LEFT_TO_STOCK_HANDLERS = _LEFT_TO_HANDLERS | _COMMON_WORDS | {"model_file", "model_class", "task"}
LEFT_TO_STOCK_HANDLERS |= {"input", "example", "envelope", "profile", "hook_input"}
_ONLY_IN_THE_FILE = ("input", "image")
Output = Literal["label", "probabilities", "score", "probability"]
OUTPUTS: tuple[str, ...] = get_args(Output)
Pooling = Literal["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens", "normalize"]
TORCHSERVE_BYTES = 6_553_500
"""The longest request and the longest reply, unless TorchServe is told otherwise."""


def _size_limits(environment: Environment) -> dict[str, int]:
    """The defaults that depend on the host. A batch transform job says how large its requests are."""
    payload = environment.max_payload_mb * 2**20
    # A reply over TorchServe's limit kills its worker. A toolkit's hook has no context, so ask __main__.
    is_worker = str(getattr(sys.modules["__main__"], "__file__", "")).endswith("model_service_worker.py")
    reply = TORCHSERVE_BYTES if is_worker else max(Settings.max_reply_bytes, payload)
    return {
        "max_body_bytes": max(Settings.max_body_bytes, payload),
        "max_reply_bytes": environment.max_response_bytes or reply,
    }


@dataclass(frozen=True)
class Settings:
    input: Mapping[str, Any] | None = None
    example: str = ""
    model_file: str = ""
    model_class: str = ""
    task: str = ""
    pooling: tuple[Pooling, ...] = ()
    truncation: bool = False
    output: tuple[Output, ...] = ()
    keep: tuple[str, ...] = ()
    logits: bool | None = None
    sample_rate: int | None = None
    top_k: int = 0
    image: Mapping[str, Any] | None = None
    merge_batches: bool = False
    fast_predict: bool = True
    envelope: Literal[
        "auto", "none", "v2", "mlflow", "kserve", "tfserving", "huggingface", "azureml", "cortex"
    ] = "auto"
    raw_bytes: bool = False
    raw_text: bool = True
    nonfinite: Literal["null", "literal"] = "null"
    formulas: Literal["escape", "keep"] = "escape"
    tf32: bool = False
    profile: bool = False
    max_body_bytes: int = _LIMITS.body_bytes
    max_decompressed_bytes: int = _LIMITS.decompressed_bytes
    max_depth: int = _LIMITS.depth
    max_number_length: int = _LIMITS.number_length
    max_cell_length: int = _LIMITS.cell_length
    max_elements: int = _LIMITS.elements
    max_reply_bytes: int = 256 * 2**20
    max_queue: int = 100
    max_stall_seconds: int = 30
    max_receiving_bytes: int | None = None
    mlflow_csv: bool = False
    retry_alone: bool | None = None
    hook_input: Literal["auto", "tensor", "numpy", "object", "dmatrix"] = "auto"
    stock_toolkit: bool = False

    @cached_property
    def limits(self) -> Limits:
        return Limits(*(getattr(self, f"max_{name}") for name in Limits._fields))

    def encoder_options(self, environment: Environment) -> Options:
        params = {"nonfinite": self.nonfinite, "formulas": self.formulas}
        return Options(
            {"nonfinite": "literal", "formulas": "keep"} if self.stock_toolkit else params,
            line_per_row=environment.is_batch_transform,
            room=self.max_reply_bytes,
            sample_rate=self.sample_rate,
        )

    @classmethod
    def read(
        cls,
        config: Mapping[str, Any],
        environment: Environment,
        has_handler: bool = False,
        is_stock: bool = False,
    ) -> "Settings":
        """`has_handler` says that the folder has a handler, and `is_stock` that it is one for TorchServe."""
        section = config.get("handler") or {}
        if not isinstance(section, dict):
            if not is_stock:
                raise LoadError(f"model-config.yaml: handler: expected keys and values, found {section!r}")
            section = {}
        if has_handler or is_stock:
            section = {name: value for name, value in section.items() if _is_ours(name, value, is_stock)}
        given = [(str(name), value, f"model-config.yaml: handler.{name}") for name, value in section.items()]
        for variable, text in environment.variables.items():
            if variable.startswith(_PREFIX) and not _OF_A_SERVICE.match(f"{variable}={text}"):
                name = variable.removeprefix(_PREFIX).lower()
                if text or name not in _ONLY_IN_THE_FILE:
                    given.append((name, text, variable))
        values: dict[str, Any] = _size_limits(environment)
        for name, value, source in given:
            if name not in _KINDS:
                close = difflib.get_close_matches(name, _KINDS, n=1)
                hint = f"Did you mean {close[0]}?" if close else "Keys of your own belong outside `handler:`."
                raise LoadError(f"{source} is not a setting. {hint} The settings are {', '.join(_KINDS)}")
            values[name] = _setting(name, value, source)
        if values.get("pooling") and (task := values.get("task")) and task != "sentence-embeddings":
            raise LoadError(f"handler.pooling is for the task sentence-embeddings, and the task is {task}")
        return cls(**values)


_KINDS = {each.name: each.type for each in fields(Settings)}


def _is_ours(name: str, value: object, is_stock: bool) -> bool:
    """Whether a key is a setting, and not one of the handler's own. A likely mistake gets a warning."""
    left = LEFT_TO_STOCK_HANDLERS if is_stock else _LEFT_TO_HANDLERS
    source = f"model-config.yaml: handler.{name}"
    if name in left or (name in _COMMON_WORDS and isinstance(value, str)):
        return False
    if name not in _KINDS:
        if close := difflib.get_close_matches(str(name).lower(), _KINDS.keys() - left, 1, 0.85):
            log.warning("mimeserve: %s is left to the handler. Did you mean %s?", source, close[0])
        return False
    if is_stock or name in _COMMON_WORDS:
        try:
            _setting(name, value, source)
        except LoadError as error:
            log.warning("mimeserve: %s, so it is left to the handler", error)
            return False
    return True


def _setting(name: str, value: object, source: str) -> Any:
    """A setting that is off by default may be left blank, or be given the 0 that stands for off."""
    default, text = getattr(Settings, name), "" if value is None else str(value).strip()
    if not default and (text == "" or (text, default) == ("0", 0)):
        return default
    return _convert(value, _KINDS[name], source)


def _names(value: object, allowed: tuple[str, ...]) -> tuple[str, ...] | None:
    """From a list, or from text such as a variable holds."""
    if isinstance(value, str):
        value = [name.strip() for name in re.split("[+,]", value)] if value else []
    if not isinstance(value, (list, tuple)) or not all(isinstance(name, str) and name for name in value):
        return None
    return tuple(value) if not allowed or set(value) <= set(allowed) else None


def _convert(value: object, kind: object, source: str) -> Any:
    text = "null" if value is None else str(value).strip().lower()
    result: Any
    if kind in (bool, bool | None):
        expected, result = "true or false", _BOOLEANS.get(text)
    elif kind in (int, int | None):
        expected, result = "a positive integer", (int(text) or None) if text.isdecimal() else None
    elif kind is str:
        expected, result = "text", value if isinstance(value, str) else None
    elif get_origin(kind) is tuple:
        allowed = get_args(get_args(kind)[0])
        expected, result = f"a list of {', '.join(allowed) or 'names'}", _names(value, allowed)
    elif get_origin(kind) is Literal:
        expected, result = " or ".join(get_args(kind)), text if text in get_args(kind) else None
    else:
        expected, result = "keys and values in model-config.yaml", value if isinstance(value, dict) else None
    if result is None:
        raise LoadError(f"{source}: expected {expected}, found {value!r}")
    return result
