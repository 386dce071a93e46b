"""What a fitted scikit-learn object knows about each column of its input."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ....serializers.formats.csv.cells import PANDAS_MISSING, is_number
from ....serializers.values.arrays import EXACT_INTEGERS, Array, is_missing
from ....serializers.values.zones import name_of
from ..classifier import sklearn_name
from . import boosters, encoders
from .object_categories import is_object

# Where a wrapper keeps the estimators that get its input unchanged.
_DELEGATES = (
    "best_estimator_",
    "regressor_",
    "_preprocessor",
    "calibrated_classifiers_",
    "estimators_",
    "estimator_",
)


class Feature(NamedTuple):
    dtype: str | None = None
    """None leaves the column as it was sent."""
    missing: object = np.nan
    """What stood for a missing value in training."""
    categories: tuple[Any, ...] = ()
    """The values that it had in training, if they were recorded."""
    is_document: bool = False
    is_category: bool = False
    """It must have pandas' dtype of that name."""
    is_objects: bool = False
    """It must be Python's objects, whatever they are."""
    takes_unknown: bool = False
    """The model itself matches categories by value, and takes a new one for missing."""
    takes_integers: bool = False
    """It is text, and to the model an integer is the same as its digits."""
    spellings: tuple[tuple[str, str], ...] = ()
    """Texts that the model does not know, each with the category that it stands for."""
    takes_missing: bool = False
    """Every step that reads it is made for missing values, or was fitted on some."""
    find_padded: Callable[[str], str] | None = None
    """Gives a padded text's spelling in training, for a model that does not list its categories."""
    markers: tuple[str, ...] = ()
    """Texts that an imputer replaces."""
    keeps_blank: bool = False
    """Empty text is a value, since the settings say which cells are missing."""

    @property
    def missing_cells(self) -> frozenset[str]:
        """The CSV cells that were missing values in training, if it is text."""
        return frozenset() if self.is_document else PANDAS_MISSING.difference(self.categories, self.markers)

    @property
    def zone(self) -> str | None:
        """The time zone of its categories."""
        is_time = self.categories and isinstance(self.categories[0], datetime)
        return name_of(zone) if is_time and (zone := self.categories[0].tzinfo) else None

    @property
    def has_objects(self) -> bool:
        """Some of its categories are of a type that must be found from its spelling."""
        return self.dtype is None and any(map(is_object, self.categories))

    @property
    def is_numeric(self) -> bool:
        return self.dtype is not None and not self.dtype.startswith(("str", "datetime"))

    @property
    def is_plain_number(self) -> bool:
        """Once it has its dtype, it needs no other conversion."""
        return self.is_numeric and not (self.categories or self.is_objects)

    @property
    def has_numerals(self) -> bool:
        """It is text, some of which could be taken for numbers."""
        return self.dtype == "str" and any(each and is_number(each) for each in self.categories)


DOCUMENT = Feature("str", is_document=True)
UNREAD = Feature()
"""A column that no step reads. Compare it with `is`: any column of which nothing is known equals it."""


def first_step(step: Any) -> Any:
    step = getattr(step, "best_estimator_", step)
    steps = getattr(step, "steps", None) or getattr(step, "transformer_list", None)
    return first_step(steps[0][1]) if isinstance(steps, list) else step


def reads_documents(step: object) -> bool:
    return hasattr(first_step(step), "build_analyzer")


def reads_records(step: Any) -> bool:
    step = first_step(step)
    return type(step).__name__ == "DictVectorizer" or getattr(step, "input_type", None) == "dict"


