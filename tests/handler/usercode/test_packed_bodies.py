"""User code gets a gzipped body unpacked, whatever its type."""

import gzip

import pytest

from mimeserve.handler.usercode import plugins
from tests.support.cases import GZIP
from tests.support.models import CSV, JSON, NPY, check_error, linear, npy

TYPES = [CSV, f"{CSV}; charset=utf-8", f"{JSON}; charset=utf-8", NPY, "text/plain", "image/png", None]
MODEL = "def model_fn(_): return lambda data: data\n"
SUBCLASS = "from mimeserve.handler import Handler\nclass Own(Handler):\n    def "
WAYS = {
    "input_fn": {"inference": MODEL + "def input_fn(body, kind): return repr(body)"},
    "transform_fn": {"inference": MODEL + "def transform_fn(model, body, kind, accept): return repr(body)"},
    "preprocess": {"inference": MODEL, "handler_py": SUBCLASS + "preprocess(self, rows): return repr(rows)"},
    "handle": {"inference": MODEL, "handler_py": SUBCLASS + "handle(self, rows, _): return [repr(rows)]"},
}


def check_unpacked(client):
    for content_type in TYPES:
        plain = client.post(b"[17]", content_type)
        assert (plain.status, b"[17]" in plain.body) == (200, True)
        assert client.post(gzip.compress(b"[17]"), content_type, None, GZIP).body == plain.body
        check_error(client.post(b"[17]", content_type, None, GZIP), 400, "gzip.malformed")
        if content_type != CSV:
            assert client.post(b"[17]", content_type, None, {"Content-Encoding": "br"}).body == plain.body


@pytest.mark.parametrize("way", WAYS)
def test_a_hook(serve, way):
    check_unpacked(serve(**WAYS[way]))


def test_a_plugin(serve, monkeypatch):
    package = pytest.importorskip("inference_server")
    from inference_server._plugin import manager

    plugin = type("Plugin", (), {"input_fn": package.plugin_hook(lambda self, input_data: input_data)})()
    monkeypatch.setattr(plugins, "installed", lambda: ["plugin"])
    manager().register(plugin)
    try:
        check_unpacked(serve())
    finally:
        manager().unregister(plugin)


@pytest.mark.parametrize(
    "method",
    [
        "preprocess(self, rows): return super().preprocess(rows)",
        "handle(self, rows, context): return super().handle(rows, context)",
    ],
)
def test_a_base_does_not_unpack_again(serve, method):
    client = serve(linear(), handler_py=SUBCLASS + method)
    reply = client.post(gzip.compress(npy([[1, 2, 3]], "f4")), NPY, JSON, GZIP)
    assert (reply.status, b"321" in reply.body) == (200, True)


def test_a_hook_that_heeds_the_header_does_not_unpack_again(serve):
    code = """
import gzip
def input_fn(body, content_type, context):
    return list(gzip.decompress(body) if context.get_request_header(0, "Content-Encoding") else body)
"""
    assert serve(inference=MODEL + code).post(gzip.compress(b"ab"), NPY, JSON, GZIP).json() == [97, 98]


@pytest.mark.parametrize("encoding", ["zstd", "br", "aws-chunked"])
def test_another_encoding_is_left_to_the_hook_unless_we_must_read_the_body(serve, encoding):
    code = "def input_fn(body, _, context): return [*body, context.get_request_header(0, 'Content-Encoding')]"
    client, headers = serve(inference=MODEL + code), {"Content-Encoding": encoding}
    assert client.post(b"ab", "application/octet-stream", JSON, headers).json() == [97, 98, encoding]
    for content_type in (CSV, JSON, "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"):
        check_error(client.post(b"ab", content_type, JSON, headers), 415, "media.unknown_encoding")
