"""What one column is, from all the parts of the file."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas
from pandas.api.types import infer_dtype
from pandas.tseries.api import guess_datetime_format

from ..handler.common.errors import LoadError
from ..serializers.formats.csv.cells import PANDAS_MISSING
from ..serializers.values.dates import COUNTS

_EPOCH_MS = re.compile(r"\d{13}(\.0)?")


@dataclass
class Column:
    markers: list[str]
    """The CSV cells that are missing values."""
    dtype: str | None = None
    """As the settings spell it. If nothing has fixed it before the file is read, `settle` does."""
    format: str | None = None
    zone: str | None = None
    strips: bool = False
    _categories: dict[Any, None] = field(default_factory=dict)
    _kinds: set[str] = field(default_factory=set)
    _has_gaps: bool = False

    @property
    def is_time(self) -> bool:
        return str(self.dtype).startswith("datetime")

    @property
    def read_as(self) -> str | None:
        """The dtype to tell the reader. Times are parsed afterwards, and categories keep their own type."""
        return None if self.dtype == "category" else "str" if self.is_time else self.dtype

    def observe(self, cells: Any) -> None:
        """Take in one part of the file."""
        filled = cells.dropna()
        self._has_gaps |= len(filled) < len(cells)
        if cells.dtype == "category" and self.dtype in (None, "category"):
            self.dtype = "category"
            self._categories |= dict.fromkeys(cells.cat.categories.tolist())
        elif self.dtype == "category":
            self._categories = dict.fromkeys(sorted({*self._categories, *filled.tolist()}))
        elif len(filled):
            self._kinds.add(_kind_of(filled))
            if self.is_time or cells.dtype.kind == "M":
                self._observe_times(filled)

    def _observe_times(self, filled: Any) -> None:
        if self.format is None and isinstance(first := filled.iloc[0], str):
            is_epoch = _EPOCH_MS.fullmatch(first)
            self.format = "epoch_ms" if is_epoch else guess_datetime_format(first.strip()) or ""
        if self.zone is None and "%z" in (self.format or "") and not filled.str.endswith("Z").all():
            raise LoadError(
                f"the times in {filled.name!r} have an offset, which does not tell their zone: "
                "add --zone, with a name such as America/New_York or a fixed offset"
            )
        if self.zone is None and (zone := self._parsed(filled).dt.tz) is not None:
            self.zone = str(zone).removeprefix("UTC") or "UTC"

    def settle(self) -> None:
        """Choose the dtype that pandas would have, had it read the whole file at once."""
        kinds = self._kinds
        if self.dtype is not None or "other" in kinds:
            return
        if all(kind.startswith(("int", "uint", "float")) for kind in kinds):
            is_one = len(kinds) == 1 and (not self._has_gaps or min(kinds).startswith("float"))
            self.dtype = min(kinds) if is_one else "float64"
        elif kinds == {"bool"}:
            self.dtype = None if self._has_gaps else "bool"
        else:
            self.dtype = min(kinds) if len(kinds) == 1 else "str"

    def as_trained(self, cells: Any) -> Any:
        if self.is_time:
            return self._parsed(cells)
        if self.dtype == "category":
            return cells.astype(pandas.CategoricalDtype(list(self._categories)))
        return cells if self.dtype in (None, "str") else cells.astype(self.dtype)

    def _parsed(self, cells: Any) -> Any:
        has_offsets = "%z" in (self.format or "")
        if self.format in COUNTS:
            origin = "1899-12-30" if self.format == "excel" else "unix"
            unit = self.format.removeprefix("epoch_").replace("excel", "D")
            times = pandas.to_datetime(
                pandas.to_numeric(cells), unit=unit, origin=origin, utc=bool(self.zone) and unit != "D"
            )
        else:
            times = pandas.to_datetime(cells, format=self.format or None, utc=has_offsets and bool(self.zone))
        if not self.zone:
            return times
        return times.dt.tz_localize(self.zone) if times.dt.tz is None else times.dt.tz_convert(self.zone)

    def declaration(self) -> object:
        """Its entry under `handler.input.columns`."""
        keys: dict[str, object] = {"dtype": self.dtype}
        holds_text = self.dtype == "str" or any(isinstance(each, str) for each in self._categories)
        if set(self.markers) != PANDAS_MISSING:
            keys["missing"] = self.markers
        elif holds_text:
            keys["missing"] = "pandas"
        others = {
            "skipinitialspace": self.strips and holds_text,
            "categories": list(self._categories),
            "format": self.format,
            "zone": self.zone,
        }
        keys |= {key: value for key, value in others.items() if value}
        return keys if len(keys) > 1 else self.dtype


def _kind_of(filled: Any) -> str:
    if filled.dtype.kind in "iuf":
        return str(filled.dtype).lower()
    if filled.dtype.kind == "M":
        return f"datetime64[{filled.dt.unit}]"
    return {"string": "str", "boolean": "bool"}.get(infer_dtype(filled), "other")
