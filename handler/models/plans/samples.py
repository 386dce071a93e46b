"""Rows that are made up from a pipeline's fitted categories and statistics, to try its plan on."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ....serializers.values.arrays import Array
from ..estimators.features import Feature, first_step, parts_of

USUAL_ROWS = 32
"""The rows at the start, in which every value is like those of training."""
_MOST_ODD_COLUMNS, _MOST_CATEGORIES, _MOST_CELLS = 32, 1000, 2_000_000
_MOST_ODD_CELLS = 1000
_CENTRES = ("mean_", "center_", "statistics_", "data_max_", "max_abs_")


def make_up_columns(native: Any, features: Sequence[Feature], dtypes: Sequence[str | None]) -> list[Array]:
    """Each category comes up. The later rows have a missing value, an unknown one or an imputer's marker."""
    period = min(len(features), _MOST_ODD_COLUMNS, _MOST_ODD_CELLS // len(features) + 1)
    counts = [len(each.categories) for each in features]
    usual = max(USUAL_ROWS, min(max(counts), _MOST_CATEGORIES, _MOST_CELLS // (sum(counts) + len(counts))))
    readers, random, columns = dict(_readers(native, range(len(features)))), np.random.default_rng(0), []
    for place, (feature, dtype) in enumerate(zip(features, dtypes, strict=True)):
        centre, marker = readers.get(place, (1.0, None))
        cells = _usual_cells(feature, dtype, centre, usual + 3 * period, random)
        is_text = isinstance(cells[0], str)
        has_gaps = dtype is None or dtype.startswith(("str", "float"))
        odd = [np.nan if has_gaps else cells[0], "unknown\x01" if is_text else 0 if dtype == "bool" else 117]
        odd.append(marker if isinstance(marker, str if is_text else Real) and marker == marker else cells[0])
        start = usual + 3 * (place % period)
        cells[start : start + 3] = odd
        columns.append(np.array(cells, object if is_text else None))
    return columns


def _usual_cells(feature: Feature, dtype: str | None, centre: float, count: int, random: Any) -> list[Any]:
    if str(dtype).startswith("datetime"):
        return ["2000-01-01"] * count
    if known := feature.categories or (("a", "b") if dtype == "str" else (0, 1) if dtype == "bool" else ()):
        return [known[place] for place in np.resize(random.permutation(len(known)), count)]
    numbers = centre + random.normal(size=count) * (abs(centre) / 2 + 1)
    return list(numbers if (dtype or "float").startswith("float") else np.abs(numbers).round())


def _readers(step: Any, places: Sequence[int]) -> Iterator[tuple[int, tuple[float, object]]]:
    """For each column, a usual number and the marker of a gap, from the first step that reads it."""
    step = first_step(step)
    if hasattr(step, "transformers_"):
        for part, positions, _ in parts_of(step, len(places)):
            yield from _readers(part, [places[each] for each in positions])
        return
    centres = next((each for name in _CENTRES if (each := getattr(step, name, None)) is not None), ())
    for place, centre in zip(places, np.ravel(centres).tolist(), strict=False):
        is_number = isinstance(centre, Real) and np.isfinite(float(centre))
        yield place, (float(centre) if is_number else 1.0, getattr(step, "missing_values", None))
