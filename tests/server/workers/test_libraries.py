"""What a template imports for a model, and which models get a fresh process."""

import pickle

import pytest
from sklearn.linear_model import Ridge

from mimeserve.handler.config.folder import Folder
from mimeserve.server.workers.libraries import libraries_of
from tests.support.folders import write


def packages(tmp_path, files):
    modules = libraries_of(Folder.at(write(tmp_path, files)))
    return None if modules is None else {module.partition(".")[0] for module in modules}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"model.pt": ""}, {"torch"}),
        ({"model.onnx": ""}, {"onnxruntime"}),
        ({"model.pkl": pickle.dumps(Ridge())}, {"sklearn"}),
        ({"model.json": '{"learner": {}}'}, {"xgboost"}),
        ({"code/inference.py": "from net import Net", "code/net.py": "import torch.nn"}, {"torch"}),
        (
            {"inference.py": "import os\nos.environ.get('A'); os.environ['B'] == 1", "notes.txt": "sklearn."},
            set(),
        ),
        ({"inference.py": "import sys, pandas\nsys.path.append('.')"}, {"pandas"}),
    ],
)
def test_the_libraries_come_from_the_files(tmp_path, files, expected):
    assert packages(tmp_path, files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"inference.py": "import os\nos.environ['HF_HOME'] = '/tmp'"},
        {
            "inference.py": "import setup",
            "code/setup.py": "from os import environ\nenviron.setdefault('A', '1')",
        },
        {"inference.py": "import sys\nsys.path.insert(0, 'lib')"},
        {"inference.py": "import os\nos.system('pip install -U transformers')"},
        {"code/sympy/__init__.py": ""},
        {"typing_extensions.py": ""},
        {"mimeserve_wheels/index.json": "{}"},
    ],
)
def test_a_folder_that_could_change_an_import_gets_a_fresh_process(tmp_path, files):
    assert packages(tmp_path, files | {"model.pt": ""}) is None
