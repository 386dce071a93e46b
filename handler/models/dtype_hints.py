"""Recognising a model's failure on a column whose dtype the request cannot say, and the settings must."""

import re
from contextlib import suppress
from functools import reduce
from typing import Any

from ...serializers.errors import Misfit, RequestError, last_line, quote_all
from ...serializers.values import Value
from ...serializers.values.arrays import Array
from .library_errors import is_from_library, modules_of

_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+")
_CURE = "declare {} as {} under handler.input.columns in model-config.yaml"
_DATES = "date (or datetime)"
_OPERANDS = r"(unsupported operand type\(s\) for \S+|'[<>=]+' not supported between instances of) "
# How libraries say that they missed a dtype: that dtype, the exception, the library if it is always the same,
# and how a line of the message starts. What follows may quote the client.
_SYMPTOMS: list[tuple[str, type[Exception], str, str]] = [
    (_DATES, AttributeError, "pandas.", r"Can only use \.dt accessor"),
    (_DATES, AttributeError, "", r"'str' object has no attribute '(year|month|\w*day)"),
    (_DATES, TypeError, "", _OPERANDS + r"'str' and '(str|Timestamp|datetime)"),
    (_DATES, TypeError, "", _OPERANDS + r"'(Timestamp|datetime\.\w+)' and '(str|\w*String)"),
    (_DATES, TypeError, "pandas.", r"operation 'r?sub' not supported for dtype 'str"),
    (_DATES, ValueError, "", r"could not convert string to float: '\d{4}-\d\d-\d\d"),
    ("category", AttributeError, "pandas.", r"Can only use \.cat accessor"),
    ("category", ValueError, "xgboost.", r"DataFrame\.dtypes for data must be"),
    ("category", ValueError, "lightgbm.", r"train and valid dataset categorical_feature do not match"),
    ("str", AttributeError, "pandas.", r"Can only use \.str accessor"),
    ("str", TypeError, "", r"ufunc 'isnan' not supported"),
]


def _missed_dtype(error: Exception) -> str | None:
    for dtype, kind, library, start in _SYMPTOMS if is_from_library(error) else ():
        is_its_error = isinstance(error, kind) and modules_of(error)[-1].startswith(library)
        if is_its_error and re.search(f"^{start}", str(error), re.MULTILINE):
            return dtype
    return None


def suggest_dtype(error: Exception, value: Value) -> RequestError | None:
    dtype = _missed_dtype(error)
    if dtype is None:
        return None
    columns = {}
    with suppress(Misfit):
        parts = value.fields() or value.members() or {}
        columns = {name: part.read_array() for name, part in parts.items()}
    suspects = [name for name, column in columns.items() if _may_be(dtype, column)]
    if not suspects and str(error).startswith("Can only use .dt"):  # sent as numbers, or all missing
        suspects = [name for name, column in columns.items() if column.dtype.kind != "M"]
    if not suspects:
        return None
    which = quote_all(suspects) if len(suspects) == 1 else f"one or more of {quote_all(suspects)}"
    message = f"the model refused a column's dtype: {_CURE.format(which, dtype)}. {last_line(error)}"
    return RequestError(message, type="model.refused")


def require_text(frame: Any, names: list[str], own_steps: list[Any]) -> None:
    """Refuse numbers in these columns, unless the user's own steps make text of them."""
    names = [name for name in names if name in frame and frame[name].dtype.kind in "iuf"]
    if names:
        frame = reduce(lambda data, step: step.transform(data), own_steps, frame.copy())
    for name in names:
        if frame[name].dtype.kind in "iuf" and frame[name].notna().any():
            cure = _CURE.format(quote_all([name]), "str")
            raise Misfit("input.not_text", f"the model was trained on text, and found numbers: {cure}")


def _may_be(dtype: str, column: Array) -> bool:
    if dtype == _DATES:
        return any(isinstance(cell, str) and _DATE.match(cell) for cell in column.ravel().tolist())
    return column.dtype.kind in ("O" if dtype == "category" else "iuf")
