import pytest

from mimeserve import RequestError, decode


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("1 0:1.5 2:-2e1\n-1 1:3", [[1.5, 0, -20], [0, 3, 0]]),
        ("2:1 1:2\r\n\r\n", [[0, 2, 1]]),
        ("# made by a tool\n+1,2 qid:4\t1:.5 # note\nqid:4 0:1\n0\n", [[0, 0.5], [1, 0], [0, 0]]),
    ],
)
def test_rows(body, rows):
    assert decode(body, "text/libsvm").toarray().tolist() == rows


def test_wide_rows_stay_sparse_and_keep_their_zeros():
    matrix = decode("1:0 2000000000:1", "text/x-libsvm; first_index=1")
    assert (matrix.shape, matrix.indices.tolist()) == ((1, 2_000_000_000), [0, 1_999_999_999])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        *(
            (line, "syntax")
            for line in ("", "1 2", "1,2,a", "1 a:1", "1 -1:1", "1 1:", "1 1:1_0", "1 1:1e999")
        ),
        *((line, "bad_index") for line in ("1 1:1 1:2", "1 0:1", "1 9999999999:1")),
    ],
)
def test_errors_name_the_line(line, code):
    with pytest.raises(RequestError, match="line 2: ") as caught:
        decode(f"1 1:1\n{line}\n1 1:1", "text/libsvm; first_index=1")
    assert (caught.value.status, caught.value.type) == (400, f"libsvm.{code}")
