"""Calling a torch module."""

import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from ....serializers.base import Wants
from ....serializers.errors import Misfit, RequestError
from ....serializers.values import ArrayValue, Table, Value
from ....serializers.values.arrays import Array, cast
from ...common import retries
from ...signatures import Signature, Tensor, Tensors
from ..base import Device, Input, Model, as_numbers, map_arrays, numeric
from ..library_errors import refuses_dtype
from ..tensors import choose_device, to_tensor
from .forward import Forward
from .training_mode import require_eval_mode


class Module(Model):
    device: torch.device
    wants: Wants = "numbers"
    takes_frames = False
    _signature_lacks_dtype = False
    _untyped_dtype = "float32"
    """What numbers from JSON and CSV become. It changes once, if the model refuses it and takes another."""
    _parameter_of: dict[str, str] | None = None
    """The parameter of `forward` for each input of the signature."""

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, choose_device(device))
        self._forward = Forward.of(native)
        tensors = [*native.parameters(), *native.buffers()] if isinstance(native, torch.nn.Module) else []
        floats = (str(each.dtype).removeprefix("torch.") for each in tensors if each.is_floating_point())
        # A traced or frozen model may have constants instead of parameters.
        self._float_type = next(floats, "float32")
        if self._forward.takes_text:
            self.wants = "text"

    def prepare(self) -> None:
        self.native.to(self.device)
        self.native.eval()
        require_eval_mode(self.native)
        if isinstance(self.native, torch.jit.ScriptModule):
            start_torchscript()

    def predict(self, given: Input) -> Any:
        if given.origin == "user":
            return self._call(given.value.data, given)
        if given.params:
            given = replace(given, params=self._forward.keywords(given.params))
        if self.wants == "text":
            return self._call(self._forward.as_text(given.value), given)
        if given.origin == "signature":
            return self._predict_conformed(given)
        return self._predict_trying_dtypes(given)

    def to_native(self, value: Value) -> Any:
        return self._to_device(self._stacked(value).data)

    def _stacked(self, value: Value) -> Value:
        """A table in its columns' dtype if they share one, else in the model's float type."""
        dtypes = {column.dtype for column in value.columns} if isinstance(value, Table) else set()
        is_integers = all(dtype.kind in "biu" for dtype in dtypes)
        return value.stack_columns(None if len(dtypes) == 1 else "int64" if is_integers else self._float_type)

    def use_signature(self, signature: Signature | None) -> None:
        self._signature_lacks_dtype = isinstance(signature, Tensor) and signature.spec.dtype is None
        self._parameter_of = (
            self._forward.bind(list(signature.specs)) if isinstance(signature, Tensors) else None
        )

    def for_merging(self, given: Input) -> Input | None:
        """Untyped numbers become float32, to join binary requests, unless the model has refused it."""
        if given.origin == "signature" or self.wants == "text" or self._untyped_dtype != "float32":
            return super().for_merging(given)
        try:
            array = self._inputs(given.value, "float32" if given.origin == "untyped" else None)
        except RequestError:
            return None
        if not isinstance(array, np.ndarray) or array.ndim < 2:
            return None
        # The origin "user" prevents a try with another dtype, which would start from rounded values.
        return Input(ArrayValue(array), "user" if array.dtype == np.float32 else "client")

    def _predict_conformed(self, given: Input) -> Any:
        value = given.value
        if value.names or self._signature_lacks_dtype:  # the signature does not give the tensor's dtype
            return self._predict_trying_dtypes(Input(self._stacked(value), "client", given.params))
        if self._parameter_of is None:
            return self._call(value.data, given)
        named = {self._parameter_of[name]: array for name, array in value.data.items()}
        plain = {name: array.item() for name, array in named.items() if self._forward.scalar_dtype(name)}
        return self._call(named | plain, given)

    def _predict_trying_dtypes(self, given: Input) -> Any:
        """Try the dtype that the toolkit would give, and if torch refuses it, one that the model may take.

        Casting at once would break a model that scales uint8.
        """
        try:
            first = self._inputs(given.value, self._untyped_dtype if given.origin == "untyped" else None)
        except Misfit as misfit:
            if misfit.type != "input.out_of_range" or self._float_type != "float64":
                raise
            first = self._inputs(given.value, "float64")
        if given.origin == "client":  # the model may write to it, and the second try needs it whole
            first = map_arrays(copy.copy, first)
        try:
            return self._call(first, given)
        except Exception as error:
            if not refuses_dtype(error):
                raise
            refusal = error
        arrays = first.values() if isinstance(first, dict) else [first]
        tried = {array.dtype.name for array in arrays if isinstance(array, np.ndarray)}

        def run(dtype: str) -> Any:
            prediction = self._call(self._inputs(given.value, dtype), given)
            if given.origin == "untyped":
                self._untyped_dtype = dtype
            return prediction

        return retries.with_other_dtype(run, refusal, tried, self._float_type, refuses_dtype)

    def _inputs(self, value: Value, dtype: str | None) -> Any:
        members = value.members() or {}
        if not (len(members) > 1 and (self._forward.takes_dict or self._forward.fits(members))):
            return self._forward.arrange(numeric(value, dtype))
        return {name: self._argument(name, item.read_array([name]), dtype) for name, item in members.items()}

    def _argument(self, name: str, array: Array, dtype: str | None) -> Any:
        if scalar := self._forward.scalar_dtype(name):
            if array.ndim:
                raise Misfit(
                    "input.shape", f"expected one number, found the shape {list(array.shape)}", [name]
                )
            return cast(array, scalar, [name]).item()
        # Of several inputs, only those sent as integers can be the indices.
        own = self._float_type if dtype == "int64" and array.dtype.kind == "f" else dtype
        return as_numbers(ArrayValue(array), own, (name,))

    def _to_device(self, data: Any) -> Any:
        if isinstance(data, np.ndarray):
            return to_tensor(data, self.device)
        if isinstance(data, dict):
            return {name: self._to_device(item) for name, item in data.items()}
        return data.to(self.device) if hasattr(data, "to") else data

    def _call(self, data: Any, given: Input) -> Any:
        data = self._to_device(data)
        if self._forward.takes_list and isinstance(data, torch.Tensor):
            data = list(data)
        with torch.set_grad_enabled(False):  # no_grad, at half the cost
            if hasattr(data, "keys") and not self._forward.takes_dict and self._forward.fits(data):
                return self.native(**data, **given.params)
            return self.native(data, **given.params)


@cache
def start_torchscript() -> None:
    """The first graph to run in a process builds the optimiser's tables, which takes 40 ms."""
    torch.jit.CompilationUnit("def run(x):\n    return x.softmax(0)\n").run(torch.zeros(1))
