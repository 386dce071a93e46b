"""The same archives and requests on stock TorchServe, on the ASGI server, and repackaged on TorchServe."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from starlette.routing import Mount, Router

from mimeserve.archives.packaging import package
from mimeserve.asgi import create_app
from tests.support.handlers import STYLES, archive
from tests.support.models import CSV, JSON, NPY, check_error, make_folder, read
from tests.support.servers import Endpoint, in_a_thread

# A worker takes seconds to start, so those that take the same path as another are not repackaged.
REPACKAGED = ("subclass", "function", "results", "failures", "batch", "pieces", "turns")
TEXT, FORM = "text/plain", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=B"
PARTS = (
    b'--B\r\nContent-Disposition: form-data; name="plain"\r\n\r\none\r\n'
    b'--B\r\nContent-Disposition: form-data; name="typed"\r\nContent-Type: application/json\r\n\r\n[1]\r\n'
    b'--B\r\nContent-Disposition: form-data; name="a"; filename="a"\r\nContent-Type: application/json\r\n'
    b'\r\n[2]\r\n--B\r\nContent-Disposition: form-data; name="b"; filename="b"\r\n'
    b"Content-Type: text/plain; charset=utf-8\r\n\r\nwords\r\n"
    b'--B\r\nContent-Disposition: form-data; name="c"; filename="c"\r\n\r\n\xff\r\n'
    b'--B\r\nContent-Disposition: form-data; name="plain"\r\n\r\ntwo\r\n--B--\r\n'
)
# The handler, the body, its type, and what follows the model's name in the URL.
CASES = [
    ("subclass", "[1, 2, 3]", JSON, ""),
    ("subclass", "[0, -1, 0]", JSON, "/1.0"),
    ("eager", "1,2,3", CSV, ""),
    ("plain_class", "wörld", TEXT, ""),
    ("function", '{"a": [1, null]}', JSON, ""),
    ("function", "[1]", f"{JSON}; charset=utf-8", ""),
    ("function", "[1]", "Application/JSON", ""),
    ("function", "[1", JSON, ""),
    ("function", "", JSON, ""),
    ("function", "1,2", CSV, "?k=v&empty=&k2=%C3%A9"),
    ("function", b"\xff", TEXT, ""),
    ("function", b"\x93NUMPY", NPY, ""),
    ("function", "bare", None, ""),
    ("function", "data=a+b%C3%A9&top=&n%C3%A9=3", FORM, ""),
    ("function", "data=1", FORM, "?top=3"),
    ("function", '{"curl": "default type"}', FORM, ""),
    ("function", "bare&a=1&a=2&last", FORM, ""),
    ("function", PARTS, MULTIPART, ""),
    ("named_function", b"abc", None, ""),
    ("context", "1", JSON, ""),
    *[("statuses", status, JSON, "") for status in ("200", "202", "404", "500")],
    *[
        ("results", name, TEXT, "")
        for name in ["none", "nan", "tuple", "true", "bytes", "json", "empty", "keys", "rows"]
    ],
    *[("pieces", count, JSON, "") for count in "013"],
    *[("turns", count, JSON, "") for count in "14"],
    ("upload", "size=1&data=P5+2+2+255+abcd", FORM, ""),
]
OUR_TURNS = """
from mimeserve.handler import Handler

class Countdown(Handler):
    def initialize(self, context):
        self.left = {}

    def preprocess(self, data):
        name = self.context.get_request_id(0)
        self.left[name] = data[0]["body"] if data[0] else self.left[name] - 1
        return {"left": self.left[name]}

    def inference(self, data):
        self.context.stopping_criteria = [lambda result: result["left"] == 0]
        return data
"""


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    config = {"continuousBatching": True, "batchSize": 2, "maxBatchDelay": 1}
    ours = make_folder(folder / "ours", config=config, handler_py=OUR_TURNS)
    return {name: archive(name, folder) for name in STYLES} | {"ours": ours}


@pytest.fixture(scope="module")
def asgi_url(archives):
    with ExitStack() as stack:
        apps = {name: create_app(path) for name, path in archives.items()}
        for app in apps.values():
            stack.callback(app.close)
        assert all(app.wait(120) for app in apps.values())
        router = Router([Mount(f"/{name}", app) for name, app in apps.items()])
        yield f"http://{stack.enter_context(in_a_thread(router))}"


@pytest.fixture(scope="module")
def hosts(torchserve, archives, asgi_url, tmp_path_factory):
    """`hosts(name)` gives the handler's endpoints: on stock TorchServe first, and then ours."""
    models, folder = {name: archives[name] for name in STYLES}, tmp_path_factory.mktemp("repackaged")
    for name in (*REPACKAGED, "ours"):
        package(archives[name], models.setdefault(f"re_{name}", folder / f"re_{name}.mar"))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(torchserve.register, models, models.values()))

    def endpoints(name, rest="", route="predictions"):
        urls = [f"{torchserve.url}/{route}/{name}"] * (name in models)
        urls.append(f"{asgi_url}/{name}/{route}/{name if name in STYLES else 'model'}")
        urls += [f"{torchserve.url}/{route}/re_{name}"] * (f"re_{name}" in models)
        return [Endpoint(url + rest) for url in urls]

    yield endpoints
    for name in models:
        torchserve.unregister(name)


