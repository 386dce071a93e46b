import gzip

import pytest
import torch

from tests.support.cases import BODY, form
from tests.support.models import CSV, JSON, NPY, check_error, linear, npy

LINES = "application/jsonlines"


class Scaled(torch.nn.Module):
    def forward(self, x, scale):
        return x * scale


@pytest.mark.parametrize("signature", [None, {"tensors": {"x": "float32", "scale": "float32"}}])
def test_several_parts_are_named_inputs(serve, signature):
    client = serve(Scaled(), config={"handler": {"input": signature}} if signature else None)
    for part in [("x", NPY, npy([[1, 2]], "f4")), ("x", CSV, b"a,b\n1,2"), ("x", None, b"[[1,2]]")]:
        assert client.post(*form(("scale", None, b"2.5"), part)).json() == [[2.5, 5]]
    reply = client.post(*form(("scale", None, b"2"), ("x", JSON, b"[1,")))
    check_error(reply, 400, "json.syntax", "form field 'x'")


@pytest.mark.parametrize(
    "body",
    [form(("a", JSON, BODY))[0][:-8], form(("a", JSON, BODY), ("a", JSON, BODY))[0], b"--B\r\n1\r\n--B--"],
)
def test_a_malformed_form(serve, body):
    check_error(serve(linear()).post(body, form()[1]), 400, "form.malformed")


def test_input_fn_gets_gzipped_text_unpacked(serve):
    client = serve(
        inference="def model_fn(_): return len\ndef input_fn(body, content_type): return body.split()"
    )
    assert client.post(gzip.compress(b"a b c"), CSV, headers={"Content-Encoding": "gzip"}).json() == 3


def test_batch_transform_gets_one_line_for_each_record(serve, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BATCH", "true")
    client = serve(linear())
    assert client.post("1,2,3\n4,5,6", CSV, "text/csv; header=present").body == b"321.0,6.0\n654.0,15.0\n"
    assert client.post("[1,2,3]", LINES, LINES).body == b"[321.0,6.0]\n"
    for result, accepts in [("data.sum()", (CSV, LINES)), ("['a\\nb', 'c']", (CSV,))]:
        client = serve(inference=f"def model_fn(_): return lambda data: {result}")
        for accept in accepts:
            check_error(client.post("1,2\n3,4", CSV, accept), 406, "media.cannot_hold", "one line for each")


def test_a_signature_overrules_raw_bytes(serve):
    handler = {"raw_bytes": True, "input": {"tensor": {"shape": [-1, 2], "dtype": "float32"}}}
    client = serve(inference="def model_fn(_): return lambda data: data * 2", config={"handler": handler})
    assert client.post("1,2\n3,4", CSV, "application/json").json() == [[2, 4], [6, 8]]


def test_text_and_bytes(serve):
    code = "def model_fn(_): return lambda data: data.upper()"
    reply = serve(inference=code).post("é".encode("latin-1"), "text/plain; charset=latin-1", "text/plain")
    assert (reply.content_type, reply.body) == ("text/plain", "É".encode())
    reply = serve(inference=code, config={"handler": {"raw_bytes": True}}).post(
        b"[a\xff", "application/octet-stream"
    )
    assert (reply.content_type, reply.body) == ("application/octet-stream", b"[A\xff")
