"""What XGBoost, LightGBM and CatBoost record of their input, each in its own way."""

import json
import re
from contextlib import suppress
from itertools import compress, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Categories = dict[int, list[Any]]
"""The values of each categorical column, by its place."""
_BOOLEANS = (("1", "0"), ("True", "False"), ("true", "false"), ("TRUE", "FALSE"))
# CatBoost's hashes of those, as signed integers. Its tables of counts are keyed by them, times this twice.
_HASHES = (
    (1121341681, -1438285038),
    (1020970795, -1365330256),
    (1378055917, -1829099451),
    (1249301685, 803818156),
)
_HASH_FACTOR = 0x4906BA494954CB65
# For each split, LightGBM writes its column, and flags of which two say how it treats missing values.
_SPLIT_KEYS, _MISSING_BITS = ("split_feature", "decision_type"), 0b1100


def library_of(step: object) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(step).__mro__)
    return next((name for name in packages if name in ("xgboost", "lightgbm", "catboost")), None)


def booster_of(step: Any) -> Any:
    """The model inside a scikit-learn wrapper, or else the model itself."""
    return step.get_booster() if hasattr(step, "get_booster") else getattr(step, "booster_", step)


def columns_of(step: Any) -> tuple[int, list[str]]:
    """The number of columns, and their names unless the library made those up."""
    booster, library = booster_of(step), library_of(step)
    if library == "xgboost":
        return booster.num_features(), list(booster.feature_names or ())
    names, prefix = (
        (booster.feature_name(), "Column_") if library == "lightgbm" else (step.feature_names_, "")
    )
    is_made_up = names == [f"{prefix}{place}" for place in range(len(names))]
    return len(names), [] if is_made_up else list(names)


def columns_with_gaps(step: Any) -> set[int]:
    """The columns that had missing values in training. XGBoost does not say, so any may have."""
    booster, library = booster_of(step), library_of(step)
    if library == "xgboost":
        return set(range(booster.num_features()))
    if library == "catboost":
        return {place for place, way in step._get_nan_treatments().items() if way != "AsIs"}
    text = booster.model_to_string()
    places, kinds = (" ".join(re.findall(rf"\n{key}=(.*)", text)).split() for key in _SPLIT_KEYS)
    return {int(place) for place, kind in set(zip(places, kinds, strict=True)) if int(kind) & _MISSING_BITS}


def xgboost_categories(booster: Any) -> Categories:
    """The categories, which XGBoost records from version 3.1. An older model takes their codes."""
    if "c" not in (booster.feature_types or ()):
        return {}
    found = {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    for place, stored in enumerate(trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", ())):
        values = stored["values"]
        if "offsets" in stored:
            text = bytes(byte % 256 for byte in values)
            values = [text[start:end].decode(errors="replace") for start, end in pairwise(stored["offsets"])]
        if values:
            found[place] = values
    return found


def catboost_booleans(model: Any) -> dict[int, tuple[tuple[str, str], ...]]:
    """For each boolean column, other spellings of true and false, paired with those of training.

    CatBoost keeps only hashes of its categories, and makes 1 and 0 of booleans.
    """
    import catboost

    places, texts = model.get_cat_feature_indices(), model.get_text_feature_indices()
    blank = _blank_row(model)
    found = {}
    with suppress(catboost.CatBoostError, TypeError):  # a model of embeddings refuses these rows
        hashed = _hashed_booleans(model) if places and not texts else {}
        for place in places:
            rows = [[*blank[:place], word, *blank[place + 1 :]] for pair in _BOOLEANS for word in pair]
            leaves = model.calc_leaf_indexes(rows, thread_count=1)
            known = list(compress(_BOOLEANS, (leaves[::2] != leaves[1::2]).any(axis=1)))
            known = known or hashed.get(place, [])
            if len(known) == 1:
                others = (pair for pair in _BOOLEANS if pair not in known)
                found[place] = tuple(each for pair in others for each in zip(pair, known[0], strict=True))
    return found


def catboost_spelling(model: Any, place: int, cell: str) -> str:
    """A padded category as the trees know it: as it is, else bare or after one space, if only one will do."""
    import catboost

    blank, bare = _blank_row(model), cell.strip(" \t")
    words = [cell, bare, f" {bare}", "\x01unknown"]
    with suppress(catboost.CatBoostError, TypeError, UnicodeError):
        rows = [[*blank[:place], word, *blank[place + 1 :]] for word in words]
        leaves = model.calc_leaf_indexes(rows, thread_count=1)
        known = list(compress(words, (leaves != leaves[-1]).any(axis=1)))
        if len(known) == 1:
            return known[0]
    return cell


def _blank_row(model: Any) -> list[object]:
    texts = {*model.get_cat_feature_indices(), *model.get_text_feature_indices()}
    return ["" if place in texts else 0.0 for place in range(len(model.feature_names_))]


def _hashed_booleans(model: Any) -> dict[int, list[tuple[str, str]]]:
    """Each column's spellings of booleans, from the model's hashes. Symmetric trees do not need this."""
    import catboost

    if model.get_all_params().get("grow_policy", "SymmetricTree") == "SymmetricTree":
        return {}
    try:
        with TemporaryDirectory() as folder:
            model.save_model(str(path := Path(folder, "model.json")), format="json")
            document = json.loads(path.read_bytes())
    except (catboost.CatBoostError, OSError):
        return {}
    columns = document["features_info"]["categorical_features"]
    keys = {
        column["feature_index"]: {_count_key(each) for each in column.get("values", ())} for column in columns
    }
    for name, table in document.get("ctr_data", {}).items():
        first, *others = json.loads(name)["identifier"]
        if not others and first["combination_element"] == "cat_feature_value":
            keys[first["cat_feature_index"]].update(table["hash_map"][:: table["hash_stride"]])
    return {
        column["flat_feature_index"]: [
            pair
            for pair, hashes in zip(_BOOLEANS, _HASHES, strict=True)
            if not keys[column["feature_index"]].isdisjoint(map(_count_key, hashes))
        ]
        for column in columns
    }


def _count_key(category_hash: int) -> str:
    return str(category_hash * _HASH_FACTOR**2 % 2**64)


def lightgbm_categories(booster: Any) -> Categories | None:
    """Match LightGBM's lists of categories with their columns. None if they fit in more than one way."""
    lists = booster.pandas_categorical
    if not lists:
        return {}
    text = booster.model_to_string(num_iteration=1)
    ranges = re.findall(r"^feature_infos=(.*)", text, re.MULTILINE)[0].split()
    listed = "".join(re.findall(r"^\[categorical_feature: ([\d,]*)\]", text, re.MULTILINE))
    marked = [int(place) for place in listed.split(",") if place]

    def earliest(places: list[int], lists: list[list[Any]]) -> Categories:
        found, left = {}, iter(places)
        for values in lists:
            if (place := next((at for at in left if _are_codes(ranges[at], len(values))), None)) is not None:
                found[place] = values
        return found

    # Ordered categories are not marked: they are trained on as numbers.
    for places in (sorted(marked), list(range(len(ranges)))):
        if len(found := earliest(places, lists)) == len(lists):
            return found if found == earliest(places[::-1], lists[::-1]) else None
    return None


def _are_codes(seen: str, count: int) -> bool:
    """`seen` is `[least:most]` for numbers, the codes for categories, or `none` for an unused column."""
    numbers = [] if seen == "none" else map(float, seen.strip("[]").split(":"))
    return all(each.is_integer() and -1 <= each < count for each in numbers)
