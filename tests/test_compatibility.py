"""What a program that follows the manual relies on. An addition needs no entry here, and a removal fails."""

import importlib
import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import mimeserve
from mimeserve.cli import main
from mimeserve.handler.config.settings import Settings
from mimeserve.server.api.routes import ROUTES

ROOT = Path(__file__).parent.parent

# Each callable with its arguments in order. `=` marks one with a default.
CALLABLES = {
    "mimeserve:decode": "body content_type=",
    "mimeserve:encode": "value accept=",
    "mimeserve:registry.register": "serializer replace=",
    "mimeserve:RequestError": "message status=",
    "mimeserve:Serializer.decode": "self body options",
    "mimeserve:Serializer.encode": "self value options",
    "mimeserve.testing:Client": "model",
    "mimeserve.testing:Client.post": "self body content_type= accept=",
    "mimeserve.handler:Handler.initialize": "self context",
    "mimeserve.handler:Handler.handle": "self data context",
    "mimeserve.handler:Handler.preprocess": "self data",
    "mimeserve.handler:Handler.inference": "self data",
    "mimeserve.handler:Handler.postprocess": "self data",
    "mimeserve.handler.hosts.torchserve:handle": "data context",
    "mimeserve.sagemaker:model_fn": "model_dir context=",
    "mimeserve.sagemaker:transform_fn": "model input_data content_type accept context=",
    "mimeserve.sagemaker:input_fn": "input_data content_type context=",
    "mimeserve.sagemaker:output_fn": "prediction accept context=",
    "mimeserve.sagemaker:add_to": "model_path",
    "mimeserve.asgi:create_app": "model log_requests=",
    "mimeserve.asgi:ModelApp.wait": "self timeout=",
    "mimeserve.asgi:ModelApp.close": "self",
}
NAMES = "CannotHold RequestError Serializer Table decode encode registry"
FLAGS = {
    "package": "model -o --output --name --version --wheels --python --platform",
    "serve": "model --server --host --port --workers --log-level --log-format --log-requests",
    "invoke": "model file --content-type --accept -H --header",
    "check": "model --allow-random",
    "replay": "paths --url --against --rtol --atol --content-type --accept -H --header --allow-skipped"
    " --allow-ambiguous --json",
    "batch": "model input -o --output --keep --rejects --workers --chunk-rows --content-type --accept",
}
SETTINGS = """
    input example model_file model_class task truncation
    merge_batches envelope raw_bytes raw_text nonfinite formulas
    tf32 profile max_body_bytes max_decompressed_bytes max_depth max_number_length max_cell_length
    max_elements max_reply_bytes max_queue mlflow_csv retry_alone stock_toolkit max_stall_seconds
    max_receiving_bytes output keep logits sample_rate top_k image
"""
POST_ROUTES = """
    /explanations/M /explanations/M/V /endpoints/M/invocations
    /invocations /score /predictions/M /predictions/M/V /v1/models/M:predict /v2/models/M/infer
    /v2/models/M/versions/V/infer /v1/models/M/versions/V:predict /v1/embeddings
"""
GET_ROUTES = """
    /ping /health /version /metrics /execution-parameters /openapi.json /swagger.json /v1/models/M /v2
    /v2/health/live /v2/health/ready /v2/models/M /v2/models/M/ready /v2/models/M/versions/V
    /v2/models/M/versions/V/ready /models /models/M /models/M/V /docs
"""
ERRORS = {
    "arrow": "bad_column bad_header corrupt",
    "body": "empty incomplete unreadable",
    "csv": "ambiguous not_a_number ragged syntax",
    "envelope": "ambiguous malformed unknown_output",
    "form": "malformed",
    "gzip": "malformed",
    "hook": "unreadable",
    "image": "animated bad_depth bad_header corrupt",
    "input": "dtype names not_a_date not_a_number not_an_integer not_text out_of_range parameters ragged "
    "schema shape too_long bad_base64 not_a_file url_or_path",
    "json": "out_of_range syntax",
    "libsvm": "bad_index syntax",
    "limit": "body_bytes cell_length decompressed_bytes depth elements number_length parts reply_bytes "
    "header_bytes stall_seconds",
    "media": "bad_parameter cannot_hold missing_package not_acceptable unknown_charset unknown_encoding "
    "unsupported",
    "model": "no_embeddings refused unknown",
    "npy": "bad_dtype bad_header pickled wrong_size",
    "npz": "bad_archive bad_member bad_sparse pickled",
    "output": "unavailable",
    "parquet": "bad_column bad_header corrupt",
    "request": "abandoned rejected",
    "route": "method unknown",
    "sound": "bad_header corrupt empty",
    "safetensors": "bad_dtype bad_header",
    "server": "busy failed load_failed not_ready timeout unhealthy worker_died",
    "text": "bad_encoding not_numbers",
}


@pytest.mark.parametrize(("name", "pinned"), CALLABLES.items())
def test_arguments(name, pinned):
    module, path = name.split(":")
    thing = importlib.import_module(module)
    for step in path.split("."):
        thing = getattr(thing, step)
    parameters = [
        each for each in inspect.signature(thing).parameters.values() if not str(each).startswith("*")
    ]
    found = [each.name + "=" * (each.default is not each.empty) for each in parameters]
    count = len(pinned.split())
    assert found[:count] == pinned.split()
    assert all(added.endswith("=") for added in found[count:])


def test_names():
    assert set(NAMES.split()) <= set(mimeserve.__all__)


@pytest.mark.parametrize(("command", "pinned"), FLAGS.items())
def test_flags(command, pinned):
    assert set(pinned.split()) <= {flag for each in main.commands[command].params for flag in each.opts}


def test_servers():
    server = next(each for each in main.commands["serve"].params if each.name == "server")
    assert {"torchserve", "sagemaker", "asgi"} <= set(server.type.choices)


def test_settings():
    assert set(SETTINGS.split()) <= {each.name for each in fields(Settings)}


@pytest.mark.parametrize(("method", "pinned"), {"POST": POST_ROUTES, "GET": GET_ROUTES}.items())
def test_routes(method, pinned):
    paths = [route.path for route in ROUTES if method in route.methods]
    names = {"model_name": "M", "model_version": "V", "file": "F", "url_path": "P"}
    assert set(pinned.split()) <= {path.format(**names) for path in paths}


def test_error_codes():
    """test_manual.py checks that this page lists the codes of the source."""
    listed = re.findall(r"`(\w+\.\w+)`", (ROOT / "docs/errors.md").read_text("utf-8"))
    assert {f"{family}.{name}" for family, names in ERRORS.items() for name in names.split()} <= set(listed)
