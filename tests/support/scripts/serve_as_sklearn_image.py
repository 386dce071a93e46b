"""Serves $SAGEMAKER_BASE_DIR/model as the scikit-learn images do, and prints the replies to some requests.

Only that folder can supply mimeserve, and neither torch nor TorchServe can be imported.
"""

import collections.abc
import importlib
import json
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder

ABSENT = {"torch", "ts", "yaml", "sagemaker", "mlflow", "orjson", "simdjson"}


class ImageFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in ABSENT else super().find_spec(name, path, target)


sys.meta_path[:] = [BuiltinImporter, FrozenImporter, ImageFinder]
assert PathFinder.find_spec("mimeserve") is None
collections.Mapping = collections.abc.Mapping  # the package is older than Python 3.10
framework = importlib.import_module("sagemaker_containers._transformer")
worker = importlib.import_module("sagemaker_containers._worker")

sys.path.insert(0, sys.argv[1])
user = importlib.import_module("inference")
names = ("model_fn", "transform_fn", "input_fn", "predict_fn", "output_fn")
transformer = framework.Transformer(**{name: getattr(user, name, None) for name in names})
transformer.initialize()
client = worker.Worker(transform_fn=transformer.transform, module_name="inference").test_client()
replies = [
    client.post("/invocations", data=body, headers=headers) for body, headers in json.loads(sys.argv[2])
]
print(
    json.dumps(
        {
            "replies": [
                [reply.status_code, reply.content_type, reply.data.decode("latin-1")] for reply in replies
            ],
            "cloudpickle": getattr(sys.modules.get("cloudpickle"), "__file__", None),
        }
    )
)
