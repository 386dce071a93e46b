"""Iris, logged to MLflow and built by the SageMaker SDK, on a TorchServe that has no SDK."""

import json

import boto3
import numpy as np
import pytest
from botocore.exceptions import ClientError

from mimeserve.archives.packaging import package
from tests.support.model_builder import FLOWERS, SPECIES, run_with_sdk
from tests.support.models import CSV, JSON, NPY, read, write
from tests.support.servers import sagemaker_container


@pytest.fixture(scope="module")
def artifacts(sdk_artifacts):
    return sdk_artifacts[2]


@pytest.fixture(scope="module")
def iris(torchserve, artifacts, tmp_path_factory):
    archive = tmp_path_factory.mktemp("iris") / "built_iris.mar"
    package(artifacts / "mlflow", archive)
    with torchserve.model("built_iris", archive) as endpoint:
        yield f"{endpoint.url}/1.0"


def invoke(url, body, content_type, accept):
    runtime = boto3.client("sagemaker-runtime", endpoint_url=url)
    return runtime.invoke_endpoint(EndpointName="iris", Body=body, ContentType=content_type, Accept=accept)


@pytest.mark.parametrize("content_type", [JSON, CSV, NPY])
@pytest.mark.parametrize("accept", [JSON, CSV, NPY])
def test_boto3_sends_and_gets_every_format(iris, content_type, accept):
    reply = invoke(iris, write(FLOWERS, content_type), content_type, accept)
    assert reply["ContentType"] == accept
    assert np.ravel(read(reply["Body"].read(), accept)).tolist() == SPECIES


def test_boto3_is_told_what_is_wrong(iris):
    with pytest.raises(ClientError, match="expected") as failure:
        invoke(iris, b"[[1, 2, 3]]", JSON, JSON)
    assert failure.value.response["ResponseMetadata"]["HTTPStatusCode"] == 422


def test_the_sdks_predictor_works_and_loses_no_row(iris, artifacts, tmp_path):
    """The second endpoint serves what ModelBuilder left after `add_to`, with no packaging."""
    with sagemaker_container(artifacts / "added") as container:
        frames = f"{container.endpoint('model').url}/1.0"
        printed = run_with_sdk(2, "predict_with_sdk.py", artifacts, iris, frames, FLOWERS, cwd=tmp_path)
    assert json.loads(printed) == {"labels": [SPECIES] * 10, "frame": {"sum": [1.5, 3.5, 5.5]}}
