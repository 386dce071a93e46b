"""A column's values in the form that they had in training."""

from contextlib import suppress
from datetime import timedelta, timezone
from functools import partial

import numpy as np

from ....serializers.errors import Misfit
from ....serializers.values import Value, value_of
from ....serializers.values.arrays import Array, are_texts, is_missing, to_column
from ....serializers.values.categories import padded_spellings, refuse_excel_errors
from ....serializers.values.table import cast_column
from ....serializers.values.texts import TextColumn
from ....serializers.values.zones import zone_of
from .features import Feature, with_gaps
from .object_categories import matched


def is_garbled(feature: Feature) -> bool:
    """Whether XGBoost misreads its categories: it stores bytes but counts characters."""
    is_coded = feature.is_category and not feature.takes_unknown
    return is_coded and not all(str(each).isascii() for each in feature.categories)


def as_trained(column: Value, feature: Feature, key: int | str) -> Value:
    if feature.dtype == "str" and (isinstance(column, TextColumn) or are_texts(column.data)):
        return column
    return value_of(_as_trained(column.data, feature, key))


def _as_trained(column: Array, feature: Feature, key: int | str) -> Array:
    if feature.dtype != "str":
        if column.dtype.kind != "O":
            return column
        blanks = _mark_missing(column, Feature("str"), str(key))
        return cast_column(blanks, with_gaps(feature).dtype, key)
    try:
        return cast_column(column, "str", key)
    except Misfit as misfit:
        cure = "the model was trained on text, so declare this column as str under handler.input.columns"
        raise Misfit(misfit.type, f"{misfit.problem}: {cure}", misfit.path) from None


def respelled(column: Value, feature: Feature, key: int | str) -> Value:
    """Texts that the model does not know, as the categories that they stand for."""
    if feature.has_objects:
        found = column.map_cells(partial(matched, categories=feature.categories))
        return value_of(found if feature.is_objects else _as_durations(found))
    if feature.dtype != "str" or not (feature.categories or feature.takes_integers):
        return column
    distinct = set(
        column.texts.unique().to_pylist() if isinstance(column, TextColumn) else column.data.tolist()
    )
    if not (feature.spellings or feature.find_padded or distinct.difference(feature.categories)):
        return column
    cells = [cell for cell in distinct if isinstance(cell, str)]
    own: dict[object, object] = dict(feature.spellings)
    if feature.find_padded:
        padded = (cell for cell in cells if cell != cell.strip(" \t"))
        own |= {cell: text for cell in padded if (text := feature.find_padded(cell)) != cell}
    elif unknown := set(cells).difference(known := (*feature.categories, *feature.markers)):
        if any("#" in cell for cell in unknown):
            refuse_excel_errors(column.data, known, [key])
        own |= padded_spellings(unknown, known)
    if own.keys().isdisjoint(cells):
        return column
    return value_of(column.map_cells(lambda each: np.fromiter(map(own.get, each, each), object)))


def _as_durations(cells: Array) -> Array:
    """NumPy's, if every cell is a duration or is missing."""
    import pandas

    with suppress(ValueError, TypeError):
        if any(isinstance(cell, timedelta) for cell in cells) or pandas.isna(cells).all():
            return np.asarray(pandas.to_timedelta(cells))
    return cells


def mark_missing(column: Value, feature: Feature, name: str) -> Value:
    if isinstance(column, TextColumn) and not feature.is_objects:
        if feature.is_document and not column.texts.null_count:
            return column
        marked = column.with_missing_as(feature.missing, blanks_too=not _knows_blank(feature))
        if not feature.is_document and marked.has_text and is_missing(feature.missing):
            return marked
    elif not feature.is_objects and are_texts(column.data):
        return column
    return value_of(_mark_missing(column.data, feature, name))


def _mark_missing(column: Array, feature: Feature, name: str) -> Array:
    if feature.zone and zone_of(column):
        return column
    if feature.is_objects:
        column = _as_objects(column, feature)
    if column.dtype.kind != "O":
        return column
    if feature.is_document:
        return without_nulls(column, name)
    if are_texts(column):
        return column
    items, knows_blank = column.tolist(), _knows_blank(feature)
    gaps = [is_missing(item) or (item == "" and not knows_blank) for item in items]
    if not any(gaps):
        return column
    column = column.copy()
    column[gaps] = feature.missing
    # pandas holds booleans with gaps as objects.
    is_kept = feature.dtype or feature.is_objects or bool in map(type, items)
    return column if is_kept else to_column(column.tolist())


def _knows_blank(feature: Feature) -> bool:
    return feature.keeps_blank or "" in feature.categories


def _as_objects(column: Array, feature: Feature) -> Array:
    if column.dtype.kind != "M" or not feature.categories:
        return column.astype(object)
    times = column.astype(feature.dtype or "datetime64[us]").tolist()
    if getattr(feature.categories[0], "tzinfo", None):
        times = [time and time.replace(tzinfo=timezone.utc) for time in times]
    return to_column(times)


def without_nulls(column: Array, *name: str) -> Array:
    for row, item in enumerate(column.tolist()):
        if is_missing(item):
            raise Misfit("input.dtype", "expected text, found a missing value", (row, *name))
    return column
