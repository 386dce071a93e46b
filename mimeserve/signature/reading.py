"""Reading a training file as pandas does, a part at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas

from ..batch.files import LINES, PARQUET, TSV, format_of
from .columns import Column

_ROWS = 10_000


@dataclass(frozen=True)
class ReadOptions:
    """Those that `read_csv` and `to_datetime` had in training."""

    sep: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    names: tuple[str, ...] = ()
    na_values: tuple[str, ...] = ()
    keep_default_na: bool = True
    skipinitialspace: bool = False
    dtypes: Mapping[str, str] = field(default_factory=dict)
    dates: tuple[str, ...] = ()
    date_format: str | None = None
    zone: str | None = None


class TrainingFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options, self._type = path, options, format_of(path.name, None).name
        self.is_csv = self._type not in (LINES, PARQUET)

    def parts(self, columns: Mapping[str, Column]) -> Iterator[Any]:
        """DataFrames, each indexed from 0. pandas infers the type of any column that has none."""
        dtypes = {name: each.read_as for name, each in columns.items() if each.read_as}
        if self._type == PARQUET:
            from pyarrow.parquet import ParquetFile

            parts = (batch.to_pandas() for batch in ParquetFile(self.path).iter_batches(_ROWS))
        elif self._type == LINES:
            parts = pandas.read_json(
                self.path,
                lines=True,
                chunksize=_ROWS,
                dtype=dtypes or True,
                precise_float=True,
                convert_dates=not self.options.dates,
            )
        else:
            missing = {name: each.markers for name, each in columns.items()}
            parts = self._csv(dtype=dtypes, na_values=missing, keep_default_na=False)
        return (part.reset_index(drop=True) for part in parts)

    def cells(self) -> Iterator[Any]:
        """The parts of a CSV file as the text that it holds."""
        names = self.names()
        parts = self._csv(dtype=str, na_filter=False, skipinitialspace=False)
        return (part.set_axis(names, axis=1) for part in parts)

    def names(self) -> list[str]:
        return list(map(str, next(self._csv(dtype=str) if self.is_csv else self.parts({})).columns))

    def _csv(self, **chosen: object) -> Any:
        options = self.options
        usual = {
            "sep": options.sep or ("\t" if self._type == TSV else ","),
            "decimal": options.decimal,
            "thousands": options.thousands,
            "encoding": options.encoding,
            "names": list(options.names) or None,
            "skipinitialspace": options.skipinitialspace,
        }
        return pandas.read_csv(self.path, chunksize=_ROWS, low_memory=False, **(usual | chosen))
