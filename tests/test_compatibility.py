"""What programs written against a release rely on. These lists only ever grow."""

import importlib
import inspect
import json
import re
import zipfile
from dataclasses import fields
from pathlib import Path

import pytest

import mimeserve
from mimeserve.archives.packaging import package
from mimeserve.cli import main
from mimeserve.handler.config.settings import Settings
from mimeserve.serializers.limits import Limits
from mimeserve.server.api.routes import ROUTES
from tests.models import make_folder

ROOT = Path(__file__).parent.parent

# Each callable with its arguments in order. `=` marks one with a default.
CALLABLES = {
    "mimeserve:decode": "body content_type=",
    "mimeserve:encode": "value accept=",
    "mimeserve:registry.register": "serializer replace=",
    "mimeserve:RequestError": "message status= type= location=",
    "mimeserve:Table": "columns names=",
    "mimeserve:Serializer.decode": "self body options",
    "mimeserve:Serializer.encode": "self value options",
    "mimeserve:Serializer.recognises": "self body",
    "mimeserve.testing:Client": "model",
    "mimeserve.testing:Client.post": "self body content_type= accept= headers=",
    "mimeserve.testing:Client.close": "self",
    "mimeserve.testing:Reply": "status content_type headers body",
    "mimeserve.testing:Reply.json": "self",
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
    "mimeserve.asgi:create_app": "model",
    "mimeserve.asgi:ModelApp.wait": "self timeout=",
    "mimeserve.asgi:ModelApp.close": "self",
}
NAMES = "CannotHold Options RequestError Serializer Table __version__ decode encode registry"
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
    /v2/models/M/versions/V/ready /models /models/M /models/M/V /docs /docs/F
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
ERROR_CODES = {f"{family}.{name}" for family, names in ERRORS.items() for name in names.split()}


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
    assert set(mimeserve.__all__) == set(NAMES.split())


def test_flags():
    found = {
        name: [flag for each in command.params for flag in each.opts]
        for name, command in main.commands.items()
    }
    assert found == {name: flags.split() for name, flags in FLAGS.items()}
    server = next(each for each in main.commands["serve"].params if each.name == "server")
    assert set(server.type.choices) == {"torchserve", "sagemaker", "asgi"}


def test_settings():
    assert {each.name for each in fields(Settings)} == set(SETTINGS.split())


def test_routes():
    found = {
        (route.methods[0], route.path.format(model_name="M", model_version="V", file="F")) for route in ROUTES
    }
    assert found == {("POST", path) for path in POST_ROUTES.split()} | {
        ("GET", path) for path in GET_ROUTES.split()
    }


def test_error_codes():
    source = "".join(
        path.read_text("utf-8")
        for part in ("handler", "serializers", "mimeserve/server")
        for path in (ROOT / part).rglob("*.py")
    )
    dotted = set(re.findall(r'(?<![\w{])"([a-z]+\.[a-z_]+(?:64)?)"', source))
    # Other dotted words are files, or the names of modules and of ASGI's messages.
    modules = "http|joblib|sklearn|torch|transformers|mlflow|object|os"
    others = re.compile(rf".*\.(py|pkl|js|json|pt|pth|npy|safetensors|bin)|({modules})\..*")
    built = {f"limit.{name}" for name in (*Limits._fields, "reply_bytes")} | {
        "arrow.bad_column",
        "parquet.bad_column",
    }
    assert {word for word in dotted if not others.fullmatch(word)} | built == ERROR_CODES


def test_an_archive_records_the_version_that_wrote_it(tmp_path):
    package(make_folder(tmp_path / "m", inference=""), tmp_path / "m.mar")
    manifest = json.loads(zipfile.ZipFile(tmp_path / "m.mar").read("MAR-INF/MANIFEST.json"))
    assert manifest["archiverVersion"] == f"mimeserve {mimeserve.__version__}"
