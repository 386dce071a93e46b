"""Requests of every kind to a running TorchServe."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import joblib
import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

from mimeserve.archives.packaging import package
from tests.support.cases import BODY
from tests.support.models import (
    CSV,
    JSON,
    NPY,
    SCORES,
    WEIGHTS,
    check_error,
    linear,
    make_folder,
    read,
    write,
)
from tests.support.servers import Endpoint, Server

FORMATS = (JSON, CSV, NPY)


def archive(folder):
    package(folder, folder.with_suffix(".mar"))
    return folder.with_suffix(".mar")


@pytest.fixture(scope="module")
def batched(torchserve, tmp_path_factory):
    folder = make_folder(
        tmp_path_factory.mktemp("linear"), linear(), config={"batchSize": 8, "maxBatchDelay": 5}
    )
    with torchserve.model("linear", archive(folder)) as endpoint:
        assert torchserve.manage("GET", "/models/linear")[0]["batchSize"] == 8
        yield endpoint


def check_mixed_requests(endpoint, count=400):
    """Concurrent requests in all formats, each with values of its own, and every fifth one bad."""

    def check(number):
        content_type, accept = FORMATS[number % 3], FORMATS[number // 3 % 3]
        rows = np.arange(3 * (1 + number % 4), dtype=np.float32).reshape(-1, 3) + number
        if number % 5:
            reply = endpoint.post(write(rows, content_type), content_type, accept)
            assert (reply.status, reply.content_type) == (200, accept)
            assert read(reply.body, accept) == (rows @ WEIGHTS.T).tolist()
        elif number % 2:
            reply = endpoint.post(f"1,2,3\n4,x{number},6", CSV, accept)
            check_error(reply, 400, "csv.not_a_number", f"'x{number}'")
        else:
            reply = endpoint.post(write(np.ones((1, 4 + number)), content_type), content_type, accept)
            check_error(reply, 422, "model.refused", f"[1, {4 + number}]")

    with ThreadPoolExecutor(32) as pool:
        assert len(list(pool.map(check, range(count)))) == count


def test_each_request_of_a_batch_gets_its_own_answer(batched):
    check_mixed_requests(batched)


def test_boto3_gets_scikit_learns_predictions(torchserve, tmp_path, monkeypatch):
    folder = tmp_path / "iris"
    monkeypatch.setattr(sys, "argv", ["train.py", str(folder)])
    runpy.run_path(Path(__file__).parents[2] / "model-archive/examples/iris/train.py", run_name="__main__")
    estimator, flowers = joblib.load(folder / "model.joblib"), load_iris().data
    with torchserve.model("iris", archive(folder)) as iris:
        runtime = boto3.client("sagemaker-runtime", endpoint_url=f"{iris.url}/1.0")
        for rows in (flowers[-1:], flowers):
            for content_type in FORMATS:
                for accept in FORMATS:
                    reply = runtime.invoke_endpoint(
                        EndpointName="iris",
                        Body=write(rows, content_type),
                        ContentType=content_type,
                        Accept=accept,
                    )
                    assert reply["ContentType"] == accept
                    labels = np.ravel(read(reply["Body"].read(), accept))
                    assert labels.tolist() == estimator.predict(rows).tolist()


def test_hooks_in_a_batch_see_only_their_own_request(torchserve, tmp_path):
    code = """
        from ts.handler_utils.utils import send_intermediate_predict_response as stream
        def predict_fn(data, model, context):
            context.set_response_header(0, "X-Own", context.get_request_header(0, "X-Own"))
            if data[0, 0] == -1:
                stream(["first "], context.request_ids, "ok", 200, context)
            return model(data)
        """
    folder = make_folder(tmp_path / "m", linear(), code, config={"batchSize": 4, "maxBatchDelay": 200})
    with torchserve.model("own", archive(folder)) as endpoint, ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: endpoint.post(f"{n},0,0", CSV, headers={"X-Own": str(n)}), range(8))
        assert [(each.headers["X-Own"], each.json()) for each in replies] == [
            (str(n), [[n, n]]) for n in range(8)
        ]
        assert endpoint.post("-1,0,0", CSV, headers={"X-Own": "s"}).body == b"first [[-1.0,-1.0]]"


def test_what_base_handler_offers(torchserve, tmp_path):
    manifest = {"model": {"modelName": "eager", "modelFile": "net.py", "serializedFile": "weights.pth"}}
    folder = make_folder(
        tmp_path / "eager",
        net_py="""
            import torch
            class Net(torch.nn.Linear):
                def __init__(self):
                    super().__init__(3, 2, bias=False)
            """,
        handler_py="""
            from mimeserve.handler import Handler
            class Own(Handler):
                def postprocess(self, scores):
                    return [{"scores": scores, "device": str(self.device)}]
                def describe_handle(self):
                    return {"about": "linear"}
                def get_insights(self, data, raw, target):
                    return [data.sum().item()]
            """,
        **{"MAR-INF__MANIFEST_json": json.dumps(manifest)},
    )
    torch.save(linear().state_dict(), folder / "weights.pth")
    with torchserve.model("eager", archive(folder)) as endpoint:
        assert endpoint.post(BODY, JSON).json() == {"scores": SCORES, "device": "cpu"}
        assert Endpoint(f"{torchserve.url}/explanations/eager").post(BODY, JSON).json() == 21
        described = torchserve.manage("GET", "/models/eager?customized=true")[0]
        assert described["customizedMetadata"] == {"about": "linear"}


def test_under_torchserves_own_envelope(tmp_path):
    mar = archive(make_folder(tmp_path / "m", linear()))
    with Server(properties={"service_envelope": "json"}) as server, server.model("m", mar) as endpoint:
        assert endpoint.post(b'{"instances": %s}' % BODY, JSON).json() == {"predictions": SCORES}
        reply = endpoint.post('{"instances": [[1, "é", 3]]}', JSON)
        assert reply.status == 422
        assert "expected a number" in reply.json()["message"]


def test_each_request_of_a_merged_batch_gets_its_own_answer(torchserve, tmp_path):
    config = {"batchSize": 16, "maxBatchDelay": 5, "handler": {"merge_batches": True}}
    with torchserve.model(
        "merged", archive(make_folder(tmp_path / "m", linear(), config=config))
    ) as endpoint:
        check_mixed_requests(endpoint)