def describe(step: Any, count: int, after: Sequence[Feature] = ()) -> list[Feature]:
    """What the first step to read each column was fitted on. `after` describes the output of `step`."""
    name = sklearn_name(step)
    if reads_documents(step):
        return [DOCUMENT] * count
    if boosters.library_of(step):
        gaps = boosters.columns_with_gaps(step)
        return [each._replace(takes_missing=place in gaps) for place, each in enumerate(_of_booster(step))]
    if step in (None, "passthrough") or (name == "FunctionTransformer" and step.func is None):
        return list(after) if len(after) == count else [Feature()] * count
    if _is_opaque(step) or name.startswith("Dummy"):
        return [Feature()] * count
    if hasattr(step, "steps"):
        for _, each in reversed(step.steps[1:]):
            after = describe(each, getattr(each, "n_features_in_", None) or len(after), after)
        return describe(step.steps[0][1], count, after)
    if encoders.is_known(step):
        return _of_named_step(step, after) if hasattr(step, "feature_names_in_") else [Feature()] * count
    if hasattr(step, "categories_"):
        return [
            _of_categories(each)._replace(takes_missing=any(map(is_missing, each[-2:].tolist())))
            for each in step.categories_
        ]
    if hasattr(step, "statistics_"):
        fills_gaps = is_missing(step.missing_values)
        return [each._replace(takes_missing=fills_gaps) for each in _of_imputer(step, iter(after))]
    readers: list[list[Feature]] = [[] for _ in range(count)]
    for part, positions, outputs in (parts := list(parts_of(step, count))):
        for position, feature in zip(positions, describe(part, len(positions), after[outputs]), strict=False):
            readers[position].append(feature)
    if parts:
        return list(map(_for_all, readers))
    # Clusterers and NMF that were fitted on float32 refuse anything else.
    learned = "components_" if name.endswith("NMF") else "cluster_centers_"
    takes_missing = name.startswith(("HistGradientBoosting", "KNNImputer", "IterativeImputer"))
    return [Feature(getattr(step, learned, np.empty(0)).dtype.name, takes_missing=takes_missing)] * count


def text_behind_code(step: Any) -> tuple[list[Any], list[str]]:
    """A pipeline's first steps, if they are the user's code, and the columns that the next takes as text."""
    step = getattr(step, "best_estimator_", step)
    steps = [each for _, each in step.steps] if sklearn_name(step) == "Pipeline" else []
    place = next((place for place, each in enumerate(steps) if not _is_opaque(each)), 0)
    names = list(getattr(steps[place], "feature_names_in_", ())) if place else []
    if not names:
        return [], []
    known = zip(names, describe(step[place:], len(names)), strict=False)
    own = [each for each in steps[:place] if hasattr(each, "transform")]
    return own, [name for name, each in known if each.has_numerals]


def _is_opaque(step: object) -> bool:
    return sklearn_name(step) in ("", "FunctionTransformer") and not encoders.is_known(step)


def common_dtype(features: Sequence[Feature]) -> str | None:
    dtypes = {each.dtype for each in features}
    return dtypes.pop() if len(dtypes) == 1 else None


def parts_of(step: Any, count: int) -> Iterator[tuple[Any, Sequence[int], slice]]:
    """The estimators inside `step`, each with the columns that it reads and those that it writes."""
    if hasattr(step, "transformers_"):
        for name, part, _ in step.transformers_:
            # The public attribute has the columns as the user chose them: by name, mask, slice or function.
            positions = getattr(step, "_transformer_to_input_indices", {}).get(name, ())
            if len(positions) and part != "drop":
                yield part, positions, step.output_indices_[name]
    elif hasattr(step, "estimators_features_"):  # bagging
        if hasattr(step.estimators_[0], "steps"):
            for part, positions in zip(step.estimators_, step.estimators_features_, strict=True):
                yield part, positions, slice(0)
    else:
        yield from ((part, range(count), slice(0)) for part in _delegates(step, count))


def _delegates(step: Any, count: int) -> list[Any]:
    if hasattr(step, "transformer_list"):
        return [each for _, each in step.transformer_list if each != "drop"]
    held: Any = next((each for name in _DELEGATES if (each := getattr(step, name, None)) is not None), [])
    items = held if isinstance(held, list) else [held]
    items = [each.estimator if hasattr(each, "calibrators") else each for each in items]
    items = [each for each in items if getattr(each, "n_features_in_", None) == count]
    return items[:1] if hasattr(step, "estimator") else items  # an ensemble's members are copies


