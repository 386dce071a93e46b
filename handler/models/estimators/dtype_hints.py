"""Recognising a model's failure on a column whose dtype the request cannot say, and the settings must."""

import re
from contextlib import suppress
from functools import reduce
from typing import Any

from ....serializers.errors import Misfit, RequestError, last_line, quote_all
from ....serializers.values import Value
from ....serializers.values.arrays import Array

_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+")
_CURE = "declare {} as {} under handler.input.columns in model-config.yaml"
# By the dtype to declare: how pandas, NumPy and the boosting libraries say that they missed it.
_SYMPTOMS = {
    "date (or datetime)": re.compile(
        r"\.dt accessor|'str' and '(str|Timestamp|datetime)|'(Timestamp|datetime\.\w+)' and '(str|\w*String)"
        r"|operation 'r?sub' not supported for dtype 'str|'str' object has no attribute '(year|month|\w*day)"
        r"|could not convert string to float: '\d{4}-\d\d-\d\d"
    ),
    "category": re.compile(r"\.cat accessor|enable_categorical|categorical_feature do not match"),
    "str": re.compile(r"\.str accessor|ufunc 'isnan' not supported"),
}


def suggest_dtype(error: Exception, value: Value) -> RequestError | None:
    dtype = next((dtype for dtype, symptom in _SYMPTOMS.items() if symptom.search(str(error))), None)
    if dtype is None:
        return None
    columns = {}
    with suppress(Misfit):
        columns = {
            name: part.read_array() for name, part in (value.fields() or value.members() or {}).items()
        }
    suspects = [name for name, column in columns.items() if _may_be(dtype, column)]
    if not suspects and ".dt accessor" in str(error):  # sent as numbers, or all missing
        suspects = [name for name, column in columns.items() if column.dtype.kind != "M"]
    if not suspects:
        return None
    which = quote_all(suspects) if len(suspects) == 1 else f"one or more of {quote_all(suspects)}"
    cure = _CURE.format(which, dtype)
    return RequestError(
        f"the model refused a column's dtype: {cure}. {last_line(error)}", type="model.refused"
    )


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
    if dtype.startswith("date"):
        return any(isinstance(cell, str) and _DATE.match(cell) for cell in column.ravel().tolist())
    return column.dtype.kind in ("O" if dtype == "category" else "iuf")
