"""Requests to the bare linear model of models.py, each with its answer. Every host gets them all."""

import gzip
import io
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest

from tests.support.models import CSV, JSON, NPY, ROWS, SCORES, check_error, npy, read

BODY = b"[[1,2,3],[4,5,6]]"


@dataclass
class Case:
    body: bytes
    content_type: str | None = JSON
    accept: str | None = JSON
    headers: dict = field(default_factory=dict)
    reply_type: str = JSON
    value: Any = field(default_factory=lambda: SCORES)
    error: tuple | None = None

    def check(self, endpoint):
        reply = endpoint.post(self.body, self.content_type, self.accept, self.headers)
        if self.error:
            message = check_error(reply, *self.error)["message"]
            assert ("pickle" in message) == (self.error[1] == "npy.pickled")
        else:
            assert (reply.status, reply.content_type) == (200, self.reply_type), reply.body
            assert read(reply.body, self.reply_type) == self.value


def form(*parts):
    """A multipart body and its type, from (name, content type or None, content)."""
    body = b""
    for name, content_type, content in parts:
        body += f'--B\r\nContent-Disposition: form-data; name="{name}"'.encode()
        body += f'; filename="x"\r\nContent-Type: {content_type}'.encode() if content_type else b""
        body += b"\r\n\r\n" + content + b"\r\n"
    return body + b"--B--\r\n", "multipart/form-data; boundary=B"


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


JAVA_ACCEPT = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"
URLENCODED = "application/x-www-form-urlencoded"

CORE = {
    "JSON": Case(BODY),
    "CSV": Case(b"1,2,3\n4,5,6\n", CSV),
    "CSV of integers and floats": Case(b"1,2.0,3\n4,5.0,6\n", CSV),
    **{f"{dtype} NPY": Case(npy(ROWS, dtype), NPY) for dtype in ("f4", "f8", "f2", "i8", "u1", ">f4")},
    "Fortran NPY": Case(npy(np.asfortranarray(ROWS, "f4")), NPY),
    "flat row": Case(b"[1,2,3]", value=[321, 6]),
    "flat row to CSV": Case(b"[1,2,3]", accept=CSV, reply_type=CSV, value=[[321, 6]]),
    "one CSV row": Case(b"1,2,3", CSV, CSV, reply_type=CSV, value=[[321, 6]]),
    "charset": Case(BODY, "application/json; charset=utf-8"),
    "capitals": Case(BODY, "Application/JSON"),
    "a charset as Content-Encoding": Case(BODY, headers={"Content-Encoding": "UTF-8"}),
    "no type": Case(BODY, None),
    "NPY as octet-stream": Case(npy(ROWS, "f4"), "application/octet-stream"),
    "no Accept": Case(BODY, accept=None),
    "Accept anything": Case(BODY, accept="*/*"),
    "Java's Accept": Case(BODY, accept=JAVA_ACCEPT),
    "Accept list": Case(BODY, accept="application/xml, text/csv", reply_type=CSV),
    "Accept weights": Case(BODY, accept="application/json;q=0.1, text/csv", reply_type=CSV),
    "NPY out": Case(BODY, accept=NPY, reply_type=NPY),
    "NaN": Case(b"[[1,NaN,3]]", value=[[None, None]]),
    "null": Case(b"[[1,null,3]]", value=[[None, None]]),
    "empty cell": Case(b"4,,6", CSV, value=[[None, None]]),
    "form field": Case(*form(("data", None, BODY))),
    "urlencoded field": Case(b"data=%5B%5B1%2C2%2C3%5D%2C%5B4%2C5%2C6%5D%5D", URLENCODED),
    "unknown type": Case(b"<a/>", "application/xml", error=(415, "media.unsupported", "xml", CSV)),
    "untyped CSV": Case(b"1,2,3", None, error=(415, "media.unsupported", "Content-Type")),
    "unknown charset": Case(BODY, f"{JSON}; charset=x", error=(415, "media.unknown_charset", "'x'")),
    "unknown Accept": Case(BODY, accept="application/xml", error=(406, "media.not_acceptable", NPY)),
    "curl's default": Case(BODY, URLENCODED, error=(415, "media.unsupported", "Content-Type")),
    "empty": Case(b"", error=(400, "body.empty", "empty")),
    "cut JSON": Case(b"[[1,2,3],", error=(400, "json.syntax", JSON, "byte 9", "the end of the body")),
    "ragged JSON": Case(b"[[1,2,3],[4,5]]", error=(422, "input.ragged", "$[1]", "3 items", "found 2")),
    "ragged with a round total": Case(b"[[1,2,3],[4,5],[6,7,8,9]]", error=(422, "input.ragged", "$[1]")),
    "text in JSON": Case(b'[[1,"2x",3]]', error=(422, "input.not_a_number", "$[0][1]", "'2x'")),
    "JSON in a string": Case(b'"[[1,2,3]]"', error=(422, "input.not_a_number")),
    "word in a cell": Case(b"1,2,3\n4,x,6\n", CSV, error=(400, "csv.not_a_number", "row 2, column 2", "'x'")),
    "accent in a cell": Case("1,2,3\n4,é,6".encode(), CSV, error=(400, "csv.not_a_number", "'é'")),
    "ragged CSV": Case(b"1,2,3\n4,5\n", CSV, error=(400, "csv.ragged", "row 2")),
    "scalar": Case(b"3", error=(422, "model.refused", "shape []")),
    "wrong width": Case(b"[[1,2]]", error=(422, "model.refused", "[1, 2]", "cannot be multiplied")),
    "wrong width, float64": Case(npy([[1, 2]], "f8"), NPY, error=(422, "model.refused", "multiplied")),
    "overflow": Case(b"[[1e39,2,3]]", error=(422, "input.out_of_range", "$[0][0]", "float32")),
    "overflow in CSV": Case(b"1,2,3\n4,5,1e39", CSV, error=(422, "input.out_of_range", "row 2, column 3")),
    "overflow in NPY": Case(npy([[1, 1e39, 3]]), NPY, error=(422, "input.out_of_range", "float32")),
    "overflow of float64": Case(b"[[1e999,2,3]]", error=(400, "json.out_of_range", "1e999")),
    "cut NPY": Case(npy(ROWS, "f4")[:-5], NPY, error=(400, "npy.wrong_size", "24 bytes", "found 19")),
    "object NPY": Case(npy(ROWS, object), NPY, error=(400, "npy.pickled", "JSONSerializer")),
    "JSON labelled NPY": Case(BODY, NPY, error=(400, "npy.bad_header", "looks like application/json")),
    "invalid UTF-8": Case(b"[[1,2,\xff]]", error=(400, "text.bad_encoding", "utf-8", "byte 6")),
}