def _for_all(readers: Sequence[Feature]) -> Feature:
    """Merge what several steps know of one column, preferring a step that recorded its categories."""
    readers = [each for each in readers if each is not UNREAD] or [UNREAD]
    best = max(readers, key=lambda each: (each.is_category, each.is_document, bool(each.categories)))
    if best.takes_missing and not all(each.takes_missing for each in readers):
        best = best._replace(takes_missing=False)
    if common_dtype(readers) == best.dtype:
        return best
    return with_gaps(best) if best.categories or best.is_document else Feature()


def with_gaps(feature: Feature) -> Feature:
    """Integers and booleans as floats, which can be missing, unless that would round a category."""
    is_whole = feature.dtype in ("int64", "bool")
    fits = is_whole and all(abs(each) < EXACT_INTEGERS for each in feature.categories)
    return feature._replace(dtype="float64") if fits else feature


def _of_imputer(imputer: Any, after: Iterator[Feature]) -> Iterator[Feature]:
    """An imputer's columns. It passes values on unchanged, so the next step describes them best."""
    marker, fillers = imputer.missing_values, imputer.statistics_
    for place, filler in enumerate(fillers.tolist()):
        is_dropped = filler != filler and not getattr(imputer, "keep_empty_features", False)
        feature = Feature() if is_dropped else next(after, Feature())
        if feature.takes_integers:  # CatBoost refuses missing categories, but none will reach it
            feature = feature._replace(is_document=False)
        if fillers.dtype.kind != "O":
            is_encoded = feature.is_numeric and feature.categories
            feature = Feature(feature.dtype if is_encoded else "float64", categories=feature.categories)
        elif not feature.dtype and isinstance(filler, str):
            feature = Feature("str")
        elif not feature.dtype and imputer.strategy != "constant":
            feature = _of_categories(fillers[place : place + 1])
        if isinstance(marker, str) and marker:
            if feature.is_numeric and not feature.categories:  # the marker makes text of a column of numbers
                feature = Feature(is_objects=True)
            feature = feature._replace(markers=(marker,))
        is_blank = marker is None or (isinstance(marker, str) and not marker)
        yield with_gaps(feature._replace(missing=marker, is_objects=True) if is_blank else feature)


def _of_named_step(step: Any, after: Sequence[Feature]) -> list[Feature]:
    """A step of category_encoders or feature_engine. The next step describes the columns that pass it."""
    outputs = encoders.output_names(step)
    later = dict(zip(outputs, after, strict=True)) if len(outputs) == len(after) else {}
    changed, dtypes, categories = (
        encoders.changed_columns(step),
        encoders.dtypes(step),
        encoders.categories(step),
    )
    known = {name: feature for name, feature in later.items() if name not in changed}
    if hasattr(step, "transformer_"):  # a wrapper around a step of scikit-learn
        passed = [later.get(name, Feature()) for name in changed]
        known.update(zip(changed, describe(step.transformer_, len(changed), passed), strict=False))
    for name, dtype in dtypes.items():
        held = dtype.categories.dtype if dtype.name == "category" else dtype
        if name in changed and not categories.get(name) and held.kind in "iu":
            known[name] = Feature("int64")  # it reads a value's spelling, in which 1.0 is not 1
        elif name in changed or known.get(name, Feature()) == Feature():
            known[name] = _of_dtype(dtype, categories.get(name, ()))
    for name, values in categories.items():
        if name not in dtypes:
            known[name] = _of_values(values)
    for name, filler in getattr(step, "imputer_dict_", {}).items():
        known[name] = _before_filling(known.get(name, Feature()), filler, step)._replace(takes_missing=True)
    for name, column in getattr(step, "X_", {}).items():  # the rows that RandomSampleImputer draws from
        known[name] = of_column(column)
    if getattr(step, "use_default_cols", False):  # it chose the columns that held text
        known |= {name: Feature("str") for name in changed if name not in dtypes and name not in categories}
    return [known.get(name, Feature()) for name in step.feature_names_in_]


