"""The release's wrong results that have been corrected. Any other difference fails the test.

To add one, append a `Correction`. Keep `applies` as narrow as the fault, and let `is_right` check the new
reply against a value that does not come from the working tree. Both get a `Case`: see compare.py.
"""

import gzip
import io
import json
import re
from base64 import b64decode
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import parquet


class Correction(NamedTuple):
    reason: str
    applies: Callable
    is_right: Callable


# Models with an example, and words of the exception that other input makes them raise.
_RAISED = {"raises-beside-example": "no 7th class", "builder-bytes": "slice"}
_TEXT_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*text\r?\n")


def _error(reply, status, code, words=""):
    return (reply.status, reply.code) == (status, code) and words.encode() in reply.body


def _table(reply):
    """The reply as Arrow's table, or None if it is in another format."""
    if "parquet" in reply.content_type:
        return parquet.read_table(io.BytesIO(reply.body))
    if "arrow" not in reply.content_type:
        return None
    return (pa.ipc.open_file if reply.body.startswith(b"ARROW1") else pa.ipc.open_stream)(
        reply.body
    ).read_all()


def _keeps_type(case):
    old, new = _table(case.old), _table(case.new)
    if new is None or old.column_names != new.column_names:
        return False
    if case.model == "returns-dated-frame":
        times = [time.isoformat() for time in new["at"].to_pylist()]
        return new["at"].type.tz == "UTC" and times == old["at"].to_pylist()
    is_typed = (
        new["id"].type == pa.int64() if "nullable" in case.model else pa.types.is_dictionary(new["word"].type)
    )
    return is_typed and new.to_pydict() == old.to_pydict()


def _keeps_names(case):
    new, first = case.new, {"id": 2**53 + 1, "word": "a", "score": 0.5}
    if not new.is_answer:  # the release called its one output so
        return _error(new, 422, "envelope.unknown_output", "'id', 'word', 'score'")
    if (table := _table(new)) is not None:
        return table.to_pylist()[0] == first
    if "npz" in new.content_type:
        return {name: array[0] for name, array in np.load(io.BytesIO(new.body)).items()} == first
    text = new.body.replace(b"\0", b"")  # in any charset
    is_exact = b"9007199254740993" in text or first["id"].to_bytes(8, "little") in new.body
    return is_exact and all(name.encode() in text for name in first)


def _has_tf_outputs(case):
    """The release's own values, as one tensor for each name."""
    if not case.new.body.startswith(b'{"outputs":'):
        return False
    old, new = (json.loads(reply.body)["outputs"] for reply in (case.old, case.new))
    if isinstance(old, list) and old and isinstance(old[0], dict):
        old = {name: [row[name] for row in old] for name in old[0]}
    elif isinstance(old, list):
        old = {f"output-{place}": each for place, each in enumerate(old)}
    return isinstance(old, dict) and [new] == ([old] if len(old) > 1 else list(old.values()))


def _has_tf_bytes(case):
    content = b64decode(json.loads(case.new.body)["outputs"]["b64"])
    return content == case.old.body or _error(case.old, 406, "media.cannot_hold", "is bytes")


def _has_tritons_type(case):
    length = case.old.headers.get("inference-header-content-length")
    label = f"application/vnd.sagemaker-triton.binary+json;json-header-size={length}"
    return case.new.promised() == case.old._replace(content_type=label).promised()


def _refuses_numeral(reply):
    return _error(reply, 422, "input.not_a_number") and bool(re.search(rb"found '-?\d+(\.\d+)?'", reply.body))


def _is_as_unquoted(case):
    """Takes the quotes off each number that the release refuses, until it refuses none."""
    request, reply = case.request, case.old
    if request.body.startswith(b"\x1f\x8b"):
        headers = {
            name: value for name, value in request.headers.items() if name.lower() != "content-encoding"
        }
        request = request._replace(body=gzip.decompress(request.body), headers=headers)
    while _refuses_numeral(reply):
        body = _unquoted(request.body, re.search(rb"found '(.*?)'", reply.body)[1].decode())
        if body == request.body:
            return False
        request = request._replace(body=body)
        reply = case.ask_release(request)
    return reply.promised() == case.new.promised() or bool(
        case._replace(request=request, old=reply).correction()
    )


