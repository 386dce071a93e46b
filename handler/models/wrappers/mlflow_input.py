"""What MLflow's scoring server makes of a request before it calls the model."""

import base64
import contextlib
from itertools import chain
from typing import Any

import numpy as np

from ....serializers.errors import Misfit, quote
from ....serializers.limits import Limits
from ....serializers.values import SCALARS, ArrayValue, DictValue, Table, Value, value_of
from ....serializers.values.arrays import Array, Path, is_missing, to_column
from ...signatures import Spec
from ..base import Input, Sent
from .mlmodel import MLmodel, column_spec

FRAME_KEYS = ("dataframe_split", "dataframe_records")


def labels(sent: Sent, with_columns: bool) -> dict[str, list[Any]]:
    """For each axis of the client's DataFrame, its labels, unless they only count from 0."""
    found = {}
    if sent.key == "dataframe_split" and (frame := sent.value.members()):
        if "index" in frame and frame["index"].shape == frame["data"].shape[:1]:
            found["index"] = frame["index"].json()
        if with_columns and "columns" in frame and frame["columns"].is_list:
            found["columns"] = frame["columns"].json()
    elif with_columns and (record := sent.value.first_record()):
        found["columns"] = list(record)
    return {
        axis: names
        for axis, names in found.items()
        if names != list(range(len(names))) and set(map(type, names)) <= SCALARS
    }


def blanks_as_missing(table: Table) -> Table:
    columns = [np.where(each == "", np.nan, each) if each.dtype == object else each for each in table.columns]
    return Table(columns, table.names)


def in_logged_types(value: Value, sent: Sent | None, described: MLmodel, limits: Limits) -> Value:
    """A conformed input, with the types that our signatures do not have: bytes, and text of a fixed width."""

    def convert(name: str, array: Array) -> Array:
        logged = described.inputs.get(name, {})
        if logged.get("type") == "binary":
            return _to_bytes(array, sent, name)
        dtype = np.dtype(logged.get("tensor-spec", {}).get("dtype", array.dtype))
        if dtype.kind not in "USO" or dtype == array.dtype:
            return array
        return array.astype(object) if dtype.kind == "O" else _to_fixed_width(array, dtype, limits)

    if isinstance(value, ArrayValue):
        return ArrayValue(convert(next(iter(described.inputs), ""), value.data))
    if isinstance(value, Table) and described.has_binary:
        return Table(list(map(convert, value.labels, value.columns)), value.names)
    if isinstance(value, DictValue) and described.has_tensors:
        return DictValue({name: convert(name, array) for name, array in value.data.items()})
    return value


def parse(given: Input, described: MLmodel, metadata: Any, limits: Limits) -> Input:
    """Parse with MLflow's own code, for a model that has no schema or one with nested types."""
    from mlflow.exceptions import MlflowException
    from mlflow.utils import proto_json_utils

    reader: Any = proto_json_utils  # which has no annotations
    _check_gaps(given.value)
    sent, schema = given.sent, metadata.get_input_schema()
    own = sent if sent and sent.dialect == "mlflow" else None
    if described.is_from_type_hint:  # which checks its JSON by itself
        return Input(value_of(own.value.json()), "user") if own and own.key == "inputs" else given
    # What MLflow would refuse is still read as it would be without an envelope.
    with contextlib.suppress(MlflowException):
        if own and own.key in FRAME_KEYS:
            frame = reader.dataframe_from_parsed_json(own.value.json(), own.key.removeprefix("dataframe_"))
            return Input(value_of(_cast_columns(frame, sent, described)), "user")
        if own:
            document, is_records = own.value.json(), own.value.first_record() is not None
            _check_losses(document, described)
            # MLflow stacks `instances` by key, and then mistakes the stack of a nested column for one cell.
            key = "inputs" if is_records and described.has_nested_cells else own.key
            _check_padding(_by_key(document) if is_records and key == "instances" else document, limits)
            return Input(value_of(reader.parse_tf_serving_input({key: document}, schema)), "user")
    if schema is None or (frame := _as_frame(given.value, described)) is None:
        return given
    return Input(value_of(_cast_columns(frame, sent, described)), "user")


