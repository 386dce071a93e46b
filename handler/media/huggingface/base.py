"""Calling a transformers pipeline of pictures or sound.

A pipeline opens any text that it is given as a URL or a path, so it is only ever given pixels and samples.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from ....serializers.budget import Budget
from ....serializers.errors import Misfit, RequestError, Step, quote
from ....serializers.limits import MAX_ARRAYS, check_count
from ....serializers.values import ArrayValue, ListValue, Value, from_prediction
from ....serializers.values.arrays import Array
from ...models.base import Input
from ...models.huggingface.base import TransformersPipeline, open_inputs
from ...models.parameters import bad_parameters, refusing_parameters, require_known
from ..attachments import attachments
from .locations import is_own_file

Medium = Literal["", "picture", "sound"]


class Parameter(NamedTuple):
    expected: str
    allows: Callable[[Any], bool]


def one_of(*choices: str | bool) -> Parameter:
    typed = [(type(each), each) for each in choices]  # as 1 equals True
    return Parameter(" or ".join(map(quote, choices)), lambda found: (type(found), found) in typed)


def number(least: float, most: float) -> Parameter:
    expected = f"a number from {least} to {most}"
    return Parameter(expected, lambda found: type(found) in (int, float) and least <= found <= most)


COUNT = Parameter("a positive integer", lambda found: type(found) is int and found > 0)
FLAG = one_of(True, False)
OF_CLASSIFIERS = MappingProxyType({"top_k": COUNT, "function_to_apply": one_of("softmax", "sigmoid", "none")})


def check_parameters(params: Mapping[str, object], known: Mapping[str, Parameter]) -> None:
    require_known(params, known)
    for name, found in params.items():
        if found is not None and not known[name].allows(found):
            raise bad_parameters(f"parameter {name}: expected {known[name].expected}, found {quote(found)}")


@dataclass
class Item:
    """One picture or one sound, ready for the network, and its place in the input."""

    content: Any
    path: tuple[Step, ...]
    params: Mapping[str, object] = field(default_factory=dict)
    """The parameters of the record that it came in."""


class MediaPipeline(TransformersPipeline, ABC):
    medium: Medium
    parameters: Mapping[str, Parameter]
    defaults: Mapping[str, object] = MappingProxyType({})
    """Parameters from the settings."""
    gives_masks = False

    @abstractmethod
    def from_file(self, content: bytes, budget: Budget) -> Array: ...

    @abstractmethod
    def from_numbers(self, value: Value) -> tuple[Array, bool]:
        """Items along a first axis, and whether one was sent without it."""

    def has_one_mask(self, given: Input) -> bool:
        """Whether the answer to these items can be a PNG of classes."""
        return False

    def preprocess(self, array: Array, budget: Budget) -> object:
        return array

    @abstractmethod
    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any] | Array:
        """A result for each item."""

    def prepare(self) -> None:
        # Set here and not in __init__, since a predict_fn must get the toolkit's input instead.
        self.wants, self.transform = "files", self._to_items

    def for_merging(self, given: Input) -> Input | None:
        return given

    def predict(self, given: Input) -> Any:
        if given.origin == "user":
            given = self._to_items(_from_hook(given))
            results = self.predict(given)
            return results[0] if given.is_flat else results
        results = []
        for own, items in groupby(given.value.data.tolist(), lambda item: item.params):
            params = {name: found for name, found in {**given.params, **own}.items() if found is not None}
            with refusing_parameters(params):
                results.append(self.run(list(items), {**self.defaults, **params}))
        return results[0] if len(results) == 1 else [each for group in results for each in group]

    def _to_items(self, given: Input) -> Input:
        """Decode the files to an array of `Item`s, which merges with other requests whatever their sizes."""
        check_parameters(given.params, self.parameters)
        items, decoded, processed = [], Budget(self.limits), Budget(self.limits)
        value, params = self._split_records(given.value)
        if sent := attachments(value):
            is_one = sent.is_one
            for file in sent.files:
                with file.blamed():
                    array = self.from_file(file.content, decoded)
                    items.append(Item(self.preprocess(array, processed), file.path))
        else:
            arrays, is_one = self.from_numbers(value)
            check_count(len(arrays), MAX_ARRAYS, "items")
            for row, array in enumerate(arrays):
                items.append(Item(self.preprocess(array, processed), () if is_one else (row,)))
        for item, own in zip(items, params, strict=False):
            item.params = own
        return replace(given, value=ArrayValue(np.array(items, object)), origin="client", is_flat=is_one)

    def _split_records(self, value: Value) -> tuple[Value, list[Mapping[str, object]]]:
        """Split rows that are whole requests, as in JSON Lines, into their inputs and their parameters."""
        rows = value.data if isinstance(value, ListValue) else []
        if not all(isinstance(row, dict) for row in rows) or not any("parameters" in row for row in rows):
            return value, []
        params: list[Any] = [{} if row.get("parameters") is None else row["parameters"] for row in rows]
        for index, own in enumerate(params):
            try:
                if not isinstance(own, dict):
                    raise bad_parameters(f"expected an object, found {quote(own)}")
                check_parameters(own, self.parameters)
            except RequestError as error:
                raise Misfit(error.type, error.message, (index, "parameters")) from None
        rest = [{key: row[key] for key in row if key not in ("parameters", "options")} for row in rows]
        return ListValue(rest), params


def _from_hook(given: Input) -> Input:
    data, params = open_inputs(given)

    def plain(item: Any) -> object:
        if isinstance(item, str | Path) and is_own_file(str(item)):
            return Path(item).read_bytes()
        if isinstance(item, list):
            return list(map(plain, item))
        if isinstance(item, dict):
            return {key: plain(each) for key, each in item.items()}
        if not hasattr(item, "getbands"):
            return bytes(item) if isinstance(item, bytearray) else item
        item.convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=0)  # a Pillow image
        return file.getvalue()

    return Input(from_prediction(plain(data)), "client", params)
