import pytest

from mimeserve.testing import Client
from tests.support.cases import BODY, each_case
from tests.support.models import CSV, JSON, check_error, linear, make_folder


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Client(make_folder(tmp_path_factory.mktemp("linear"), linear()))


@each_case
def test_case(client, case):
    case.check(client)


def test_the_default_reply_type_comes_from_the_environment(serve, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", CSV)
    client = serve(linear())
    assert [client.post(BODY, JSON, accept).content_type for accept in (None, "*/*", JSON)] == [
        CSV,
        CSV,
        JSON,
    ]


def test_negotiation_comes_before_the_model(serve):
    client = serve(inference="def model_fn(model_dir): return lambda data: 1 / 0")
    check_error(client.post(BODY, JSON, "a/b"), 406, "media.not_acceptable")
    check_error(client.post(BODY, JSON), 500, "server.failed", "predict failed (request ", "division by zero")


def test_a_csv_reply_has_a_line_for_each_row(serve):
    client = serve(inference="def model_fn(model_dir): return lambda data: (data * 2).squeeze()")
    assert client.post("1,2,3", CSV, CSV).body == b"2,4,6\n"
    assert client.post("1\n2\n3", CSV, CSV).body == b"2\n4\n6\n"