def _check_gaps(value: Value) -> None:
    """Refuse records that share few keys. pandas gives every record every key, which may take gigabytes."""
    if value.first_record() is not None and value.shape[0] > 1:
        records = [record for record in value.data if isinstance(record, dict)]
        keys = set().union(*records)
        if len(records) * len(keys) > max(10 * sum(map(len, records)), 10**6):
            raise Misfit("input.ragged", f"expected records that share their keys, found {len(keys):,} keys")


def _as_frame(value: Value, described: MLmodel) -> Any:
    import pandas

    if isinstance(value, Table):
        return value.to_pandas()
    if value.first_record() is not None and set(map(type, value.data)) == {dict}:
        return pandas.DataFrame(value.json())
    return pandas.DataFrame([value.json()]) if value.members() and described.has_nested_cells else None


def _cast_columns(frame: Any, sent: Sent | None, described: MLmodel) -> Any:
    """Cast the flat columns with our own lossless casts. MLflow checks the nested ones in `predict`."""
    if not frame.columns.is_unique and described.inputs:
        raise Misfit("input.names", f"expected distinct column names, found {quote(list(frame.columns))}")
    for position, (name, logged) in enumerate(described.inputs.items()):
        is_placed = logged.get("name") is None and position < frame.shape[1]
        label = frame.columns[position] if is_placed else name
        if label in frame and (spec := column_spec(logged)):
            column = _cast(spec, frame[label].to_numpy(), name)
            frame[label] = _to_bytes(column, sent, name) if logged["type"] == "binary" else column
    return frame


def _check_losses(document: Any, described: MLmodel) -> None:
    """Refuse values that MLflow's casts would change, such as 1.9 to 1, or any text to true."""
    columns = _by_key(document) if isinstance(document, list) else document
    if not isinstance(columns, dict):
        return
    for name, logged in described.inputs.items():
        if name in columns and (spec := column_spec(logged)) and spec.is_numeric:
            cells = columns[name] if isinstance(columns[name], list) else [columns[name]]
            _cast(spec, to_column(cells), name)
            if spec.dtype == "bool" and str in map(type, cells):
                raise Misfit("input.dtype", "expected true or false, found text", [name])


def _by_key(records: list[Any]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for record in records:
        for name, cell in record.items() if isinstance(record, dict) else ():
            columns.setdefault(name, []).append(cell)
    return columns


def _cast(spec: Spec, column: Array, name: str) -> Array:
    try:
        return spec.cast(column)
    except Misfit as misfit:
        raise Misfit(misfit.type, misfit.problem, (*misfit.path, name)) from None


def _to_bytes(column: Array, sent: Sent | None, name: str) -> Array:
    """Decode text as base64, except under `inputs` and `instances`, where MLflow takes it literally."""
    is_literal = sent is not None and sent.key in ("inputs", "instances")

    def read(cell: object, path: Path) -> object:
        if not isinstance(cell, str):
            return cell
        try:
            return cell.encode() if is_literal else base64.b64decode("".join(cell.split()), validate=True)
        except ValueError:
            raise Misfit("input.dtype", f"expected bytes in base64, found {quote(cell)}", path) from None

    cells = (read(cell, (row, name)) for row, cell in enumerate(column.tolist()))
    return np.fromiter(cells, object, len(column))


def _to_fixed_width(array: Array, dtype: np.dtype[Any], limits: Limits) -> Array:
    cells = array.ravel().tolist()
    if any(map(is_missing, cells)):
        raise Misfit("input.not_text", "expected text, found a missing value")
    _check_padding(cells, limits)
    if dtype.kind == "S":
        cells = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
    return np.array(cells, dtype.kind).reshape(array.shape)


def _check_padding(data: object, limits: Limits) -> None:
    """Check the size of an array of texts, which NumPy pads to the longest at four bytes a character."""
    cells: list[Any] = data if isinstance(data, list) else [data]
    while cells and all(isinstance(cell, list) for cell in cells):
        cells = list(chain.from_iterable(cells))
    kinds = set(map(type, cells))
    if not kinds.isdisjoint((str, bytes)):
        limits.check_array(len(cells), 4 * max(len(cell) for cell in cells if isinstance(cell, (str, bytes))))
    if dict in kinds:
        for member in chain.from_iterable(cell.values() for cell in cells if isinstance(cell, dict)):
            if isinstance(member, list):
                _check_padding(member, limits)
