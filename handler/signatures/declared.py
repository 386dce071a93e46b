"""Signatures from the settings, and from a sample of the input."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

import numpy as np

from ...serializers.errors import Misfit
from ...serializers.formats.csv.cells import PANDAS_MISSING
from ...serializers.values import Table, from_prediction
from ...serializers.values.arrays import Array, to_array
from ...serializers.values.dates import AS_SENT, COUNTS, ORDERS
from ...serializers.values.zones import find_zone
from ..common.errors import LoadError
from .base import Signature, Spec
from .columns import Columns
from .schema import JsonSchema
from .tensors import Tensor, Tensors

_OF_COLUMNS = ("nullable", "categories", "missing", "skipinitialspace", "format", "zone")
_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_DTYPES = {
    **{name: name for name in ("bool", *_NUMBERS, "float16", "bfloat16", "float32", "float64", "str")},
    "string": "str",
    "int": "int64",
    "float": "float64",
    "date": "datetime64[D]",
    "datetime": "datetime64[us]",
    "datetime64": "datetime64[us]",
    **{f"datetime64[{unit}]": f"datetime64[{unit}]" for unit in ("D", "s", "ms", "us", "ns")},
}


def from_settings(section: Mapping[str, Any]) -> Signature:
    if len(section) != 1 or not section.keys() <= {"tensor", "tensors", "columns", "json"}:
        found = ", ".join(map(str, section)) or "none"
        raise LoadError(f"handler.input: expected one of tensor, tensors, columns and json, found {found}")
    ((kind, body),) = section.items()
    place = f"handler.input.{kind}"
    if kind == "tensor":
        return Tensor(_spec(body, place, ("dtype", "shape")))
    if not isinstance(body, dict) or (not body and kind != "json"):
        raise LoadError(f"{place}: expected keys and values, found {body!r}")
    if kind == "json":
        return JsonSchema(body)
    if unquoted := [name for name in body if isinstance(name, bool)]:
        raise LoadError(f"{place}: YAML read a name as {unquoted[0]}: put it in quotes")
    keys = ("dtype", "default", "optional", *(("shape",) if kind == "tensors" else _OF_COLUMNS))
    specs = {str(name): _spec(spec, f"{place}.{name}", keys) for name, spec in body.items()}
    return Tensors(specs) if kind == "tensors" else Columns(specs)


def _spec(given: Any, place: str, keys: tuple[str, ...]) -> Spec:
    given = given if isinstance(given, dict) else {"dtype": given}
    if unknown := [key for key in given if key not in keys]:
        raise LoadError(f"{place}.{unknown[0]} is not a setting: expected {', '.join(keys)}")
    dtype, shape, optional = given.get("dtype"), given.get("shape"), given.get("optional", False)
    known = [*_DTYPES, *(["category"] if "categories" in keys else [])]
    if dtype is not None and dtype not in known:
        raise LoadError(f"{place}: expected a dtype ({', '.join(known)}), found {dtype!r}")
    categories, nullable = _categories(given, place), given.get("nullable", dtype == "category")
    if categories is not None:
        dtype = "float64" if categories and isinstance(categories[0], int) else "str"
    if shape is not None and not (isinstance(shape, list) and all(type(n) is int and n >= -1 for n in shape)):
        raise LoadError(f"{place}.shape: expected a list of lengths, with -1 for any, found {shape!r}")
    skips = given.get("skipinitialspace", False)
    for key, flag in (("optional", optional), ("nullable", nullable), ("skipinitialspace", skips)):
        if not isinstance(flag, bool):
            raise LoadError(f"{place}.{key}: expected true or false, found {flag!r}")
    if nullable and categories is None and _DTYPES.get(dtype or "") != "str":
        raise LoadError(f"{place}.nullable is for str: floats and dates may always be missing")
    default = from_prediction(given["default"]).data if "default" in given else ...
    shape = None if shape is None else tuple(shape)
    spec = Spec(
        dtype and _DTYPES[dtype], shape, default, optional, nullable, categories, skipinitialspace=skips
    )
    if "zone" in keys:
        spec = _with_dates(spec, given.get("format"), given.get("zone"), place)
    if "missing" in given:
        spec = replace(spec, missing=_markers(given["missing"], f"{place}.missing"))
    try:
        if spec.has_default:
            spec.cast(to_array(spec.default))
    except Misfit as misfit:
        raise LoadError(f"{place}.default: {misfit.problem}") from None
    return spec


def _with_dates(spec: Spec, format: object, zone: object, place: str) -> Spec:
    if not spec.is_time:
        if (format, zone) != (None, None):
            raise LoadError(f"{place}: format and zone need the dtype date or datetime")
        return spec
    if format is not None and not (isinstance(format, str) and _is_format(format)):
        expected = f"strptime's format, such as %d/%m/%Y, or one of {', '.join([*ORDERS, *COUNTS])}"
        raise LoadError(f"{place}.format: expected {expected}, found {format!r}")
    is_days = spec.dtype == _DTYPES["date"]
    if zone is None:
        return replace(spec, format=format, zone=None if is_days else AS_SENT)
    try:
        find_zone(str(zone))
    except ValueError:
        expected = 'a name such as America/New_York, or an offset in quotes such as "+02:00"'
        raise LoadError(f"{place}.zone: expected {expected}, found {zone!r}") from None
    # Midnight in a zone is no whole day in UTC.
    return replace(spec, dtype=_DTYPES["datetime"] if is_days else spec.dtype, format=format, zone=str(zone))


def _is_format(format: str) -> bool:
    with suppress(ValueError, re.error):
        if "%" in format:
            return bool(datetime.strptime(datetime(2000, 1, 2, tzinfo=timezone.utc).strftime(format), format))
    return format in (*ORDERS, *COUNTS)


def _markers(listed: object, place: str) -> frozenset[str]:
    if listed == "pandas":
        return PANDAS_MISSING
    if not isinstance(listed, list) or not set(map(type, listed)) <= {str, int, float}:
        raise LoadError(f"{place}: expected pandas or a list of cells, each in quotes, found {listed!r}")
    return frozenset(map(str, listed))


def _categories(given: Mapping[str, Any], place: str) -> tuple[str | int, ...] | None:
    listed = given.get("categories", [])
    if given.get("dtype") != "category":
        if listed:
            raise LoadError(f"{place}.categories needs the dtype category")
        return None
    kinds = set(map(type, listed)) if isinstance(listed, list) else None
    if kinds not in (set(), {str}, {int}) or len(set(listed)) < len(listed):
        raise LoadError(
            f"{place}.categories: expected a list of distinct texts or integers, found {listed!r}"
        )
    return tuple(listed)


def from_sample(sample: Any) -> Signature | None:
    value = from_prediction(sample).data
    if isinstance(value, Table):
        return Columns(
            {name: Spec(_dtype(column)) for name, column in zip(value.labels, value.columns, strict=True)}
        )
    if isinstance(value, np.ndarray):
        return Tensor(_like(value, sample))
    if isinstance(value, dict) and value and all(isinstance(item, np.ndarray) for item in value.values()):
        return Tensors({name: _like(item, sample[name]) for name, item in value.items()})
    return None


def _like(array: Array, original: object) -> Spec:
    dtype = "bfloat16" if "bfloat16" in str(getattr(original, "dtype", "")) else _dtype(array)
    # Integers are often tokens, whose count varies from one request to the next.
    is_sequence = array.ndim == 2 and array.dtype.kind in "iub"
    return Spec(dtype, (-1, -1) if is_sequence else (-1, *array.shape[1:]) if array.ndim else ())


def _dtype(array: Array) -> str | None:
    if array.dtype.kind in "biufM":
        return array.dtype.name
    kinds = set(map(type, array.ravel().tolist())) - {type(None)}
    return "str" if kinds == {str} else None