def _is_as_in_utf8(case):
    headers = {name: re.sub(r";\s*charset=[^;]*", "", value) for name, value in case.request.headers.items()}
    sent = case.request._replace(
        body=case.request.body.replace(b"\0", b"").lstrip(b"\xff\xfe"), headers=headers
    )
    return case.new.promised() == case.ask_release(sent, is_plain=False).promised()


def _unquoted(body, numeral):
    number = float(numeral) if "." in numeral else int(numeral)
    if body.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        return _with_number(body, numeral)
    for charset, quote in product(("utf-8", "utf-16-le", "utf-32-le"), ('\\"', '"', "%22")):
        body = body.replace(f"{quote}{numeral}{quote}".encode(charset), str(number).encode(charset))
    return body


def _with_number(body, numeral):
    """The Parquet or Arrow body, with numbers in the column of text that holds `numeral`."""
    is_parquet, is_file, sink = body.startswith(b"PAR1"), body.startswith(b"ARROW1"), io.BytesIO()
    read = (
        pq.read_table
        if is_parquet
        else lambda file: (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file).read_all()
    )
    table = read(io.BytesIO(body))
    columns = [each.cast("float64") if numeral in each.to_pylist() else each for each in table.columns]
    table = pa.table(columns, names=table.column_names)
    if is_parquet:
        pq.write_table(table, sink)
    else:
        with (pa.ipc.new_file if is_file else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table)
    return sink.getvalue()


CORRECTIONS = [
    Correction(
        "Cortex samples share a forward pass in any charset, as they did in UTF-8",
        lambda case: (
            b'"samples"' in case.request.body.replace(b"\0", b"") and "charset" in str(case.request.headers)
        ),
        _is_as_in_utf8,
    ),
    Correction(
        "a number in quotes is read, as the release read it without them",
        lambda case: _refuses_numeral(case.old),
        _is_as_unquoted,
    ),
    Correction(
        "TF Serving's outputs are tensors by name, and a lone one has no name",
        lambda case: case.old.body.startswith(b'{"outputs":'),
        _has_tf_outputs,
    ),
    Correction(
        "TF Serving's clients get bytes as base64 in JSON",
        lambda case: case.new.body.startswith(b'{"outputs":{"b64":'),
        _has_tf_bytes,
    ),
    Correction(
        "on /invocations, where SageMaker strips headers, a binary V2 reply has Triton's type",
        lambda case: case.model.startswith("asgi") and case.old.content_type == "application/octet-stream",
        _has_tritons_type,
    ),
    Correction(
        "a model's own exception is a 500, even if it has a word such as 'size'",
        lambda case: case.model == "raises-size" and _error(case.old, 422, "model.refused", "cache size"),
        lambda case: _error(case.new, 500, "server.failed", "cache size"),
    ),
    Correction(
        "a model's own exception is a 422 if its example passes",
        lambda case: case.model in _RAISED and _error(case.old, 500, "server.failed", _RAISED[case.model]),
        lambda case: _error(case.new, 422, "model.refused", _RAISED[case.model]),
    ),
    Correction(
        "simdjson changes no value: the reply is the one that the release gave without it",
        lambda case: case.old.promised() != case.plain.promised(),
        lambda case: case.new.promised() == case.plain.promised(),
    ),
    Correction(
        "pandas' nullable, categorical and time-zone columns keep their types in Arrow and Parquet",
        lambda case: (
            case.model in [f"returns-{kind}-frame" for kind in ("dated", "nullable", "categorical")]
            and _table(case.old) is not None
        ),
        _keeps_type,
    ),
    Correction(
        "a table whose answer depends on the other rows of a merged batch is answered alone",
        lambda case: case.model == "merged-columns" and case.old.status == 200,
        lambda case: case.new.promised() == case.ask_release(case.request, is_plain=False).promised(),
    ),
    Correction(
        "the header `text` above a column of texts is not scored as a row",
        lambda case: case.old.status == 200 and bool(_TEXT_HEADER.match(case.request.body)),
        lambda case: _error(case.new, 400, "csv.ambiguous", "header=present or header=absent"),
    ),
    Correction("an Arrow table keeps its names", lambda case: case.model == "returns-arrow", _keeps_names),
]
