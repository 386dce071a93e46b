"""Calling a torch module."""

import inspect
import re
from typing import Any

import numpy as np
import torch

from ...serializers.arrays import cast
from ...serializers.errors import Misfit, RequestError, last_line, quote_all
from ..complaints import refuses_dtype
from .base import Input, Model, map_arrays, numeric
from .tensors import default_device, to_tensor

_WANTS_INDICES = re.compile(r"indices|expected (scalar type |dtype )?(long|int)", re.IGNORECASE)


class Module(Model):
    takes_numbers = True

    def __init__(self, native: Any, device: Any = None) -> None:
        super().__init__(native, device or default_device())
        self._float_type = _float_type(native)
        self._parameters, self._takes_dict = _forward_parameters(native)

    def prepare(self) -> None:
        self.native.to(self.device)
        self.native.eval()

    def predict(self, given: Input) -> Any:
        if given.origin == "user":
            return self._call(self._to_device(given.value), given)
        if given.origin == "signature":
            return self._call(self._tensors(numeric(given.value, None)), given)
        return self._predict_unsigned(given)

    def _predict_unsigned(self, given: Input) -> Any:
        """First what the toolkit would give. Casting at once would break a model that scales uint8."""
        try:
            first = numeric(given.value, "float32" if given.origin == "text" else None)
        except Misfit as misfit:
            if misfit.type != "input.out_of_range" or self._float_type != "float64":
                raise
            first = numeric(given.value, "float64")
        if given.origin == "typed":  # the model may write to it, and the second try needs it whole
            first = map_arrays(np.array, first)
        try:
            return self._call(self._tensors(self._arrange(first)), given)
        except Exception as error:
            if not refuses_dtype(error):
                raise
            tried = {array.dtype.name for array in (first.values() if isinstance(first, dict) else [first])}
            wants_indices = _WANTS_INDICES.search(last_line(error))
            dtype = "int64" if wants_indices or tried == {self._float_type} else self._float_type or "int64"
            if self._float_type is None and not wants_indices and "float32" not in tried:
                dtype = "float32"  # a traced or frozen model has constants instead of parameters
            if tried == {dtype}:
                raise
        return self._call(self._second_try(given.value, dtype), given)

    def _second_try(self, value: Any, dtype: str) -> Any:
        if not isinstance(value, dict) or len(value) < 2 or not self._names_inputs(value):
            return self._tensors(self._arrange(numeric(value, dtype)), dtype)
        # Of several inputs, only those sent as integers can be the indices.
        tensors = {}
        for name, array in numeric(value, None).items():
            own = (self._float_type or "float32") if dtype == "int64" and array.dtype.kind == "f" else dtype
            tensors[name] = self._tensors(cast(array, own, [name]), own)
        return tensors

    def _names_inputs(self, named: dict[str, Any]) -> bool:
        return self._takes_dict or self._parameters is None or named.keys() <= self._parameters.keys()

    def _arrange(self, arrays: Any) -> Any:
        """Match what was sent to `forward`'s parameters."""
        required = [name for name, needed in (self._parameters or {}).items() if needed]
        if not isinstance(arrays, dict):
            if len(required) < 2 and not self._takes_dict:
                return arrays
        elif arrays and self._names_inputs(arrays) and (self._takes_dict or arrays.keys() >= set(required)):
            return arrays
        elif len(required) == 1 and len(arrays) == 1:
            return next(iter(arrays.values()))
        elif len(required) == 1 and _are_columns(arrays):
            return np.stack(list(arrays.values()), axis=-1)
        found = quote_all(arrays) if isinstance(arrays, dict) else "one array"
        expected = "an object of named arrays" if self._takes_dict else f"the inputs {quote_all(required)}"
        raise RequestError(f"expected {expected}, found {found}", type="input.names")

    def _tensors(self, arrays: Any, dtype: str | None = None) -> Any:
        if isinstance(arrays, dict):
            return {name: self._tensors(array, dtype) for name, array in arrays.items()}
        tensor = to_tensor(arrays, self.device)
        return tensor.bfloat16() if dtype == "bfloat16" else tensor

    def _to_device(self, data: Any) -> Any:
        if isinstance(data, np.ndarray):
            return to_tensor(data, self.device)
        if isinstance(data, dict):
            return {name: self._to_device(item) for name, item in data.items()}
        return data.to(self.device) if hasattr(data, "to") else data

    def _call(self, data: Any, given: Input) -> Any:
        with torch.no_grad():
            if isinstance(data, dict) and not self._takes_dict and self._names_inputs(data):
                return self.native(**data, **given.params)
            return self.native(data, **given.params)


def _are_columns(arrays: dict[str, Any]) -> bool:
    """An object of columns, or one record."""
    shapes = {array.shape for array in arrays.values()}
    return len(shapes) == 1 and len(shapes.pop()) < 2


def _float_type(module: Any) -> str | None:
    tensors = [*module.parameters(), *module.buffers()] if isinstance(module, torch.nn.Module) else []
    return next(
        (str(each.dtype).removeprefix("torch.") for each in tensors if each.is_floating_point()), None
    )


def _forward_parameters(module: Any) -> tuple[dict[str, bool] | None, bool]:
    """Each parameter and whether it is required (None: any name will do), and whether the first is a dict."""
    forward = getattr(getattr(module, "_orig_mod", module), "forward", module)
    if schema := getattr(forward, "schema", None):
        arguments = [argument for argument in schema.arguments if argument.name != "self"]
        takes_dict = bool(arguments) and str(arguments[0].type).startswith("Dict")
        return {argument.name: not argument.has_default_value() for argument in arguments}, takes_dict
    try:
        parameters = list(inspect.signature(forward).parameters.values())
    except (TypeError, ValueError):
        return None, False
    if not parameters or any(each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in parameters):
        return None, False
    takes_dict = (
        re.match(r"(<class '|typing\.)?dict", str(parameters[0].annotation), re.IGNORECASE) is not None
    )
    return {each.name: each.default is each.empty for each in parameters}, takes_dict
