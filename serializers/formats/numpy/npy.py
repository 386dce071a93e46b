"""NumPy's own format. Nothing is ever unpickled."""

import ast
import io
import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from ...base import Options, Serializer
from ...errors import CannotHold, RequestError, quote, unreadable
from ...limits import check_empty_rows
from ...room import UNLIMITED, require_room
from ...values import Table, Value, value_of
from ...values.arrays import MAX_DIMENSIONS, Array
from ...values.base import one_array

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 10_000  # NumPy's own bound
_MOST_PADDING = 2**28
# A time has one plain unit. NumPy takes others, and then divides by zero, which ends the process.
_PLAIN_TYPE = re.compile(r"[<>|=]?(?:[Mm]8\[(?:[YMWDhms]|[mun]s)]|(?![Mm]|date|time)[A-Za-z?]+[0-9]*)")


class Npy(Serializer):
    media_type = "application/x-npy"
    aliases: tuple[str, ...] = ("application/npy", "application/x-numpy")
    takes_values = True
    has_fields = True
    """Its clients read a structured array."""

    def recognises(self, body: bytes) -> bool:
        return body.startswith(MAGIC)

    def decode(self, body: bytes, options: Options) -> Array | Table:
        array = read_array(body, options)
        if array.dtype.names is None:
            return array
        if array.ndim != 1 or any(array.dtype[name].kind == "V" for name in array.dtype.names):
            raise unreadable("npy.bad_dtype", "expected a structured array to be flat rows of plain fields")
        return Table([array[name] for name in array.dtype.names], list(array.dtype.names))

    def encode(self, value: object, options: Options) -> bytes:
        held = value_of(value)
        array = _of_table(held, options, self.has_fields) if options.as_records else held.as_array()
        if array.dtype.kind == "O" or array.nbytes > options.room:
            require_room(data_size(array, options), options.room)
            array = fixed_width(array)
        return write_array(array)


def _of_table(table: Value, options: Options, has_fields: bool) -> Array:
    """A matrix if one dtype will do, and otherwise a structured array."""
    columns = {name: np.atleast_1d(each.as_array()) for name, each in table.as_named("").items()}
    if not has_fields or len({each.dtype for each in columns.values()}) == 1:
        return one_array(map(value_of, columns.values()), axis=1)
    require_room(sum(data_size(each, options) for each in columns.values()), options.room)
    arrays = {name: fixed_width(each) for name, each in columns.items()}
    return np.rec.fromarrays([*arrays.values()], dtype=[(name, each.dtype) for name, each in arrays.items()])


def read_array(body: bytes, options: Options) -> Array:
    """A read-only view of `body`, unless its byte order is foreign."""
    if not body.startswith(MAGIC):
        raise unreadable("npy.bad_header", f"byte 0: expected {MAGIC!r}, found {quote(body[:6])}", byte=0)
    if len(body) > 6 and body[6] not in (1, 2, 3):
        raise unreadable("npy.bad_header", f"byte 6: expected version 1, 2 or 3, found {body[6]}", byte=6)
    header_start = 10 if body[6:7] == b"\1" else 12
    start = header_start + int.from_bytes(body[8:header_start], "little")
    if start > min(len(body), _MAX_HEADER):
        found = (
            f"found {len(body)}" if start > len(body) else f"past the most that NumPy reads, {_MAX_HEADER}"
        )
        raise unreadable("npy.bad_header", f"byte 8: the header promises {start} bytes, {found}", byte=8)
    dtype, shape, fortran_order = _read_header(body[header_start:start], body[6])
    count = math.prod(shape)
    if len(body) - start != count * dtype.itemsize:
        expected = f"expected {count * dtype.itemsize} bytes of data for {dtype.name} {list(shape)}"
        raise unreadable("npy.wrong_size", f"byte {start}: {expected}, found {len(body) - start}", byte=start)
    options.limits.check("elements", count)
    check_empty_rows(shape)
    array = np.frombuffer(body, dtype, count, start).reshape(shape, order="F" if fortran_order else "C")
    array = array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    _check_cells(array)
    return array


