"""A reply as plain lists, dicts and scalars, with nothing lost that a client could see."""

import csv
import io
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from ..serializers.base import Options, Serializer
from ..serializers.charsets import to_text
from ..serializers.errors import RequestError
from ..serializers.formats.arrow.ipc import ArrowFile, ArrowStream
from ..serializers.formats.arrow.parquet import Parquet
from ..serializers.formats.catalog import active
from ..serializers.formats.csv.layout import delimiter_param
from ..serializers.formats.csv.serializer import Csv, Tsv
from ..serializers.formats.image import Image
from ..serializers.formats.sound import Sound
from ..serializers.media import parse_media_type
from ..serializers.registries import UNTYPED
from ..serializers.values import Table, Value, value_of
from ..serializers.values.arrays import Array

_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,400})", re.ASCII)
_FLOAT = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+(?:[eE][+-]?\d+)?|[eE][+-]\d+)", re.ASCII)
_ZERO = re.compile(r"-?0(?:\.0+)?(?:[eE][+-]0+)?")
_NOT_FINITE = ("nan", "NaN", "inf", "-inf", "Infinity", "-Infinity")


class Numeral(int):
    """A CSV cell such as `1`, which is also how some programs write the float 1.0."""


class DecimalCell(float):
    """A CSV cell such as `1.10`. It keeps its text, since it may be a label."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class Float64(float):
    """A number whose dtype in the reply is float64."""


def read_reply(body: bytes, content_type: str, dtypes: list[str], delimiter: str) -> object:
    """The body itself if no decoder reads it exactly. The dtypes of its arrays are added to `dtypes`."""
    name, params = parse_media_type(content_type)
    formats = active.get()
    with suppress(RequestError, ValueError, csv.Error):
        decoder = formats.decoder(name, body)
        if isinstance(decoder, Csv):
            return _rows(body, Options(params), "\t" if isinstance(decoder, Tsv) else delimiter)
        if isinstance(decoder, (Parquet, ArrowFile, ArrowStream)):
            return _arrow_rows(body, decoder, dtypes)
        # Pictures and sounds are converted as they are read, which could hide a change.
        if decoder.writes and name not in UNTYPED and not isinstance(decoder, (Image, Sound)):
            options = Options(params, "json" if decoder.is_text else "any")
            value = value_of(formats.read(decoder, body, options))
            return _with_v2_types(value.json()) if decoder.is_text else _plain(value, dtypes)
    return body


def _rows(body: bytes, options: Options, delimiter: str) -> list[list[object]]:
    """Every cell as written. The request decoder would drop titles and index columns, and read 007 as 7."""
    lines = io.StringIO(to_text(body, options), newline="")
    rows = csv.reader(lines, delimiter=delimiter_param(options) or delimiter, strict=True)
    table = [list(map(_cell, row)) for row in rows]
    while table and not table[-1] and len(table[0]) > 1:  # in one column, a blank line may be a null
        table.pop()
    return table


def _cell(text: str) -> object:
    bare = text.strip(" ")
    if _INTEGER.fullmatch(bare):
        return Numeral(bare)
    # A code such as 12E-345 would read as zero, and 12E+345 as infinity.
    if (
        bare in _NOT_FINITE
        or _ZERO.fullmatch(bare)
        or (_FLOAT.fullmatch(bare) and 0 < abs(float(bare)) < math.inf)
    ):
        return DecimalCell(bare)
    return text or None


def _arrow_rows(body: bytes, decoder: Serializer, dtypes: list[str]) -> list[list[object]]:
    """Every cell as stored. The request decoder drops pandas' index and turns nullable ints to floats."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if isinstance(decoder, Parquet):
            table = pq.ParquetFile(pa.BufferReader(body)).read()
        else:
            table = (pa.ipc.open_file if body.startswith(b"ARROW1") else pa.ipc.open_stream)(body).read_all()
        table.validate(full=True)
        columns = [_mark_float64(column.to_pylist(), column.type) for column in table.columns]
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise ValueError(error) from error
    dtypes += map(str, table.schema.types)
    return [table.column_names, *map(list, zip(*columns, strict=True))]


def _plain(value: Value, dtypes: list[str]) -> object:
    if isinstance(value, Table):
        columns = [_cells(column, dtypes) for column in value.columns]
        return [value.labels, *map(list, zip(*columns, strict=True))]
    if (members := value.members()) is not None:
        return {name: _plain(member, dtypes) for name, member in members.items()}
    if isinstance(array := value.data, np.ndarray):
        cells = _cells(array, dtypes)
        return cells if array.size else f"no elements, in the shape {list(array.shape)}"
    return value.json()


def _cells(array: Array, dtypes: list[str]) -> Any:
    dtypes.append(array.dtype.name)
    # `tolist` would turn some times into bare integers.
    return _mark_float64(
        (array.astype(str) if array.dtype.kind in "mM" else array).tolist(), array.dtype.name
    )


def _with_v2_types(value: Any) -> object:
    with suppress(TypeError, LookupError):
        for output in value["outputs"]:
            output["data"] = _mark_float64(output["data"], output["datatype"])
    return value


def _mark_float64(cells: Any, dtype: object) -> Any:
    """Marks the floats of NumPy's, Arrow's or V2's float64, or of Arrow's lists of it."""

    def mark(cell: object) -> object:
        if isinstance(cell, list):
            return list(map(mark, cell))
        return Float64(cell) if isinstance(cell, float) else cell

    return mark(cells) if re.search("float64|double|FP64", str(dtype)) else cells
