"""Whatever a model returns, as a value."""

import dataclasses
import datetime
import decimal
import enum
import sys
import uuid
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from pathlib import PurePath
from typing import Any

import numpy as np

from .arrays import Array, to_array, to_column
from .base import SCALARS, Value, value_of
from .dicts import DictValue, TupleValue
from .lists import ListValue
from .single import ArrayValue
from .table import Table
from .typed import Column


def from_prediction(prediction: Any) -> Value:
    """Unlike `value_of`, it converts: whatever is inside becomes an array, a table or plain JSON too."""
    if type(prediction) is np.ndarray and not prediction.dtype.hasobject:
        return ArrayValue(prediction)
    if isinstance(prediction, np.ndarray):
        return ArrayValue(_plain_array(prediction))
    if hasattr(prediction, "detach"):
        try:
            return ArrayValue(prediction.numpy(force=True))
        except (TypeError, RuntimeError):
            return ArrayValue(_from_unusual_tensor(prediction))
    if type(prediction) in SCALARS or isinstance(prediction, (bytes, Value)):
        return value_of(prediction)
    if isinstance(prediction, np.generic):
        return value_of(prediction.item() if prediction.dtype.kind in "US" else np.asarray(prediction))
    if hasattr(prediction, "_asdict"):
        prediction = prediction._asdict()
    if isinstance(prediction, Mapping):
        return DictValue({_key(key): _part(item) for key, item in prediction.items()})
    if isinstance(prediction, tuple):
        return TupleValue(tuple(map(_part, prediction)))
    if isinstance(prediction, (list, set, frozenset, range, Iterator, ValuesView, KeysView)):
        items = list(prediction)
        return ListValue(items if set(map(type, items)) <= SCALARS else list(map(_plain, items)))
    return value_of(_from_object(prediction))


def _part(item: object) -> object:
    return item if type(item) in SCALARS else from_prediction(item)


def _plain(item: object) -> object:
    if type(item) is list and SCALARS.issuperset(map(type, item)):
        return item.copy()
    if type(item) is dict and SCALARS.issuperset(map(type, item.values())) and set(map(type, item)) == {str}:
        return item.copy()
    return item if type(item) in SCALARS else from_prediction(item).data


def _from_object(thing: Any) -> object:
    if dataclasses.is_dataclass(thing):
        return from_prediction(
            {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
        )
    if hasattr(thing, "iloc"):
        return _from_pandas(thing)
    # By name, so that neither package is imported.
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(thing).__mro__}
    if kinds & {"pyarrow.Table", "pyarrow.RecordBatch"}:
        return Table([Column(column, "pyarrow", _plain) for column in thing.columns], thing.column_names)
    if kinds & {"pyarrow.Array", "pyarrow.ChunkedArray"}:
        return Column(thing, "pyarrow", _plain)
    if "polars.DataFrame" in kinds:
        return Table([Column(column, "polars", _plain) for column in thing.get_columns()], thing.columns)
    if "polars.Series" in kinds:
        return Column(thing, "polars", _plain)
    if "pandas.ExtensionArray" in kinds:
        return _from_series(sys.modules["pandas"].Series(thing))
    if kinds & {"pandas.NAType", "pandas.NaTType"}:
        return None
    if isinstance(thing, (uuid.UUID, PurePath)) or type(thing).__name__ in ("Interval", "Period"):
        return str(thing)
    if "pandas.Timedelta" in kinds and thing.nanoseconds:
        return np.asarray(thing.to_timedelta64())
    if isinstance(thing, datetime.timedelta):
        return np.asarray(np.timedelta64(thing))
    if isinstance(thing, enum.Enum):
        return from_prediction(thing.value)
    if isinstance(thing, (datetime.date, datetime.time)):
        return thing.isoformat()
    if isinstance(thing, decimal.Decimal):
        return float(thing)
    if isinstance(thing, (bytearray, memoryview)):
        return bytes(thing)
    for method in ("toarray", "model_dump", "__array__"):  # scipy, pydantic, and array-likes
        if hasattr(thing, method):
            return from_prediction(getattr(thing, method)())
    return thing  # a user's encoder may know it


def _key(key: Any) -> str:
    if isinstance(key, (bool, np.bool_)):
        return str(key).lower()
    return key if isinstance(key, str) else str(key)


def _plain_array(array: Array) -> Array:
    if isinstance(array, np.ma.MaskedArray):
        return to_array(array.tolist())
    if array.dtype.kind == "O":
        return to_column(from_prediction(array.ravel().tolist()).data).reshape(array.shape)
    return np.asarray(array)


def _from_unusual_tensor(tensor: Any) -> object:
    """The array of a tensor that is sparse, quantized, or of a float type that NumPy lacks."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _from_pandas(data: Any) -> Value:
    is_labelled = len(data) > 0 and data.index.dtype.kind not in "iu"  # the index is more than row numbers
    if data.ndim == 2:
        if is_labelled or any(name is not None for name in data.index.names):
            data = data.reset_index()
        columns = [_from_series(column) for _, column in data.items()]
        return Table(columns, [str(name) for name in data.columns])
    return _from_pandas(data.to_frame(data.name or "value")) if is_labelled else _from_series(data)


def _from_series(series: Any) -> Value:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return ArrayValue(np.asarray(series))
    if getattr(getattr(dtype, "pyarrow_dtype", None), "num_fields", 0):  # pandas would round what is nested
        return Column(series.array.__arrow_array__(), "pyarrow", _plain)
    is_untyped = dtype.name.startswith(("object", "str", "period", "interval", "Sparse"))
    if is_untyped and not hasattr(dtype, "pyarrow_dtype"):
        cells = series.astype(object).where(series.notna(), None).tolist()
        return ArrayValue(np.fromiter(map(_plain, cells), dtype=object, count=len(cells)))
    return Column(series, "pandas", _plain)
