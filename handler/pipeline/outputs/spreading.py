"""Answers that nest, such as five labels with their scores for each row, spread over numbered columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....serializers.limits import MAX_PARTS, check_count
from ....serializers.values import ListValue, Table, Value
from ....serializers.values.arrays import Array, to_column
from ...models.huggingface.base import TransformersPipeline
from ..stages.setup import Setup


def spread(prediction: Value, rows: int | None, setup: Setup) -> Value:
    """A table of what a transformers pipeline answered. Other records are only taken out of lists of one."""
    if not isinstance(prediction, ListValue) or not _is_of_records(prediction.data):
        return prediction
    model = setup.model
    if not isinstance(model, TransformersPipeline) or setup.hooks.predicts:
        return ListValue(_unwrapped(prediction.data))
    answers = prediction.json()
    if rows == 1 and all(isinstance(each, dict) for each in answers):  # a lone text's answers are in no list
        answers = [answers]
    if model.lists_findings:
        records = [{"count": len(each), **dict(_cells(each))} for each in answers]
    else:
        records = [dict(_cells(each)) for each in _unwrapped(answers)]
    names = list(dict.fromkeys(name for record in records for name in record))
    check_count(len(names), MAX_PARTS, "columns in a table")
    model.limits.check("elements", len(names) * len(records))
    return Table([_column([record.get(name) for record in records]) for name in names], names)


def _is_of_records(answer: object) -> bool:
    return isinstance(answer, dict) or (isinstance(answer, list) and all(map(_is_of_records, answer)))


def _unwrapped(answers: list[Any]) -> list[Any]:
    """Text generation answers each prompt with a list of one record."""
    are_lone = all(isinstance(each, list) and len(each) == 1 for each in answers)
    return [each[0] for each in answers] if are_lone else answers


def _cells(answer: object, keys: tuple[str, ...] = (), places: str = "") -> Iterator[tuple[str, object]]:
    """Records count from 1, as the best labels do. Plain values count from 0, as any output's columns do."""
    if isinstance(answer, dict):
        for key, part in answer.items():
            yield from _cells(part, (*keys, key), places)
    elif isinstance(answer, list | tuple):
        for place, part in enumerate(answer, int(_is_of_records(answer))):
            yield from _cells(part, keys, f"{places}_{place}")
    else:
        yield "_".join(keys) + places, answer


def _column(cells: list[Any]) -> Array:
    """With a null, they stay objects, so that no integer becomes a float."""
    return np.fromiter(cells, object, len(cells)) if None in cells else to_column(cells)
