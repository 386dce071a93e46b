"""The closed set of types that a body or a prediction may be, and how each becomes the others."""

from .base import SCALARS, Json, Value, value_of
from .dicts import DictValue, TupleValue
from .lists import ListValue
from .predictions import from_prediction
from .single import ArrayValue, Bytes, Text
from .table import Table

__all__ = [
    "SCALARS",
    "ArrayValue",
    "Bytes",
    "DictValue",
    "Json",
    "ListValue",
    "Table",
    "Text",
    "TupleValue",
    "Value",
    "from_prediction",
    "value_of",
]