def _check_cells(array: Array) -> None:
    """NumPy takes any bytes for a boolean or a character, and fails only when they are used."""
    for name in array.dtype.names or ():
        _check_cells(array[name])
    if array.dtype.kind == "b" and array.size and array.view(np.uint8).max() > 1:
        raise unreadable("npy.bad_dtype", "expected booleans of 0 or 1, found another byte")
    if array.dtype.kind == "U" and array.size and array.itemsize:
        codes = array.ravel().view(np.uint32)
        if (wrong := codes[(codes > 0x10FFFF) | ((codes >= 0xD800) & (codes <= 0xDFFF))]).size:
            raise unreadable("npy.bad_dtype", f"expected Unicode text, found the code {int(wrong[0]):#x}")


@lru_cache(maxsize=64)
def _read_header(header: bytes, version: int) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    try:
        fields = ast.literal_eval(header.decode("utf-8" if version == 3 else "latin-1").strip())
        dtype = _read_dtype(fields["descr"])
        shape, fortran_order = fields["shape"], fields["fortran_order"]
        is_valid = (
            type(shape) is tuple
            and len(shape) <= MAX_DIMENSIONS
            and all(type(length) is int and 0 <= length < 2**63 for length in shape)
            and type(fortran_order) is bool
        )
    except RequestError:
        raise
    except Exception:  # the header is Python source, and fails in as many ways
        is_valid = False
    if not is_valid:
        expected = "expected a header with descr, fortran_order and shape"
        raise unreadable("npy.bad_header", f"byte 10: {expected}, found {quote(header.strip())}", byte=10)
    if dtype.hasobject:
        raise unreadable(
            "npy.pickled",
            "expected an array of numbers or text, found Python objects, which are pickled and never loaded. "
            "Send a dict or ragged lists as JSON (JSONSerializer in the SageMaker SDK)",
        )
    if dtype.itemsize == 0 or (dtype.kind == "V" and not dtype.names):
        raise unreadable("npy.bad_dtype", f"expected a dtype of numbers or text, found {quote(dtype.str)}")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:  # NumPy refuses even an empty one
        message = f"byte 10: expected a shape that an array can have, found {quote(shape)}"
        raise unreadable("npy.bad_header", message, byte=10)
    return dtype, shape, fortran_order


def _read_dtype(descr: Any) -> np.dtype[Any]:
    for _, *parts in descr if isinstance(descr, list) else [("", descr)]:
        if len(parts) != 1 or not isinstance(parts[0], str):
            raise unreadable("npy.bad_dtype", "expected a structured array to be flat rows of plain fields")
        if not _PLAIN_TYPE.fullmatch(parts[0]):
            expected = "expected a dtype of numbers, text, or times in one unit such as D, s or ns"
            raise unreadable("npy.bad_dtype", f"{expected}, found {quote(parts[0])}")
    dtype: np.dtype[Any] = npy_format.descr_to_dtype(descr)
    return dtype


def data_size(array: Array, options: Options) -> int:
    """The array's size in bytes as NPY, which pads every text to the longest and drops trailing zeros."""
    if array.dtype.kind != "O":
        return array.nbytes
    cells = array.ravel().tolist()
    size = 4 * max(map(len, cells), default=0) * len(cells)
    if options.room >= UNLIMITED and size - 4 * sum(map(len, cells)) > _MOST_PADDING:
        raise CannotHold("it pads every text to the longest, and the prediction's differ too much in length")
    if any(cell.endswith("\0") for cell in cells):
        raise CannotHold("it has no way to write a text that ends in a zero character")
    return size


def fixed_width(array: Array) -> Array:
    """NPY holds no objects, so text is padded."""
    return array.astype(str) if array.dtype.kind == "O" else array


def write_array(array: Array) -> bytes:
    if array.dtype.names and max(str(array.dtype.descr)) > "\xff":  # only version 3 goes beyond Latin-1
        npy_format.write_array(file := io.BytesIO(), array, version=(3, 0))
        return file.getvalue()
    header = _write_header(array.dtype, array.shape)
    try:
        return b"".join((header, array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # not contiguous, or dates, which have no buffer
        return header + array.tobytes()


@lru_cache(maxsize=64)
def _write_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()
