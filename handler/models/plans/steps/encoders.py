"""`OneHotEncoder` and `OrdinalEncoder`."""

import re
from collections.abc import Sequence
from math import inf
from typing import Any, Literal

import numpy as np

from .....serializers.values.arrays import EXACT_INTEGERS, Array
from .blocks import Block, Declined, SparseRows, columns_of


class Lookup(dict[object, float]):
    """One column's code for each category, and for any other value unless `unknown` is None."""

    def __init__(self, categories: Array, codes: Sequence[float], unknown: float | None) -> None:
        pairs = list(zip(categories.tolist(), codes, strict=True))
        super().__init__((each, code) for each, code in pairs if each == each)
        self._unknown, self._of_nan = unknown, next((code for each, code in pairs if each != each), unknown)
        # The dtypes whose values NumPy compares with the categories just as a dict does.
        self._dtypes = {np.dtype(object), categories.dtype}
        if categories.dtype.kind in "biuf" and all(
            abs(each) < EXACT_INTEGERS for each, _ in pairs if each == each
        ):
            self._dtypes |= set(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1")))

    def encode(self, column: Array, dtype: Any) -> Array:
        if column.dtype not in self._dtypes:
            raise Declined
        return np.fromiter(map(self.__getitem__, column.tolist()), dtype, len(column))

    def __missing__(self, cell: object) -> float:
        code = self._unknown if cell == cell else self._of_nan
        if code is None or cell in (inf, -inf):
            raise Declined
        return code


class OneHotEncoder:
    def __init__(self, fitted: Any) -> None:
        self._dtype, self._is_sparse = fitted.dtype, fitted.sparse_output
        self._lookups, self._width = [], 0
        for place, categories in enumerate(fitted.categories_):
            groups, infrequent = _groups(fitted, place)
            outputs = list(range(groups.max() + 1))
            if fitted.drop_idx_ is not None and fitted.drop_idx_[place] is not None:
                del outputs[groups[fitted.drop_idx_[place]]]
            columns = {group: self._width + offset for offset, group in enumerate(outputs)}
            # With `warn`, the pipeline itself is left to give its warning.
            unknown = {"ignore": -1, "infrequent_if_exist": columns.get(infrequent, -1)}
            codes = [columns.get(group, -1) for group in groups.tolist()]
            self._lookups.append(Lookup(categories, codes, unknown.get(fitted.handle_unknown)))
            self._width += len(outputs)

    def __call__(self, block: Block) -> Block:
        columns = _look_up(self._lookups, block, np.intp)
        rows = SparseRows(np.ones(columns.shape, self._dtype), columns, self._width)
        return rows if self._is_sparse else rows.to_dense()


class OrdinalEncoder:
    def __init__(self, fitted: Any) -> None:
        import sklearn

        self._dtype, self._lookups = fitted.dtype, []
        version = tuple(map(int, re.findall(r"\d+", sklearn.__version__)))
        self._order: Literal["C", "F"] = "F" if version >= (1, 10) else "C"
        unknown = fitted.unknown_value if fitted.handle_unknown == "use_encoded_value" else None
        for place, categories in enumerate(fitted.categories_):
            has_nan = categories[-1] != categories[-1]  # it comes last, and belongs to no group
            groups, _ = _groups(fitted, place, len(categories) - has_nan)
            codes = groups.tolist() + [fitted.encoded_missing_value] * int(has_nan)
            self._lookups.append(Lookup(categories, codes, unknown))

    def __call__(self, block: Block) -> Block:
        return np.asarray(_look_up(self._lookups, block, self._dtype), order=self._order)


def _groups(fitted: Any, place: int, count: int | None = None) -> tuple[Array, int]:
    """The number of each category's group, and of the last group, which the infrequent ones share."""
    categories = fitted.categories_[place][:count].tolist()
    found = fitted.infrequent_categories_[place] if hasattr(fitted, "infrequent_categories_") else None
    rare = set() if found is None else {_key(each) for each in found.tolist()}
    is_frequent = np.array([_key(each) not in rare for each in categories], bool)
    last = int(is_frequent.sum())
    return np.where(is_frequent, is_frequent.cumsum() - 1, last), last


def _key(category: object) -> object:
    return category if category == category else ...


def _look_up(lookups: Sequence[Lookup], block: Block, dtype: Any) -> Array:
    pairs = zip(lookups, columns_of(block), strict=True)
    return np.array([lookup.encode(column, dtype) for lookup, column in pairs]).T
