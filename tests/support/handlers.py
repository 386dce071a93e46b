"""Handlers in the styles that TorchServe's users write, and archives of them from the stock archiver."""

import json
import tempfile
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import yaml
from model_archiver import ModelArchiver, ModelArchiverConfig

from tests.support.folders import write
from tests.support.models import linear

BASE = "import torch\nfrom ts.torch_handler.base_handler import BaseHandler\n"
NET = """
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 2, bias=False)
"""


@dataclass(frozen=True)
class Style:
    source: str
    handler: str = "own_handler.py"
    weights: str = ""
    extra: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)


STYLES = {
    "subclass": Style(
        BASE
        + """
class Labels(BaseHandler):
    def preprocess(self, data):
        self.context.metrics.add_counter("Flowers", len(data))
        return torch.tensor([row.get("data") or row.get("body") for row in data], dtype=torch.float32)

    def postprocess(self, scores):
        return [self.mapping[str(best)] for best in scores.argmax(1).tolist()]

    def get_insights(self, tensor, raw, target):
        return [{"weights": (tensor * self.model.weight[target]).tolist()}]
""",
        weights="script",
        extra={"index_to_name.json": json.dumps({"0": "setosa", "1": "virginica"})},
    ),
    "eager": Style(
        BASE
        + """
class Eager(BaseHandler):
    def postprocess(self, scores):
        return [{"scores": row, "name": "é"} for row in scores.tolist()]

    def preprocess(self, data):
        return torch.tensor([[float(cell) for cell in row["body"].split(",")] for row in data])
""",
        "eager_handler.py",
        "eager",
    ),
    "plain_class": Style(
        """
from words import shout

class Greeter:
    def initialize(self, context):
        with open("greeting.txt") as file:
            self.greeting = file.read()
        self.keys = context.model_yaml_config["handler"]

    def handle(self, data, context):
        return [f"{self.greeting} {shout(row['body'])} {sorted(self.keys.items())}" for row in data]
""",
        extra={"greeting.txt": "hello", "words.py": "shout = str.upper"},
        config={
            "handler": {"model_file": "absent.bin", "task": 3, "input": "text", "profile": "fast", "x": 1}
        },
    ),
    "function": Style(
        """
class Service:
    calls = 0

_service = Service()

def handle(data, context):
    if data is None:
        _service.loaded_as = context.manifest["model"]["handler"]
        return None
    return [[_service.loaded_as, {name: repr(value) for name, value in row.items()}] for row in data]
""",
        "inference.py",
    ),
    "named_function": Style(
        "def reverse(data, context):\n    return data and [row['body'][::-1] for row in data]",
        "entry:reverse",
    ),
    "context": Style(
        """
import os

def handle(data, context):
    if data:
        system = dict(context.system_properties)
        return [{
            "is_here": os.path.samefile(system.pop("model_dir"), "."),
            "system": system,
            "manifest": sorted(context.manifest),
            "model": context.manifest["model"]["modelVersion"],
            "config": context.model_yaml_config,
            "class": type(context).__module__,
            "header": context.get_request_header(0, "X-Tenant"),
            "field": context.get_request_header(0, "body"),
            "explain": context.get_request_header(0, "explain"),
            "has_id": bool(context.get_request_id(0)),
        }]
""",
        config={"batchSize": 3, "maxBatchDelay": 1, "own": {"a": [1]}},
    ),
    "statuses": Style(
        """
def handle(data, context):
    for index, row in enumerate(data or []):
        context.set_response_status(row["body"], "As asked", index)
        context.set_response_content_type(index, "application/problem+json")
        context.set_response_header(index, "X-Own", "yes")
    return data and [{"status": row["body"]} for row in data]
"""
    ),
    "results": Style(
        """
import torch

RESULTS = {
    "tensor": torch.arange(3), "none": None, "nan": [float("nan"), 1e22], "tuple": (1, "a"), "true": True,
    "bytes": b"\\xff\\x00", "json": '{"a": 1}', "empty": "", "keys": {1: 2}, "rows": [[1, 2], [3, 4]],
}

def handle(data, context):
    return data and [RESULTS[row["body"]] for row in data]
"""
    ),
    "failures": Style(
        """
from ts.utils.util import PredictionException

def handle(data, context):
    asked = data and data[0]["body"]
    if asked == "refuse":
        raise PredictionException("not that one", 422)
    if asked == "raise":
        raise KeyError("lost")
    if asked == "memory":
        raise MemoryError
    return {"long": [1, 2], "dict": {}, "object": [object()]}.get(asked)
"""
    ),
    "batch": Style(
        """
def handle(data, context):
    numbers = [row["body"].pop("n") for row in data or []]
    return [{"inverse": 1 / number, "batch": len(numbers)} for number in numbers]
""",
        config={"batchSize": 3, "maxBatchDelay": 20_000, "handler": {"retry_alone": True}},
    ),
    "pieces": Style(
        """
from ts.handler_utils.utils import send_intermediate_predict_response

def handle(data, context):
    if data:
        for count in range(data[0]["body"]):
            send_intermediate_predict_response([{"at": count}], context.request_ids, "More", 200, context)
        assert data[0]["body"] != 13, "unlucky"
        return ["end"]
"""
    ),
    "turns": Style(
        BASE
        + """
class Countdown(BaseHandler):
    def initialize(self, context):
        self.left = {}

    def preprocess(self, data):
        ids = list(self.context.request_ids.values())
        for name, row in zip(ids, data):
            self.left[name] = row["body"] if row else self.left[name] - 1
        return ids

    def inference(self, ids):
        return [{"left": self.left[name]} for name in ids]

    def postprocess(self, results):
        self.context.stopping_criteria = [lambda result: result["left"] == 0] * len(results)
        return results
""",
        config={"continuousBatching": True, "batchSize": 2, "maxBatchDelay": 1},
    ),
    "upload": Style(
        """
import io
from PIL import Image
from ts.torch_handler.base_handler import BaseHandler

class Thumbnails(BaseHandler):
    def handle(self, data, context):
        return [self.shrink(row["data"], int(row["size"])) for row in data]

    def shrink(self, picture, size):
        Image.open(io.BytesIO(picture)).resize((size, size)).save(small := io.BytesIO(), "PPM")
        return small.getvalue()

_service = Thumbnails()

def handle(data, context):
    if data:
        context.set_response_content_type(0, "image/x-portable-pixmap")
        return _service.handle(data, context)
"""
    ),
}


def archive(name, folder):
    """Build `folder`/`name`.mar."""
    style, source = STYLES[name], folder / f"{name}-source"
    file = style.handler.partition(":")[0].removesuffix(".py") + ".py"
    write(source, {file: style.source, "net.py": NET, **style.extra})
    options = {"handler": str(source / style.handler)}
    if style.weights == "script":
        torch.jit.script(linear()).save(source / "weights.pt")
        options["serialized_file"] = str(source / "weights.pt")
    if style.weights == "eager":
        torch.save(linear().state_dict(), source / "weights.pth")
        options |= {"serialized_file": str(source / "weights.pth"), "model_file": str(source / "net.py")}
    if style.config:
        options["config_file"] = str(write(source, {"own.yaml": yaml.dump(style.config)}) / "own.yaml")
    if style.extra:
        options["extra_files"] = ",".join(str(source / each) for each in style.extra)
    config = ModelArchiverConfig(model_name=name, version="1.0", export_path=str(folder), **options)
    with patch.object(tempfile, "tempdir", str(source)):  # it deletes whatever there has the model's name
        ModelArchiver.generate_model_archive(config)
    return folder / f"{name}.mar"
