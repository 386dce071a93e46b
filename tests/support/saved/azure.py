"""Scripts for Azure ML, and what Azure's own inference server answers with them."""

import os
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support.folders import write
from tests.support.model_builder import environment, run
from tests.support.saved import Exchange

JSON = "application/json"
SERVER = Path(__file__).parents[1] / "scripts" / "serve_as_azure.py"

WITH_SCHEMA = """
import os
import joblib
import numpy as np
from inference_schema.parameter_types.numpy_parameter_type import NumpyParameterType
from inference_schema.parameter_types.standard_py_parameter_type import StandardPythonParameterType
from inference_schema.schema_decorators import input_schema, output_schema
from labels import NAMES

def init():
    global model
    model = joblib.load(os.path.join(os.getenv("AZUREML_MODEL_DIR"), "tree.pkl"))

@input_schema("data", NumpyParameterType(np.array([[0.5, 0.5]])))
@input_schema("loud", StandardPythonParameterType(False))
@output_schema(StandardPythonParameterType(["low"]))
def run(data, request_headers, loud=False):
    names = [NAMES[each].upper() if loud else NAMES[each] for each in model.predict(data)]
    return {"names": names, "dtype": str(data.dtype), "type": request_headers["Content-Type"]}
"""


class Sent(NamedTuple):
    body: bytes = b""
    content_type: str | None = JSON
    method: str = "POST"
    query: str = ""

    @property
    def headers(self):
        return {"x-team": "blue"} | ({"Content-Type": self.content_type} if self.content_type else {})


def azures_checks(folder, requests, script="score.py", model_dir=""):
    """For each request, a function that compares a reply with Azure's."""
    with tempfile.TemporaryDirectory() as scratch:
        asked, answered = Path(scratch, "requests"), Path(scratch, "replies")
        asked.write_bytes(pickle.dumps([(s.method, s.query, s.body, s.headers) for s in requests]))
        run(
            *(sys.executable, "-B", SERVER, asked, answered),
            cwd=folder,
            PYTHONPATH=os.pathsep.join(map(str, [environment("azure"), (folder / script).parent])),
            AML_APP_INSIGHTS_ENABLED="false",
            AML_APP_ROOT=str(folder),
            AZUREML_ENTRY_SCRIPT=script,
            AZUREML_MODEL_DIR=str(folder / model_dir),
        )
        return [partial(_check, *each) for each in pickle.loads(answered.read_bytes())]


def _check(status, content_type, body, reply):
    assert (reply.status, reply.content_type) == (status, content_type), reply.body
    if status >= 400 and body.startswith(b'{"message"'):  # each server words its own errors
        assert reply.json()["message"]
    else:
        assert reply.body == body, (reply.body, body)


def with_schema(folder):
    from sklearn.tree import DecisionTreeClassifier

    files = {
        "model/tree.pkl": pickle.dumps(DecisionTreeClassifier().fit([[0, 0], [1, 1]], [0, 1])),
        "onlinescoring/score.py": WITH_SCHEMA,
        "onlinescoring/labels.py": "NAMES = ['low', 'high']",
    }
    bodies = [b'{"data": [[0, 0], [1, 1]]}', b'{"data": [[1, 1]], "loud": true, "other": 1}']
    bodies += [b'{"data": [[1, 1, 1]]}', b'{"rows": []}', b"[[1, 1]]", b"{", b""]
    requests = [*map(Sent, bodies), Sent(bodies[0], "application/x+json"), Sent(b"1,1", "text/csv")]
    checks = azures_checks(write(folder, files), requests, "onlinescoring/score.py", "model")
    return [Exchange(s.body, s.content_type, None, check) for s, check in zip(requests, checks, strict=True)]


CASES = {"azure": with_schema}