def seen(reply):
    return reply.status, reply.content_type, reply.headers["X-Own"], reply.body


def test_every_style_is_compared():
    assert {case[0] for case in CASES} | {"failures", "batch"} == set(STYLES)
    assert len(STYLES) >= 12


@pytest.mark.parametrize(("name", "body", "content_type", "rest"), CASES, ids=lambda value: str(value)[:20])
@pytest.mark.parametrize("accept", [None, "*/*"])
def test_the_reply_is_torchserves(hosts, name, body, content_type, rest, accept):
    stock, *ours = [each.post(body, content_type, accept, {"X-Tenant": "t"}) for each in hosts(name, rest)]
    assert stock.status == (int(body) if name == "statuses" else 200), stock.body
    assert list(map(seen, ours)) == [seen(stock)] * len(ours)


def test_invocations_passes_the_query_on(hosts):
    rest, asgi = "?model_name=function&top=%C3%A9", hosts("function")[1].url
    urls = [url.partition("/predictions")[0] for url in (hosts("function")[0].url, asgi)]
    stock, ours = [Endpoint(f"{url}/invocations{rest}").post("1", JSON) for url in urls]
    assert "top" in stock.json()[1]
    assert seen(ours) == seen(stock)


def test_a_tensor_is_saved_by_torch(hosts):
    for endpoint in hosts("results"):
        assert torch.load(io.BytesIO(endpoint.post("tensor", TEXT).body)).tolist() == [0, 1, 2]


def test_explanations(hosts):
    stock, *ours = [each.post("[1, 2, 3]", JSON) for each in hosts("subclass", route="explanations")]
    assert stock.json() == {"weights": [[1, 20, 300]]}
    assert list(map(seen, ours)) == [seen(stock)] * 2


@pytest.mark.parametrize(
    ("asked", "status", "code", "cause"),
    [
        ("refuse", 422, "request.rejected", "not that one"),
        ("raise", 503, "server.failed", "KeyError: 'lost'"),
        ("memory", 507, "server.failed", "MemoryError"),
        ("long", 503, "server.failed", "found a list of 2"),
        ("dict", 503, "server.failed", "found dict"),
        ("object", 503, "server.failed", "object"),
    ],
)
def test_a_failure_keeps_its_status_and_gains_a_cause(hosts, asked, status, code, cause):
    stock, *ours = [each.post(asked, TEXT) for each in hosts("failures")]
    assert (stock.status, stock.content_type) == (status, JSON)
    for reply in ours:
        check_error(reply, status, code, cause)


def together(endpoint, *numbers):
    with ThreadPoolExecutor(len(numbers)) as pool:
        return list(pool.map(lambda number: endpoint.post(json.dumps({"n": number}), JSON), numbers))


def test_a_batch_arrives_whole(hosts):
    for endpoint in hosts("batch"):
        replies = together(endpoint, 1, 2, 4)
        assert [each.json() for each in replies] == [{"inverse": 1 / n, "batch": 3} for n in (1, 2, 4)]


def test_with_retry_alone_only_the_guilty_request_fails(hosts):
    stock, *ours = [together(endpoint, 1, 0, 4) for endpoint in hosts("batch")]
    assert [each.status for each in stock] == [503] * 3
    for first, guilty, last in ours:
        assert [first.json(), last.json()] == [{"inverse": 1, "batch": 1}, {"inverse": 0.25, "batch": 1}]
        check_error(guilty, 503, "server.failed", "ZeroDivisionError", "(request ")


@pytest.mark.parametrize("accept", [JSON, CSV, NPY])
def test_accept_names_the_format(hosts, accept):
    for endpoint in hosts("results")[1:]:
        reply = endpoint.post("rows", TEXT, accept)
        assert (reply.content_type, read(reply.body, accept)) == (accept, [[1, 2], [3, 4]])
        assert endpoint.post("json", TEXT, accept).body == b'{"a": 1}'


def test_turns_of_several_requests_stay_apart(hosts):
    for endpoint in [*hosts("turns"), *hosts("ours")]:
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(endpoint.post, ["2", "30", "1"], [JSON] * 3))
        expected = ["".join(f'{{"left":{n}}}' for n in range(start, -1, -1)) for start in (2, 30, 1)]
        assert ["".join(each.body.decode().split()) for each in replies] == expected


def test_a_first_turn_may_be_the_last(hosts):
    for endpoint in [*hosts("turns")[1:], *hosts("ours")]:
        assert endpoint.post("0", JSON).json() == {"left": 0}


def test_a_stream_that_fails_ends_with_its_cause(hosts):
    for endpoint in hosts("pieces")[1:]:
        reply = endpoint.post("13", JSON)
        assert (reply.status, reply.body.count(b'"at"')) == (200, 13)
        assert "unlucky" in json.loads(reply.body[reply.body.index(b'{"code"') :])["message"]
        assert endpoint.post("0", JSON).body == b"end"


def test_custom_metrics_are_served(hosts, asgi_url):
    hosts("subclass")[1].post("[1, 2, 3]", JSON)
    lines = Endpoint(f"{asgi_url}/subclass/metrics").get().body.decode().splitlines()
    assert [line for line in lines if line.startswith("Flowers_total{") and 'ModelName="subclass"' in line]
