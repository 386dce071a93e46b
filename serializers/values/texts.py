"""An input's column of text in Arrow's memory, which joins a DataFrame with no Python objects."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..base import is_installed
from ..errors import Misfit
from .arrays import Array, cast
from .dates import AS_SENT
from .single import ArrayValue

# For fewer, calling pyarrow takes longer than plain Python does.
LEAST_ROWS = 200
_ISO_LENGTHS = [0, 10, 19, 23, 26]  # missing, a day, and times to the second, milli- and microsecond
EARLIEST, LATEST = np.datetime64("1700"), np.datetime64("2250")  # which every unit can hold


class TextColumn(ArrayValue):
    def __init__(self, texts: Any, missing: object = None) -> None:
        self.texts = texts
        """pyarrow's array of large strings."""
        self._missing = missing

    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        head = self.texts[:100]
        if not self.texts.null_count and len(head.unique()) == len(head):  # all distinct, so nothing to share
            return np.asarray(self.texts.to_numpy(zero_copy_only=False, writable=True))
        return self.convert(lambda distinct: distinct)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.texts),)

    @property
    def has_text(self) -> bool:
        return bool(self.texts.null_count < len(self.texts))

    def map_cells(self, function: Callable[[Array], Array]) -> Array:
        with suppress(Misfit):  # its path counts distinct cells, so repeat on all to find the row
            return self.convert(function)
        return super().map_cells(function)

    def convert(self, function: Callable[[Array], Array]) -> Array:
        """Apply `function` to each distinct cell only once."""
        encoded = self.texts.dictionary_encode(null_encoding="encode")
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False, writable=True)
        if self.texts.null_count:
            distinct[np.asarray(encoded.dictionary.is_null())] = self._missing
        return np.asarray(function(distinct)[encoded.indices.to_numpy()])

    def with_missing_as(self, missing: object, blanks_too: bool) -> "TextColumn":
        import pyarrow.compute as pc

        texts = self.texts
        if blanks_too and (blanks := (offsets := offsets_of(texts))[1:] == offsets[:-1]).any():
            texts = pc.if_else(blanks, None, texts)
        return TextColumn(texts, missing)

    def read_iso_dates(self, dtype: str) -> Array | None:
        """None unless every text is of ISO 8601's plainest forms, which pyarrow reads as `to_dates` does."""
        import pyarrow as pa

        if "," in (dtype := dtype.replace(f", {AS_SENT}", "")):  # they are local to a zone
            return None
        texts = self.with_missing_as(None, blanks_too=True).texts
        lengths = np.diff(offsets_of(texts))
        if (
            lengths.max() > _ISO_LENGTHS[-1]
            or np.delete(np.bincount(lengths, minlength=27), _ISO_LENGTHS).any()
        ):
            return None
        with suppress(pa.ArrowInvalid, Misfit):
            texts[:8].cast(pa.timestamp("us"))  # pyarrow would go on to refuse every cell, which is slow
            times = texts.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False, writable=True)
            if not ((times < EARLIEST) | (times > LATEST)).any():
                return cast(times, dtype)
        return None

    def for_pandas(self) -> object:
        dtype = _pandas_arrow_text()
        # pandas does not take a column for text if all of it is missing.
        return dtype.__from_arrow__(self.texts) if dtype is not None and self.has_text else self.data


def _pandas_arrow_text() -> Any:
    """pandas' dtype of text if that lies in Arrow's memory, as it does from version 3 on, or else None."""
    from pandas.api.types import pandas_dtype

    dtype = pandas_dtype(str)
    return dtype if hasattr(dtype, "__from_arrow__") and is_installed("pyarrow") else None


def offsets_of(texts: Any) -> Array:
    """Where each of pyarrow's large strings starts in their buffer, and where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
