"""What the Dockerfile says of each target's user, and the script that it writes. Nothing is built."""

import subprocess
from pathlib import Path

import pytest

DOCKERFILE = (Path(__file__).parent.parent / "Dockerfile").read_text()


def test_sagemakers_targets_run_as_root_and_the_others_do_not():
    users = {}
    for line in DOCKERFILE.splitlines():
        match line.split():
            case ["FROM", parent, "AS", stage]:
                users[stage] = users.get(parent, "root")
            case ["USER", user]:
                users[stage] = user
    assert stage == "torchserve"  # the default
    assert {name for name in users if users[name] == "root"} == {"torchserve", "asgi-sagemaker"}
    assert users["asgi"] == users["unprivileged"] == "10001"


@pytest.mark.parametrize(
    ("variables", "folder", "port"),
    [
        ({}, "/opt/ml/model", 8080),
        ({"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_BIND_TO_PORT": "9000"}, "/opt/ml/models", 9000),
    ],
)
def test_the_command_that_serve_runs(tmp_path, variables, folder, port):
    printing = DOCKERFILE[DOCKERFILE.index("printf") : DOCKERFILE.index("> /opt/venv/bin/serve")]
    script = subprocess.check_output(["/bin/sh", "-c", printing], text=True)
    (tmp_path / "mimeserve").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "mimeserve").chmod(0o755)
    variables = {"PATH": str(tmp_path), "MODEL_SERVER": "asgi", **variables}
    printed = subprocess.check_output(["/bin/sh", "-ec", script], env=variables, text=True)
    assert printed == f"serve {folder} --server asgi --host 0.0.0.0 --port {port}\n"
