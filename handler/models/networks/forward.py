"""Matching what was sent to the parameters of a module's `forward`."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ....serializers.errors import Misfit, RequestError, quote, quote_all
from ....serializers.values import Table, Value
from ....serializers.values.arrays import cast, stack, to_array
from ...common.errors import LoadError
from ..base import Arrays
from ..parameters import bad_parameters, require_known

_SCALAR_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}


@dataclass(frozen=True)
class Forward:
    annotations: dict[str, str] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    takes_any_name: bool = True

    @classmethod
    def of(cls, module: Callable[..., object]) -> "Forward":
        forward = getattr(getattr(module, "_orig_mod", module), "forward", module)
        if schema := getattr(forward, "schema", None):
            arguments = schema.arguments[1:]
            required = tuple(each.name for each in arguments if not each.has_default_value())
            return cls({each.name: str(each.type) for each in arguments}, required, False)
        try:
            parameters = inspect.signature(forward).parameters.values()
        except (TypeError, ValueError):
            return cls()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        return cls(
            {each.name: inspect.formatannotation(each.annotation).strip("'") for each in named},
            tuple(each.name for each in named if each.default is each.empty),
            any(each.kind is each.VAR_KEYWORD for each in parameters),
        )

    @cached_property
    def takes_dict(self) -> bool:
        return next(iter(self.annotations.values()), "").lower().startswith(("dict", "mapping"))

    @cached_property
    def takes_list(self) -> bool:
        """TorchScript gives it no tensor for a list of them, such as a detector's pictures."""
        return next(iter(self.annotations.values()), "") == "List[Tensor]"

    @property
    def takes_text(self) -> bool:
        return len(self.required) == 1 and self.annotations[self.required[0]].lower() in ("str", "list[str]")

    def as_text(self, value: Value) -> str | list[str]:
        if len(members := value.members() or {}) == 1:
            (value,) = members.values()
        if isinstance(value, Table) and len(value.parts) == 1:
            (value,) = value.parts
        texts = value.read_array()
        takes_one = self.annotations[self.required[0]] == "str"
        are_texts = all(type(each) is str for each in texts.ravel().tolist())
        if texts.ndim > 1 or (takes_one and texts.size != 1) or not are_texts:
            expected = "a text" if takes_one else "a list of texts"
            raise Misfit("input.not_text", f"expected {expected}, found {quote(value.json())}")
        return str(texts.item()) if takes_one else list(texts.ravel().tolist())

    def fits(self, named: Mapping[str, object]) -> bool:
        """Whether `named` can be passed as keyword arguments."""
        is_known = self.takes_any_name or named.keys() <= self.annotations.keys()
        return bool(named) and is_known and named.keys() >= set(self.required)

    def bind(self, declared: list[str]) -> dict[str, str] | None:
        """Each declared input's parameter, by name or else by position. None if `forward` takes one dict."""
        parameters = list(self.annotations)
        if self.takes_dict or (len(parameters) == 1 < len(declared) and not self.takes_any_name):
            return None
        if self.fits(dict.fromkeys(declared)):
            return {name: name for name in declared}
        bound = dict(zip(declared, parameters, strict=False))
        is_misplaced = any(name in parameters and name != parameter for name, parameter in bound.items())
        if is_misplaced or not len(self.required) <= len(declared) <= len(parameters):
            raise LoadError(
                f"the signature has {quote_all(declared)}, but forward takes {quote_all(parameters)}"
            )
        return bound

    def scalar_dtype(self, name: str) -> str | None:
        """The dtype of a parameter that is a plain number, not a tensor."""
        return _SCALAR_DTYPES.get(re.sub(r"Optional\[|\]| \| None", "", self.annotations.get(name, "")))

    def keywords(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A client may set only the parameters that have a default and are not tensors."""
        optional = [
            name
            for name, kind in self.annotations.items()
            if name not in self.required and "Tensor" not in kind
        ]
        require_known(params, optional)
        keywords = dict(params)
        for name, value in params.items():
            dtype, is_text = self.scalar_dtype(name), self.annotations[name] == "str"
            try:
                if (dtype and isinstance(value, (list, dict))) or (is_text and not isinstance(value, str)):
                    raise Misfit("", f"expected {self.annotations[name]}, found {quote(value)}")
                keywords[name] = cast(to_array(value), dtype).item() if dtype else value
            except Misfit as misfit:
                raise bad_parameters(f"parameter {name}: {misfit.problem}") from None
        return keywords

    def arrange(self, arrays: Arrays) -> Arrays:
        """One array for a one-input model, named arrays for any other, or a 422."""
        takes_one = len(self.required) < 2 and not self.takes_dict
        if not isinstance(arrays, dict):
            if takes_one:
                return arrays
        elif self.takes_dict or self.fits(arrays):
            return arrays
        # If a key names one of several parameters, the others are mistakes, not columns.
        elif takes_one and (len(self.annotations) < 2 or not arrays.keys() & self.annotations.keys()):
            shapes = {array.shape for array in arrays.values()}
            if len(arrays) == 1:
                return next(iter(arrays.values()))
            if len(shapes) == 1 and len(shapes.pop()) < 2:  # an object of columns, or one record
                return stack(list(arrays.values()), axis=-1)
        found = quote_all(arrays) if isinstance(arrays, dict) else "one array"
        expected = (
            "an object of named arrays" if self.takes_dict else f"the inputs {quote_all(self.annotations)}"
        )
        raise RequestError(f"expected {expected}, found {found}", type="input.names")
