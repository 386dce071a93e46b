"""The inputs that found faults, and the fuzz targets on their seeds. None of this needs atheris."""

import json

import pytest

from tests.fuzz.oracle import check_error, post
from tests.fuzz.seeds import SEEDS, lines, npy_input
from tests.fuzz.targets import TARGETS, media, npy


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    for seed in SEEDS[name]:
        TARGETS[name](seed)


@pytest.mark.parametrize("name", ["pictures", "sound"])
def test_the_seed_files_are_read(name):
    assert {reply.status for seed in SEEDS[name] for reply in TARGETS[name](seed)} == {200}


@pytest.mark.parametrize(
    ("descr", "shape", "content", "code"),
    [
        ("<M8[0s]", (1, 3), b"\1", "npy.bad_dtype"),  # NumPy divides by these zeros, which ends the process
        ("<M8[s/0]", (1,), b"\1", "npy.bad_dtype"),
        ([("a", "<m8[s/0]")], (1,), b"\1", "npy.bad_dtype"),
        ([("a", "<i8", "M8[s/0]")], (1,), b"\1", "npy.bad_dtype"),
        ("<M8", (), b"\1", "npy.bad_dtype"),
        ("<M8[as]", (), b"\1", "npy.bad_dtype"),
        ([("a", "<m8")], (2,), b"\1", "npy.bad_dtype"),
        ([("a", "<i8"), ("city", "<U2")], (2,), b"(0,)", "npy.bad_dtype"),
        (">U1", (2,), b"\0\0\xd8\0", "npy.bad_dtype"),
        ([("a", "|b1")], (2,), b"\2", "npy.bad_dtype"),
        ("|b1", (0, 2**62, 4), b"", "npy.bad_header"),
        ([("a", "<m8[W]")], (2,), b"\xff\x7f", "input.dtype"),
    ],
)
def test_npy(descr, shape, content, code):
    bare, *_ = npy(npy_input(descr, shape, content))
    assert bare.json()["type"] == code


def test_a_duration_in_months():
    bare, *_ = npy(npy_input("<m8[M]", (), b"\3" + bytes(7)))
    assert bare.json() == "P3M"


@pytest.mark.parametrize("accept", ["", "text/csv"])
@pytest.mark.parametrize("shape", [[], [1], [1, 1]])
@pytest.mark.parametrize("beside", [[], [{"name": "b", "datatype": "INT8", "shape": [1], "data": [1]}]])
def test_a_v2_output_of_bytes_that_are_not_text(accept, shape, beside):
    tensor = {"name": "a", "datatype": "BYTES", "shape": shape, "parameters": {"binary_data_size": 6}}
    head = json.dumps({"inputs": [tensor, *beside]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head)), "Accept": accept}
    error = post("bare", head + b"\2\0\0\0\x83\xa9", headers).json()
    assert (error["code"], error["type"]) == (406, "media.cannot_hold")
    assert "binary_data" in error["message"]


def test_a_field_name_in_pieces_that_do_not_add_up():
    body = "--x\r\nContent-Disposition: form-data; name*0=a; name*=b\r\n\r\n1\r\n--x--"
    bare, *_ = media(lines("multipart/form-data; boundary=x", "", "", body))
    # Newer Pythons make a name of it, and then the field is read.
    assert bare.status == 200 or bare.json()["type"] == "form.malformed"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (500, '{"code": 500, "type": "server.failed", "message": "x"}'),
        (400, '{"code": 400, "type": "body.unreadable", "message": "text/csv: index out of range"}'),
        (400, '{"code": 400, "message": "x"}'),
        (400, f'{{"code": 400, "type": "csv.syntax", "message": "{"x" * 2048}"}}'),
    ],
    ids=["ours", "unexplained", "shapeless", "long"],
)
def test_the_oracle_sees_faults(status, body):
    with pytest.raises(AssertionError):
        check_error(status, body)
