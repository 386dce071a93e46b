"""Traffic that the stock toolkit answered on a running TorchServe, replayed."""

import json
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from mimeserve.replay.job import replay
from mimeserve.replay.report import Report
from mimeserve.replay.senders import ask, to_url
from mimeserve.testing import Client
from tests.support.captures import captured
from tests.support.models import CSV, JSON, NPY, make_folder, write

REQUESTS = 27


def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 2)


@pytest.fixture(scope="module")
def stock(multi_model, tmp_path_factory):
    """The toolkit cannot read JSON on a TorchServe that is not set up as the container's is."""
    folder = make_folder(tmp_path_factory.mktemp("stock"), layer())
    with multi_model.model("recorded", folder) as endpoint:
        assert b"sagemaker_inference" in endpoint.post("?", "text/x-unknown", JSON).body
        yield endpoint


@pytest.fixture(scope="module")
def capture(stock, tmp_path_factory):
    path, random = tmp_path_factory.mktemp("capture") / "events.jsonl", np.random.default_rng(0)
    with path.open("w") as file:
        for content_type, accept, rows in product([JSON, CSV, NPY], [JSON, CSV, NPY], [2, 3, 50]):
            body = write(random.normal(size=(rows, 3)).astype(np.float32), content_type)
            reply = stock.post(body, content_type, accept)
            assert reply.status == 200, reply.body
            file.write(captured((content_type, body), (reply.content_type, reply.body)))
    return path


def replayed(capture, folder, old=None):
    report = Report("old", "new", 1e-6, 0, allows_skipped=False)
    with Client(folder) as client:
        replay(capture, partial(ask, client), old, {}, report)
    return report


def test_no_difference(stock, capture, tmp_path):
    for old in (None, to_url(stock.url)):
        report = replayed(capture, make_folder(tmp_path, layer()), old)
        assert (report.failure, report.same) == (None, REQUESTS), report.as_text()
        assert report.notes["the numbers are stored in another dtype"].count == REQUESTS / 3


def test_the_command_passes_on_a_running_server(stock, capture):
    command = [sys.executable, "-m", "mimeserve", "replay", "--url", stock.url, capture, "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)
    assert (found["passed"], found["same"]) == (True, REQUESTS)


def test_one_changed_weight(capture, tmp_path):
    changed = layer()
    changed.weight.data[1, 2] += 0.001
    report = replayed(capture, make_folder(tmp_path, changed))
    assert (list(report.differences), report.different) == (["number"], REQUESTS)
    assert report.differences["number"][1].place == "$[0][1]"
    assert 0.001 < report.absolute_error < 0.005


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("return model(rows).flip(1)", "column order"),
        ("return model(rows).flip(0)", "row order"),
        ("return model(rows)[:-1]", "row count"),
        ("raise RequestError('no longer taken', 422)", "status"),
    ],
)
def test_a_changed_handler(capture, tmp_path, change, kind):
    code = f"from mimeserve import RequestError\ndef predict_fn(rows, model): {change}"
    report = replayed(capture, make_folder(tmp_path, layer(), code))
    assert (list(report.differences), report.different) == ([kind], REQUESTS), report.as_text()
