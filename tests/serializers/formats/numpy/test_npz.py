import io
import zipfile

import numpy as np
import pytest
import torch
from scipy import sparse

from mimeserve import encode
from tests.support.bodies import SMALL, assert_same, read, refusal
from tests.support.models import npy

NPZ = "application/x-npz"
MATRIX = np.array([[0, 1.5, 0], [2, 0, 3]], np.float32)


def saved(save, *arguments, **named):
    buffer = io.BytesIO()
    save(buffer, *arguments, **named)
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED, **lies):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        for field, value in lies.items():
            setattr(archive.filelist[0], field, value)
    return buffer.getvalue()


def csr(**changes):
    members = {"format": b"csr", "shape": [2, 3], "data": [1.0], "indices": [2], "indptr": [0, 1, 1]}
    return saved(np.savez, **members | changes)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_dense_and_named(save):
    assert_same(read(saved(save, MATRIX)), MATRIX)
    named = read(saved(save, b=MATRIX, a=[2**62 + 1]), NPZ)
    assert [(name, each.tolist()) for name, each in named.items()] == [
        ("b", MATRIX.tolist()),
        ("a", [2**62 + 1]),
    ]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("matrix", [MATRIX, MATRIX * 0])
def test_sparse_is_made_dense(layout, matrix):
    assert_same(read(saved(sparse.save_npz, sparse.coo_matrix(matrix).asformat(layout))), matrix)


ZEROS = {"a.npy": npy(np.zeros(2**18))}
REFUSALS = {
    "cut": (saved(np.savez, MATRIX)[:-30], 400, "npz.bad_archive"),
    "other files": (zipped({"a.txt": "x"}), 400, "npz.bad_member"),
    "bzip2": (zipped(ZEROS, zipfile.ZIP_BZIP2), 400, "npz.bad_member"),
    "bad member": (zipped({"a.npy": "x"}), 400, "npy.bad_header"),
    "objects": (saved(np.savez, np.array([{}])), 400, "npy.pickled"),
    "torch.save": (saved(lambda file: torch.save(torch.ones(1), file)), 400, "npz.pickled"),
    "index past the end": (csr(indices=[3]), 400, "npz.bad_sparse"),
    "negative index": (csr(indices=[-1]), 400, "npz.bad_sparse"),
    "index that wraps": (csr(indices=[2**32]), 400, "npz.bad_sparse"),
    "float index": (csr(indices=[1.5]), 400, "npz.bad_sparse"),
    "falling pointers": (csr(indptr=[0, 10**9, 0]), 400, "npz.bad_sparse"),
    "coo outside": (csr(format="coo", row=[2], col=[0]), 400, "npz.bad_sparse"),
    "huge when dense": (csr(shape=[2, 10**12]), 413, "limit.elements"),
    "huge and empty": (saved(np.savez, np.zeros((10**12, 0))), 413, "limit.parts"),
    "inflates": (zipped(ZEROS), 413, "limit.decompressed_bytes"),
    "inflates past its word": (zipped(ZEROS, file_size=200), 400, "npz.bad_archive"),
    "many members": (zipped({f"{n}.npy": "" for n in range(10_001)}, 0), 413, "limit.parts"),
}


@pytest.mark.parametrize(("body", "status", "code"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(body, status, code):
    assert refusal(read, body, NPZ, limits=SMALL) == (status, code)


@pytest.mark.parametrize(
    ("value", "names"),
    [(MATRIX, ["arr_0"]), ((MATRIX, MATRIX), ["arr_0", "arr_1"]), ({"file": MATRIX}, ["file"])],
)
def test_numpy_reads_the_reply(value, names):
    archive = np.load(io.BytesIO(encode(value, NPZ)[0]))
    assert archive.files == names
    assert_same(archive[names[-1]], MATRIX)


def test_scipy_reads_a_sparse_reply():
    assert_same(sparse.load_npz(io.BytesIO(encode(MATRIX, f"{NPZ}; sparse=csr")[0])).toarray(), MATRIX)
