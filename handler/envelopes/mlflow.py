"""MLflow's scoring protocol."""

import base64
import math
from typing import Any, ClassVar

from ...serializers.values import ArrayValue, Bytes, DictValue, ListValue, Table, Value, from_prediction
from ...serializers.values.arrays import to_column
from ..models.base import Sent
from ..models.wrappers.mlflow import PYFUNC, MLflowModel
from ..models.wrappers.mlflow_input import FRAME_KEYS
from ..signatures import Columns, Tensor, Tensors
from .base import Envelope, Members, Target, malformed, read_params, replace_bytes
from .frames import read_split, require_list, stack_by_key


class Mlflow(Envelope):
    name = "mlflow"
    keys: ClassVar[tuple[str, ...]] = (*FRAME_KEYS, "instances", "inputs")

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        # Beside other keys, `inputs` is one of several named inputs, unless MLflow's schema has none of them.
        is_foreign = logged_model(target) and target.names and target.names.keys().isdisjoint(document)
        return "inputs" not in document or document.keys() <= {"inputs", "params"} or bool(is_foreign)

    @property
    def sent(self) -> Sent | None:
        return Sent(Mlflow.name, self.key, self.document[self.key])

    def open(self) -> Value:
        value = self._read()
        logged, signature = logged_model(self.target), self.target.signature
        if logged is None or signature is None:
            return value
        if logged.described.has_unnamed_columns:
            return _by_position(value, len(logged.described.inputs))
        is_of_tensors = isinstance(signature, (Tensor, Tensors)) and self.key in FRAME_KEYS
        return _unflattened(value, self.target) if is_of_tensors else value

    def _read(self) -> Value:
        value = self.document[self.key]
        self.params = read_params(self.document, "params")
        logged, signature = logged_model(self.target), self.target.signature
        if self.key == "dataframe_split":
            self.path = (self.key, "data")
            return read_split(value, [self.key], self.target)
        if self.key == "dataframe_records" and value.first_record() is None:
            if logged is None:
                raise malformed(self.path, "a list of objects", value)
            return require_list(value, self.path, "objects")
        is_cell = logged is not None and _is_cell(value)
        if self.key == "instances" and value.members() is None and not is_cell:
            return stack_by_key(require_list(value, self.path, "rows or objects"), self.target)
        is_record = (members := value.members()) is not None and all(map(_is_cell, members.values()))
        is_table = isinstance(signature, Columns) or (logged and logged.described.has_unnamed_columns)
        # To MLflow one record is a table, and the reply has one row.
        return ListValue([value.data]) if (is_record or is_cell) and is_table else value

    def wrap(self, prediction: Value) -> Value:
        if logged := logged_model(self.target):
            if hasattr(self.returned, "iloc"):
                prediction = _as_records(self.returned)
            elif logged.flavor == "pytorch" and self._is_frame(logged) and isinstance(prediction, ArrayValue):
                is_table = self.returned is not None and len(prediction.shape) in (1, 2)
                prediction = Table.from_output(prediction, None) if is_table else prediction
        elif isinstance(prediction, Bytes):  # bare bytes are sent as they are, with no envelope
            return prediction
        return DictValue({"predictions": replace_bytes(prediction.data, _as_base64)})

    def _is_frame(self, logged: MLflowModel) -> bool:
        """Whether MLflow would give the flavor a DataFrame, for which a torch module answers with one."""
        return not logged.described.has_tensors if logged.described.inputs else self.key in FRAME_KEYS

    def error_fields(self, status: int) -> dict[str, str]:
        code = "BAD_REQUEST" if status < 500 else "INTERNAL_ERROR"
        return {**super().error_fields(status), "error_code": code}


class MlflowCsv(Mlflow):
    """MLflow answers CSV in its dialect too, though nothing in the request asks for that."""

    @property
    def sent(self) -> None:
        return None

    def open(self) -> Value:
        self.path = ()
        value, logged = self.document[self.key], logged_model(self.target)
        if logged and logged.flavor == PYFUNC and not logged.described.inputs and len(value.shape) == 2:
            return value.read_number_table(None) or value
        return value

    def _is_frame(self, logged: MLflowModel) -> bool:
        return not logged.described.has_tensors


def logged_model(target: Target) -> MLflowModel | None:
    """The model, if it is an MLflow folder's, for which MLflow's own server is the reference."""
    return target.model if isinstance(target.model, MLflowModel) and target.model.is_called else None


def _is_cell(value: Value) -> bool:
    return not value.is_list and value.members() is None


def _by_position(value: Value, count: int) -> Value:
    """The first `count` columns. MLflow matches a schema without names by position."""
    table = Table.from_input(value)
    if table is None and len(value.shape) == 2 and value.shape[1] > count:
        table = Table.from_matrix(value.read_array(), None)
    return value if table is None else Table(table.columns[:count])


def _unflattened(value: Value, target: Target) -> Value:
    """Restore the shapes of tensors sent in a DataFrame, where each cell holds one flattened row."""
    lone = target.names.get("")
    if lone and len(value.shape) == 3 and value.shape[1] == 1 and not lone.fits(value.shape):
        value = Table([to_column(value.read_array()[:, 0].tolist())])
    columns = {name: ListValue(column.json()) for name, column in (value.fields() or {}).items()}
    if not any(column.is_nested for column in columns.values()):
        return value
    arrays: dict[str, object] = {}
    for name, column in columns.items():
        spec = target.names.get(name) or target.names.get("")
        if spec is not None:
            array, shape = column.read_array([name]), (len(column.data), *(spec.shape or ())[1:])
            fills_shape = array.ndim < 3 and min(shape) > 0 and math.prod(shape) == array.size
            arrays[name] = array.reshape(shape) if fills_shape else array
        else:
            arrays[name] = column.data
    return DictValue(arrays)


def _as_records(returned: Any) -> Value:
    """A pandas result as MLflow writes it: always a DataFrame, with no index and with full timestamps."""
    frame = returned.to_frame() if returned.ndim == 1 else returned
    dates = {name: object for name, dtype in frame.dtypes.items() if dtype.kind == "M"}
    return from_prediction(frame.reset_index(drop=True).astype(dates))


def _as_base64(content: bytes) -> str:
    """MLflow's base64 has line breaks."""
    return base64.encodebytes(content).decode()
