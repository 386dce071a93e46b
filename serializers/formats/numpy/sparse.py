"""The members of `scipy.sparse.save_npz`, to a matrix and back."""

import io
from typing import Any

import numpy as np

from ...base import is_installed
from ...budget import extent, failing_as
from ...errors import CannotHold, RequestError, quote, quote_all
from ...limits import Limits
from ...values.arrays import Array
from ...values.sparse import SparseValue

_INDICES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "bsr": ("indices", "indptr"),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}
_NO_SCIPY = "for a sparse archive the server needs the package scipy: install mimeserve[scipy]"


def is_sparse(arrays: dict[str, Array]) -> bool:
    return arrays.keys() >= {"format", "shape", "data"} and arrays["format"].dtype.kind in "SU"


def from_sparse(arrays: dict[str, Array], limits: Limits, keeps_rows: bool) -> Array | SparseValue:
    if not is_installed("scipy"):
        raise RequestError(_NO_SCIPY, 415, type="media.missing_package")
    with failing_as("npz.bad_sparse", "a scipy sparse matrix"):
        layout = arrays["format"].astype(str).item()
        if layout not in _INDICES:
            raise ValueError(f"the format {quote(layout)} is not one of {quote_all(_INDICES)}")
        names = ("coords",) if layout == "coo" and "coords" in arrays else _INDICES[layout]
        for name in ("shape", *names):
            if name not in arrays or arrays[name].dtype.kind not in "iu":
                raise ValueError(f"there is no member {name!r} of integers")
        if arrays["shape"].shape not in [(rank,) for rank in range(1, 33)]:
            raise ValueError("the member 'shape' is not a short list")
        shape, data = tuple(arrays["shape"].tolist()), arrays["data"]
        keeps_rows = keeps_rows and len(shape) == 2 and data.dtype.kind in "biuf"
        limits.check_array(max(shape) if keeps_rows else extent(shape), data.itemsize)
        # On the way, scipy may index every row and every stored value.
        limits.check("decompressed_bytes", 8 * max(*shape, data.size))
        matrix = _matrix(layout, data, [arrays[name] for name in names], shape)
        if keeps_rows:
            return SparseValue(_as_rows(matrix), limits, knows_width=True)
        dense: Array = matrix.toarray(order="C")
        return dense


def _as_rows(matrix: Any) -> Any:
    """A CSR copy, which is writable and has 32-bit indices if they fit."""
    from scipy.sparse import csr_matrix

    rows = matrix.tocsr()
    return csr_matrix((rows.data, rows.indices, rows.indptr), shape=rows.shape, copy=True)


def _matrix(layout: str, data: Array, indices: list[Array], shape: tuple[int, ...]) -> Any:
    from scipy import sparse

    if layout == "coo":  # its constructor checks the indices
        return sparse.coo_array((data, tuple(indices if len(indices) > 1 else indices[0])), shape=shape)
    if layout == "dia":
        if indices[0].size and not -shape[0] <= int(indices[0].min()) <= int(indices[0].max()) <= shape[-1]:
            raise ValueError("an offset is outside the matrix")
        return sparse.dia_array((data, *indices), shape=shape)
    pointers = indices[1]
    # scipy's own check passes over these when the last pointer is 0, and then reads out of bounds.
    if (pointers[1:] < pointers[:-1]).any() or pointers[-1] != len(data):
        raise ValueError("indptr does not rise to the number of stored values")
    matrix = getattr(sparse, f"{layout}_array")((data, *indices), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def to_sparse(array: Array, layout: str) -> bytes:
    if not is_installed("scipy"):
        raise RequestError(_NO_SCIPY, 406, type="media.missing_package")
    if array.ndim != 2 or array.dtype.kind not in "biufc":
        raise CannotHold(f"it holds a matrix, and the prediction is {array.dtype} {list(array.shape)}")
    from scipy import sparse

    buffer = io.BytesIO()
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    sparse.save_npz(buffer, getattr(sparse, f"{layout}_matrix")(array))
    return buffer.getvalue()
