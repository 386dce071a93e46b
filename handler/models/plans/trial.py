"""Comparing a plan with its pipeline at load. Any difference, down to a bit, drops the plan."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ....serializers.errors import RequestError, last_line
from ....serializers.values.arrays import Array
from .plan import Plan
from .samples import USUAL_ROWS
from .steps.base import NotCovered
from .steps.blocks import Declined, Frame


class Rows(NamedTuple):
    """Made-up rows. Each function gives those that have the numbers in its argument."""

    total: int
    for_plan: Callable[[Sequence[int]], Frame | Array]
    for_pipeline: Callable[[Sequence[int]], Any]


def prove(plan: Plan, rows: Rows, method: str, function: Callable[[Any], Any]) -> None:
    """`function` is the pipeline's own `method`. Raises `NotCovered`."""
    import joblib

    # On several threads, a forest adds up its trees in no fixed order.
    with warnings.catch_warnings(), joblib.parallel_backend("sequential"):
        warnings.simplefilter("ignore")
        try:
            _compare(plan, rows, method, function)
        except NotCovered:
            raise
        except Declined as step:
            raise NotCovered(
                f"the plan does not cover the input of {str(step) or 'its first step'}"
            ) from None
        except Exception as error:
            problem = f"{type(error).__name__}: {last_line(error)}"
            raise NotCovered(f"it could not be tried on made-up rows: {problem}") from error


def _compare(plan: Plan, made_up: Rows, method: str, function: Callable[[Any], Any]) -> None:
    count, ours, theirs = made_up
    usual = _accepted(ours, list(range(USUAL_ROWS)))
    if not usual:
        raise NotCovered("the plan does not cover the types of its columns")
    plan.takes, plan.sparse_type = plan.kind_of(ours(usual)), type(_transformed(plan, theirs(usual[:1])))
    if not (rows := _accepted(lambda rows: plan.transform(ours(rows)), list(range(count)))):
        plan.transform(ours(usual))  # it raises, and names the step
    # A shortcut may take only few rows, or none with a gap.
    for some in (rows, rows[:8], rows[-8:], rows[:1]):
        found, expected = plan.transform(ours(some)), _transformed(plan, theirs(some))
        if plan.has_steps and not _is_same(found, expected):
            names = ", ".join(type(each).__name__ for each in plan.transformers)
            given = "a DataFrame, as set_output asks" if hasattr(expected, "columns") else "other values"
            raise NotCovered(f"{names} gave {given}")
        _drop_wrong_shortcuts(plan, found, expected)
    last = getattr(plan.final, method)(expected)
    if not _is_same(last, function(theirs(rows[:1]))):
        raise NotCovered(f"its {method} does more than run its steps")


def _accepted(attempt: Callable[[list[int]], object], rows: list[int]) -> list[int]:
    with suppress(Declined, RequestError):
        attempt(rows)
        return rows
    middle = len(rows) // 2
    return _accepted(attempt, rows[:middle]) + _accepted(attempt, rows[middle:]) if middle else []


def _transformed(plan: Plan, data: Any) -> Any:
    for step in plan.transformers:
        data = step.transform(data)
    return data


def _drop_wrong_shortcuts(plan: Plan, ours: Array | Frame, theirs: Any) -> None:
    for method, shortcut in list(plan.shortcuts.items()):
        del plan.shortcuts[method]
        with suppress(Exception):
            if (found := shortcut(ours)) is None or _is_same(found, getattr(plan.final, method)(theirs)):
                plan.shortcuts[method] = shortcut


def _is_same(found: Any, expected: Any) -> bool:
    if type(found) is not type(expected):
        return False
    if isinstance(found, list):
        return len(found) == len(expected) and all(map(_is_same, found, expected))
    if hasattr(found, "indptr"):
        parts = [[each.data, each.indices, each.indptr] for each in (found, expected)]
        return found.shape == expected.shape and _is_same(*parts)
    found, expected = np.asarray(found), np.asarray(expected)
    return _layout(found) == _layout(expected) and _content(found) == _content(expected)


def _layout(array: Array) -> object:
    return array.dtype, array.shape, array.flags.c_contiguous, array.flags.f_contiguous


def _content(array: Array) -> object:
    return repr(array.tolist()) if array.dtype == object else array.tobytes()
