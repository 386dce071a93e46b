"""Telling a model's complaint about its input from a failure of its own."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

from ..serializers.errors import RequestError, last_line, quote
from ..serializers.table import Table
from .errors import is_out_of_memory
from .models.base import Input

_DTYPE = r"dtype|datatype|data type|scalar type|Input type|not implemented for '|can't be cast|must be long, "
_SHAPE = (
    r"shape|\bsizes?\b|dimension|\bdims?\b|\b\d-?D\b|\bchannels\b|\bfeatures\b|should contain \d+ elements"
    r"|numel\(\)|must be a matrix|values to unpack|elements in a list but found|Guard failed|\brank\b"
)
_INDEX = r"index out of range in self|out of (data )?bounds|valid range|select\(\): index|too many indices"
_VALUE = r"Input \w* ?contains (NaN|infinity)|unknown categor|could not convert string|feature names"
_COMPLAINT = re.compile("|".join((_DTYPE, _SHAPE, _INDEX, _VALUE)), re.IGNORECASE)
_DTYPE_COMPLAINT = re.compile(_DTYPE, re.IGNORECASE)
_FRAMEWORKS = ("torch", "sklearn", "onnxruntime", "xgboost", "lightgbm")
# These name a fault in the model's code, whatever words they use.
_BUGS = (AttributeError, NameError, KeyError, ImportError, OSError, RequestError)


def refuses_dtype(error: Exception) -> bool:
    return not isinstance(error, _BUGS) and _DTYPE_COMPLAINT.search(last_line(error)) is not None


def as_rejection(error: Exception, given: Input, in_hook: bool) -> RequestError | None:
    """A 422 if `error` is about the input. In a hook, it must come from the framework."""
    complaint = last_line(error)
    if isinstance(error, _BUGS) or is_out_of_memory(error) or not _COMPLAINT.search(complaint):
        return None
    if hasattr(error, "error_code") or hasattr(error, "status_code"):
        return None
    if in_hook:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORKS:
            return None
    return RequestError(f"the model refused {_describe(given.value)}: {complaint}", type="model.refused")


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{quote(name)}, {_describe(item)}" for name, item in list(value.items())[:8])
    if isinstance(value, Table):
        return f"an input of shape {[len(value), len(value.columns)]}"
    if hasattr(value, "shape"):
        return f"an input of shape {list(value.shape)}"
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return f"an input of shape {shape}"
