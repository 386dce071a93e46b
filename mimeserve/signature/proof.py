"""Sending the file's rows through the pipeline in each format, and comparing with the model's own answers."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from ..batch.scorer import OFFLINE
from ..handler.hosts.local import LocalModel
from ..handler.models.base import Input
from ..handler.service import Overrides
from ..serializers.base import is_installed
from ..serializers.values import Table, Value

_ALONE = 40
_AS_PANDAS = "header=present; header_rows=1; empty_rows=keep; totals=keep"
# float32 sums come out differently for one row and for many.
_TOLERANCE, _FLOAT32_TOLERANCE = 1e-9, 1e-5
_ACCEPT = "application/json; nonfinite=literal; keep=; top_k=; output="


class DifferenceError(Exception):
    """A row has got another answer than the model's own."""


class Proof:
    def __init__(self, folder: Path, decimal: str) -> None:
        self._given: Value | None = None
        self.model = LocalModel(folder, Overrides(variables=OFFLINE, stages={"conform": self._watch}))
        mark = "comma" if decimal == "," else "point"
        self._csv = f"text/csv; delimiter=comma; decimal={mark}; {_AS_PANDAS}"
        self.formats: set[str] = set()
        self.rows = self.rows_alone = 0

    def _watch(self, given: Input, call: object) -> Input:
        self._given = given.value
        return given

    def check(self, frame: Any, cells: Any, expected: Mapping[str, Any]) -> None:
        """One part of the file: as it was in training, as CSV spells it, and the model's answers."""
        self._compare(frame, cells, expected, range(len(frame)))
        for row in _sample(frame, _ALONE if self.rows == 0 else 2):
            self._compare(frame, cells, expected, range(row, row + 1))
            self.rows_alone += 1
        self.rows += len(frame)

    def _compare(self, frame: Any, cells: Any, expected: Mapping[str, Any], rows: range) -> None:
        for name, content_type, body in self._bodies(frame.iloc[rows], cells.iloc[rows]):
            self.formats.add(name)
            way = f"sent alone as {name}" if len(rows) < len(frame) else f"sent as {name}"
            for result, own in expected.items():
                accept = _ACCEPT + ("" if result == "prediction" else result)
                (response,) = self.model(
                    [self.model.request(body, {"Content-Type": content_type, "Accept": accept})]
                )
                found = json.loads(response.whole())
                first = self.rows + rows.start + 1
                if response.error or len(found) != len(rows):
                    problem = found["message"] if response.error else f"there are {len(found)} answers"
                    place = f"row {first}" if len(rows) == 1 else f"rows {first} to {first + len(rows) - 1}"
                    raise DifferenceError(f"{place}, {way}: {problem}")
                for place_in_request, (row, ours) in enumerate(zip(rows, found, strict=True)):
                    if problem := _difference(result, ours, own[row]):
                        cause = self._input_difference(frame.iloc[[row]], place_in_request)
                        raise DifferenceError(f"row {self.rows + row + 1}, {way}: {problem}{cause}")

    def _bodies(self, frame: Any, cells: Any) -> Iterator[tuple[str, str, bytes]]:
        yield "CSV", self._csv, cells.to_csv(index=False).encode()
        records = frame.astype(object).where(frame.notna(), None).to_dict("records")
        dump = partial(json.dumps, default=_as_text)
        yield "JSON", "application/json", dump(records).encode()
        yield "JSON Lines", "application/jsonlines", "\n".join(map(dump, records)).encode()
        if is_installed("pyarrow"):
            yield "Parquet", "application/vnd.apache.parquet", frame.to_parquet(index=False)
            frame.reset_index(drop=True).to_feather(file := io.BytesIO())
            yield "Arrow", "application/vnd.apache.arrow.file", file.getvalue()

    def _input_difference(self, row: Any, place: int) -> str:
        """The first column in which the model has got another value than in training."""
        estimator, table = self.model.info.estimator, self._given
        if not isinstance(table, Table):
            return ""
        served = estimator.to_frame(estimator.with_trained_values(table)) if estimator else table.to_pandas()
        for name in row.columns.intersection(served.columns):
            (own,), (ours,) = row[name].tolist(), served[name].iloc[[place]].tolist()
            if repr(own) != repr(ours) and not (_is_gap(own) and _is_gap(ours)):
                return (
                    f". In the column {name!r}, pandas reads {own!r}, and mimeserve gives the model {ours!r}"
                )
        return ""


def _sample(frame: Any, count: int) -> list[int]:
    """The rows in which a column first has a gap, and others at even steps."""
    gaps = frame.isna()
    rows = gaps.loc[:, gaps.any()].idxmax().tolist()[: count // 2] if gaps.to_numpy().any() else []
    return sorted({*rows, *np.linspace(0, len(frame) - 1, count - len(rows)).astype(int).tolist()})


def _difference(result: str, ours: object, own: object) -> str:
    found, expected = dict(_cells(ours, result)), [cell for _, cell in _cells(own, result)]
    if len(found) != len(expected):
        return f"the {result} is {ours!r}, and the model's own is {own!r}"
    for (name, value), wanted in zip(found.items(), expected, strict=True):
        if not _agree(value, wanted):
            return f"{name} is {value!r}, and the model's own is {wanted!r}"
    return ""


def _cells(row: object, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(row, dict):
        for key, cell in row.items():
            yield from _cells(cell, str(key))
    elif isinstance(row, (list, tuple)):
        for place, cell in enumerate(row):
            yield from _cells(cell, f"{name}_{place}")
    else:
        yield name, row


def _agree(found: object, expected: object) -> bool:
    if _is_gap(found) or _is_gap(expected):
        return _is_gap(found) and _is_gap(expected)
    if not (isinstance(found, float) and isinstance(expected, float)):
        return found == expected
    is_float32 = (
        abs(expected) < 1e38 and float(np.float32(expected)) == expected and not expected.is_integer()
    )
    tolerance = _FLOAT32_TOLERANCE if is_float32 else _TOLERANCE
    return math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance / 100)


def _is_gap(value: object) -> bool:
    return pandas.isna(value) is True


def _as_text(value: Any) -> object:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)