GZIP = {"Content-Encoding": "gzip"}
LINES = "application/jsonlines"

FORMATS = {
    "CSV header": Case(b"a,b,c\n1,2,3\n4,5,6\n", CSV),
    "byte order mark and CRLF": Case(b"\xef\xbb\xbf1,2,3\r\n4,5,6\r\n", CSV),
    "decimal commas": Case(b"1,0;2,0;3,0\n4,0;5,0;6,0\n", CSV),
    "title": Case(b"Scores\n\na,b,c\n1,2,3\n4,5,6\n", CSV),
    "Latin-1": Case(b"\xe9,b,c\n1,2,3\n4,5,6\n", "text/csv; charset=iso-8859-1"),
    "UTF-16 JSON": Case(BODY.decode().encode("utf-16"), "application/vnd.rows+json"),
    "JSON Lines": Case(b"[1,2,3]\n[4,5,6]", LINES),
    "NPZ": Case(npz(x=np.array(ROWS, "f4")), "application/x-npz"),
    "gzip": Case(gzip.compress(BODY), headers=GZIP),
    "upload": Case(*form(("data", CSV, b"1,2,3\n4,5,6\n"))),
    "upload by magic bytes": Case(*form(("any name", "application/octet-stream", npy(ROWS)))),
    "CSV uploaded by curl": Case(*form(("file", "application/octet-stream", b"a,b,c\n1,2,3\n4,5,6"))),
    "bad first row": Case(b"1,x,3\n4,5,6\n", CSV, error=(400, "csv.not_a_number", "row 1")),
    "JSON Lines as JSON": Case(b"[1,2,3]\n[4,5,6]", error=(400, "json.syntax", LINES)),
    "CSV as JSON": Case(b"1,2,3\n4,5,6", error=(400, "json.syntax", "looks like text/csv")),
    "NPY as CSV": Case(npy(ROWS), CSV, error=(400, "csv.syntax", f"looks like {NPY}")),
    "JSON as text": Case(BODY, "text/plain", error=(400, "text.not_numbers", f"looks like {JSON}")),
    "bad line": Case(b'[1,2,3]\n\n[4,"x",6]', LINES, error=(422, "input.not_a_number", "line 3, $[1]")),
    "undeclared gzip": Case(gzip.compress(BODY), error=(400, "text.bad_encoding", "Content-Encoding")),
    "cut gzip": Case(gzip.compress(BODY)[:-5], headers=GZIP, error=(400, "gzip.malformed")),
    "brotli": Case(BODY, headers={"Content-Encoding": "br"}, error=(415, "media.unknown_encoding", "gzip")),
}


def enveloped(document, **expected):
    return Case(json.dumps(document).encode(), **expected)


PREDICTIONS = {"predictions": SCORES}
TENSOR = {"name": "x", "shape": [2, 3], "datatype": "FP64", "data": [1, 2, 3, 4, 5, 6]}

ENVELOPES = {
    "instances": enveloped({"instances": ROWS}, value=PREDICTIONS),
    "inputs": enveloped({"inputs": {"x": ROWS}}, value=PREDICTIONS),
    "dataframe_split": enveloped(
        {"dataframe_split": {"columns": list("abc"), "data": ROWS}}, value=PREDICTIONS
    ),
    "dataframe_records": enveloped(
        {"dataframe_records": [dict(zip("abc", row, strict=True)) for row in ROWS]}, value=PREDICTIONS
    ),
    "TF Serving": enveloped({"inputs": ROWS, "signature_name": "serving_default"}, value={"outputs": SCORES}),
    "Hugging Face": enveloped({"inputs": ROWS, "parameters": {}}),
    "input_data": enveloped({"input_data": ROWS}),
    "input_data in a string": enveloped({"input_data": json.dumps({"columns": [0, 1, 2], "data": ROWS})}),
    "V2 to CSV": enveloped({"inputs": [TENSOR]}, accept=CSV, reply_type=CSV),
    "samples to NPY": enveloped({"samples": ROWS}, accept=NPY, reply_type=NPY),
    "two envelopes": enveloped(
        {"instances": ROWS, "input_data": ROWS}, error=(400, "envelope.ambiguous", "instances", "input_data")
    ),
    "short V2 tensor": enveloped(
        {"inputs": [TENSOR | {"data": [1]}]},
        error=(400, "envelope.malformed", "$.inputs[0].data", "6 values"),
    ),
}

CASES = CORE | FORMATS | ENVELOPES
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
