"""A model's exception is the client's fault only on evidence."""

import pytest
import torch

from mimeserve.testing import Client
from tests.support.models import JSON, check_error, linear, needs_torch

RAISING = """
import numpy as np
calls = []
def model_fn(_):
    def model(data):
        calls.append(1)
        if {when}:
            raise {error}
        return data @ np.ones(2)
    return model
"""
REFUSED, FAILED = (422, "model.refused"), (500, "server.failed")


@pytest.mark.parametrize("error", ["RuntimeError", "ValueError", "IndexError"])
@pytest.mark.parametrize("example", [{}, {"example_json": "[[1, 2]]"}])
def test_a_models_own_words_are_no_evidence(serve, error, example):
    code = RAISING.format(when=f"len(calls) > {2 * len(example)}", error=f"{error}('cache size is wrong')")
    check_error(serve(inference=code, **example).post("[[1, 2]]", JSON), *FAILED, "cache size is wrong")


def test_a_librarys_check_of_its_arguments_is_evidence(serve):
    client = serve(inference=RAISING.format(when="False", error="Exception"))
    check_error(client.post("[[1, 2, 3]]", JSON), *REFUSED, "shape [1, 3]")


def test_a_model_that_fails_its_own_example_is_to_blame(serve):
    broken = torch.nn.Sequential(linear(), torch.nn.Linear(5, 1))
    check_error(serve(broken, example_json="[[1,2,3]]").post("[[1,2,3]]", JSON), *FAILED, "multiplied")


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(2)

    def forward(self, x):
        y = self.norm(x)
        assert y.size(0) < 0, "cache size is wrong"
        return y


@pytest.mark.parametrize("is_scripted", [True, False])
def test_torchs_own_raise_is_told_from_the_authors(serve, is_scripted):
    eager = f"from {__name__} import Cached\ndef model_fn(_): return Cached()"
    client = serve(Cached()) if is_scripted else serve(inference=eager)
    check_error(client.post("[1, 2]", JSON), *REFUSED, "expected 2D or 3D input")
    check_error(client.post("[[1, 2]]", JSON), *FAILED, "cache size is wrong")


def test_a_slip_in_a_call_is_not_the_clients(serve):
    client = serve(inference="def model_fn(_): return lambda data: (lambda data, size: 1)(data)")
    check_error(client.post("[[1, 2]]", JSON), *FAILED, "'size'")


def test_a_wrong_example_does_not_count_against_a_model_that_answers(serve):
    client = serve(linear(), example_json="[[1, 2]]")
    assert client.post("[[1, 2, 3]]", JSON).status == 200
    check_error(client.post("[[1]]", JSON), *REFUSED)


def test_the_guards_of_an_exported_program(tmp_path):
    needs_torch("2.9", "guards")
    rows = [{0: torch.export.Dim("rows", max=4)}]
    torch.export.save(
        torch.export.export(linear(), (torch.ones(2, 3),), dynamic_shapes=rows), tmp_path / "m.pt2"
    )
    check_error(Client(tmp_path).post(str([[1, 2, 3]] * 9), JSON), *REFUSED)