def _before_filling(feature: Feature, filler: object, imputer: Any) -> Feature:
    """A column that feature_engine fills, from what the next step knows of it."""
    if not isinstance(filler, str):
        return with_gaps(feature) if feature.dtype else _of_values([filler])._replace(categories=())
    if feature.categories and not feature.dtype:  # numbers or booleans, among which the filler is put
        return _of_categories(np.array([each for each in feature.categories if each != filler], object))
    return Feature("str") if not feature.dtype and not imputer.ignore_format else feature


def of_column(column: Any) -> Feature:
    """A column of the training data, as a pandas Series."""
    if column.dtype.name == "category":
        return of_category(column.cat.categories.tolist(), takes_unknown=False)
    values = column.unique().tolist() if column.dtype.kind == "O" else ()
    known = {"b": Feature("bool"), "i": Feature("float64"), "u": Feature("float64")}
    return known.get(column.dtype.kind) or _of_dtype(column.dtype, values)


def _of_dtype(dtype: Any, values: Sequence[object]) -> Feature:
    """A column of this pandas dtype, which held these values, if any are known."""
    if dtype.name == "category":
        return _of_values(dtype.categories.tolist())
    if dtype.name in ("str", "string") and not values:
        return Feature("str")
    if dtype.kind == "f" and isinstance(dtype, np.dtype) and not values:
        return Feature(dtype.name)
    return _of_values(values)


def _of_values(values: Sequence[object]) -> Feature:
    """A column whose values pandas looks up, to which True is not 1."""
    known = [
        each for each in values if not is_missing(each) and type(each).__name__ not in ("NAType", "NaTType")
    ]
    if known and all(isinstance(each, (bool, np.bool_)) for each in known):
        return Feature()
    return of_category(known, takes_unknown=False)._replace(is_category=False)


def _of_categories(categories: Array) -> Feature:
    if categories.dtype.kind == "m":
        return Feature(categories=tuple(categories[~np.isnat(categories)].astype("m8[us]").tolist()))
    items = categories.tolist()
    known = tuple(each for each in items if not is_missing(each) and type(each).__name__ != "NaTType")
    if categories.dtype.kind in "biufM":
        return Feature("int64" if categories.dtype.kind in "iu" else categories.dtype.name, categories=known)
    dtypes = set(map(_dtype_of, known))
    dtype = "float64" if dtypes == {"int64", "float64"} else dtypes.pop() if len(dtypes) == 1 else None
    missing = next((each for each in items if each is None or type(each).__name__ == "NaTType"), np.nan)
    is_objects = dtype != "str" or missing is None
    return with_gaps(Feature(dtype, missing, known, is_objects=is_objects))


def _dtype_of(item: object) -> str | None:
    kinds = {
        str: "str",
        datetime: "datetime64[us]",
        date: "datetime64[D]",
        (int, np.integer, np.bool_): "int64",
        Real: "float64",
    }
    return next((dtype for kind, dtype in kinds.items() if isinstance(item, kind)), None)  # type: ignore[arg-type]


def _of_booster(step: Any) -> list[Feature]:
    library, booster = boosters.library_of(step), boosters.booster_of(step)
    features = [Feature("float64")] * boosters.columns_of(step)[0]
    if library == "catboost":  # it keeps only hashes of its categories
        booleans = boosters.catboost_booleans(step)
        for place in step.get_cat_feature_indices():
            find = lru_cache(maxsize=4096)(partial(boosters.catboost_spelling, step, place))
            features[place] = DOCUMENT._replace(
                takes_integers=True, spellings=booleans.get(place, ()), find_padded=find
            )
        for place in step.get_text_feature_indices():
            features[place] = DOCUMENT
        for place in step.get_embedding_feature_indices():
            features[place] = Feature()
        return features
    read = boosters.xgboost_categories if library == "xgboost" else boosters.lightgbm_categories
    if (categories := read(booster)) is None:
        return [Feature()] * len(features)
    for place, values in categories.items():
        features[place] = of_category(values, takes_unknown=library == "lightgbm")
    return features


def of_category(values: Sequence[object], takes_unknown: bool) -> Feature:
    dtypes = set(map(_dtype_of, values))
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    feature = Feature(dtype, categories=tuple(values))
    return with_gaps(feature._replace(is_category=True, takes_unknown=takes_unknown))
