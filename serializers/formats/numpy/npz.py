"""Zip archives of NPY files: one array, named arrays, or a scipy sparse matrix."""

import io
import zipfile

from ...base import Options, Serializer
from ...budget import Budget, extent, failing_as
from ...errors import CannotHold, RequestError, quote, quote_all, unreadable
from ...limits import MAX_ARRAYS, check_count
from ...room import require_room
from ...values import Table, value_of
from ...values.arrays import Array
from ...values.sparse import SparseValue
from .npy import data_size, fixed_width, read_array, write_array
from .sparse import from_sparse, is_sparse, to_sparse

_MEMBER, _ENTRY, _END, _ZIP64_END = b"PK\3\4", b"PK\1\2", b"PK\5\6", b"PK\6\7"


class Npz(Serializer):
    media_type = "application/x-npz"
    aliases = ("application/npz",)
    takes_values = True
    keeps_rows = False

    def recognises(self, body: bytes) -> bool:
        name_end = 30 + int.from_bytes(body[26:28], "little")
        return body.startswith(_MEMBER) and body.endswith(b".npy", 30, name_end)

    def decode(self, body: bytes, options: Options) -> Array | SparseValue | Table | dict[str, Array]:
        check_count(_count_members(body), MAX_ARRAYS, "arrays")
        with failing_as("npz.bad_archive", "a zip archive"), zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            _check_members(members, len(body))
            budget = Budget(options.limits)
            budget.spend(size=sum(member.file_size for member in members))
            arrays = {member.filename[:-4]: _read(archive, member, options) for member in members}
        if is_sparse(arrays):
            return from_sparse(arrays, options.limits, self.keeps_rows)
        budget.spend(elements=sum(extent(array.shape) for array in arrays.values()))
        for array in arrays.values():
            if names := array.dtype.names:
                if len(arrays) > 1 or array.ndim != 1 or any(array.dtype[name].kind == "V" for name in names):
                    message = "expected a structured array to be alone, and flat rows of plain fields"
                    raise unreadable("npz.bad_member", message)
                return Table([array[name] for name in names], list(names))
        return arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays

    def encode(self, value: object, options: Options) -> bytes:
        if layout := options.choice("sparse", "csr", "csc", "coo"):
            return to_sparse(value_of(value).as_array(), layout)
        arrays = {name: part.as_array() for name, part in value_of(value).as_named("arr_").items()}
        for name in arrays:
            if "\0" in name:
                raise CannotHold(f"a member cannot be named {quote(name)}")
        require_room(sum(data_size(array, options) for array in arrays.values()), options.room)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in arrays.items():
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), write_array(fixed_width(array)))
        return buffer.getvalue()


class SparseNpz(Npz):
    """For a model to which an absent entry is not 0: a sparse matrix stays sparse."""

    keeps_rows = True


def _count_members(body: bytes) -> int:
    """An upper bound on the members, found before zipfile lists them all. The stated count may be false."""
    end = body.rfind(_END)
    if end < 20 or end + 22 > len(body) or body.startswith(_ZIP64_END, end - 20):
        return body.count(_ENTRY)
    directory_size = int.from_bytes(body[end + 12 : end + 16], "little")
    return body.count(_ENTRY, max(end - directory_size, 0))


def _check_members(members: list[zipfile.ZipInfo], body_size: int) -> None:
    names = [member.filename for member in members]
    if any(name.endswith("/data.pkl") for name in names):
        message = "expected NPY files, found the output of torch.save, which is pickled and never loaded"
        raise unreadable("npz.pickled", f"{message}. Send numpy.savez of the tensors")
    if not names or len(set(names)) < len(names) or not all(name.endswith(".npy") for name in names):
        raise unreadable("npz.bad_member", f"expected .npy files of distinct names, found {quote_all(names)}")
    # zipfile cannot bound what the other methods unpack to.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise unreadable("npz.bad_member", "expected stored or deflated members, found another compression")
    if sum(member.compress_size for member in members) > body_size:
        raise unreadable("npz.bad_archive", "expected members that fit in the body, found larger ones")


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, options: Options) -> Array:
    with archive.open(member) as file:
        content = file.read(member.file_size)  # with no size, it would inflate all that is there
    try:
        return read_array(content, options)
    except RequestError as error:
        error.message = f"member {quote(member.filename)}: {error.message}"
        error.location = {"member": member.filename, **(error.location or {})}
        raise
