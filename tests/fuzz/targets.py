"""Each target takes any bytes, and raises on a fault.

An input is a few lines that stand for headers, and then the body. Every model of its kind gets it.
"""

import gzip
import json
import re
import zlib

import numpy as np

from mimeserve import RequestError, decode
from tests.fuzz.oracle import SIGNATURES, check_error, post

JSON, CSV, LINES, NPY = "application/json", "text/csv", "application/jsonlines", "application/x-npy"
_PROMISED = re.compile(rb"expected (\d{1,4}) bytes of data")


def _split(data, count):
    """`count` header values, as a server would pass them on, and the rest."""
    *lines, body = (*data.split(b"\n", count), *[b""] * count)[: count + 1]
    return *(line.translate(None, b"\r\0").decode("latin-1") for line in lines), body


def _post_to_all(body, content_type, accept, **others):
    headers = {"Content-Type": content_type, "Accept": accept, **others}
    return [post(model, body, {name: text for name, text in headers.items() if text}) for model in SIGNATURES]


def media(data):
    content_type, accept, encoding, body = _split(data, 3)
    if encoding == "packed":  # mutation alone seldom keeps a checksum right
        encoding, body = "gzip", gzip.compress(body, mtime=0)
    return _post_to_all(body, content_type, accept, **{"Content-Encoding": encoding})


def csv(data):
    parameters, accept, body = _split(data, 2)
    return _post_to_all(body, f"{CSV};{parameters}", accept)


def npy(data):
    """The header's length is filled in, and the data is repeated to the size that the header promises."""
    accept, rest = _split(data, 1)
    return _post_to_all(rest if rest.startswith(b"\x93") else _framed(rest, accept), NPY, accept)


def _framed(rest, accept):
    header, _, content = rest[1:].partition(b"\n")
    version = rest[0] % 3 + 1 if rest else 1
    header = header[:65535]
    start = b"\x93NUMPY%c\0" % version + len(header).to_bytes(2 if version == 1 else 4, "little") + header
    if promised := _PROMISED.search(post("bare", start, {"Content-Type": NPY, "Accept": accept}).body):
        size = int(promised[1])
        content = ((content or b"\0") * size)[:size]
    return start + content


def fast(data):
    from tests.support.fast_paths import check_same

    for content_type in (JSON, CSV, LINES):
        check_same(data, content_type)
        try:
            decode(data, content_type)
        except RequestError as error:
            check_error(error.status, error.to_json())


def envelopes(data):
    """What follows a second line break is V2's binary data."""
    parameters, rest = _split(data, 1)
    document, is_binary, tail = rest.partition(b"\n")
    length = {"Inference-Header-Content-Length": str(len(document)) if is_binary else ""}
    for reply in _post_to_all(document + tail, f"{JSON};{parameters}", "", **length):
        if reply.status == 200 and reply.content_type == JSON:
            json.loads(reply.body[: int(reply.headers.get(*length, len(reply.body)))])


def pictures(data):
    """The input is a file, with no headers."""
    body, headers = _with_checksums(data), {"Content-Type": "image/x-image", "Accept": NPY}
    pixels, steps = replies = [post(model, body, headers) for model in ("pixels", "steps")]
    if pixels.status == 200:
        assert decode(pixels.body, NPY).shape[2:] == (3,)
    if steps.status == 200:
        assert decode(steps.body, NPY).shape == (3, 4, 4)
    return replies


def _with_checksums(png):
    """Mutation alone seldom keeps those of a PNG right. Any other file is left as it is."""
    mended, start = bytearray(png), 8
    while png.startswith(b"\x89PNG") and start < len(png):
        end = start + 8 + int.from_bytes(png[start : start + 4], "big")
        if end + 4 <= len(png):
            mended[end : end + 4] = zlib.crc32(png[start + 4 : end]).to_bytes(4, "big")
        start = end + 4
    return bytes(mended)


def sound(data):
    """The input is a file, with no headers."""
    reply = post("samples", data, {"Content-Type": "audio/x-audio", "Accept": NPY})
    if reply.status == 200:
        samples = decode(reply.body, NPY)
        assert samples.size and np.isfinite(samples).all(), "no samples, or some that are not finite"
    return [reply]


TARGETS = {target.__name__: target for target in (media, csv, npy, fast, envelopes, pictures, sound)}
