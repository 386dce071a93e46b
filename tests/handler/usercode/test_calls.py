"""User code is called once for a request. tests/integration has the same on each server."""

import json

import pytest

from mimeserve.testing import Client
from tests.support.calls import KINDS, check_one_call_each, make
from tests.support.models import JSON


@pytest.mark.parametrize("name", KINDS)
def test_in_process(tmp_path, name):
    folder, calls = make(tmp_path / "model", name)
    with Client(folder) as client:
        check_one_call_each(name, client.post, calls)


@pytest.mark.parametrize(
    ("settings", "statuses", "count"), [({}, [503] * 4, 4), ({"retry_alone": True}, [200, 200, 200, 503], 8)]
)
def test_a_batch_with_one_bad_request(tmp_path, settings, statuses, count):
    folder, calls = make(tmp_path / "model", "stock", {"batchSize": 4, "handler": settings})
    model = Client(folder).model
    requests = [model.request(json.dumps({"n": n}).encode(), {"Content-Type": JSON}) for n in (1, 2, 3, 0)]
    assert ([each.status for each in model(requests)], calls()) == (statuses, {"handle": count})


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"format"}))
def test_a_server_sends_no_request_to_user_code_again(tmp_path, name):
    assert not Client(make(tmp_path / "model", name)[0]).model.info.may_retry


def test_a_refused_reply_tries_no_format_of_the_users_again(tmp_path):
    folder, calls = make(tmp_path / "model", "format", {"handler": {"max_reply_bytes": 2}})
    assert (Client(folder).post("1 2 3", "text/x-own", "text/x-own").status, calls()["encode"]) == (413, 1)


def test_a_dtype_is_settled_once(serve):
    source = """
        import torch
        class Counting(torch.nn.Embedding):
            calls = 0
            def forward(self, ids):
                self.calls += 1
                return super().forward(ids)
        def model_fn(_): return Counting(3, 1)
        """
    client = serve(inference=source)
    assert [client.post("[[1, 2]]", JSON).status for _ in range(5)] == [200] * 5
    assert client.model.info.model.calls == 6
