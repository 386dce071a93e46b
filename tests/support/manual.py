"""Reading the manual's examples, and running them as typed."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.folders import ROOT
from tests.support.models import make_folder

ADDRESS = "127.0.0.1:8080"
HANDLER = """
import os

def handle(data, context):
    if data:
        context.set_response_header(0, "worker", str(os.getpid()))
        return ["setosa" if request["body"][2] < 2.5 else "other" for request in data]
"""


def page(name):
    return (ROOT / name).read_text("utf-8")


def example(name, holding):
    """The one code block of a page that holds these words."""
    (block,) = [block for block in re.findall(r"```\w+\n(.*?)```", page(name), re.DOTALL) if holding in block]
    return block


def shortened(text):
    """With two decimals, as the pages write probabilities."""
    return re.sub(r"0\.\d+", lambda number: f"{float(number[0]):.2f}", text)


def shell(commands, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    return subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=env, text=True)


def archive_iris(folder):
    """A .mar from the stock archiver, whose replies name the process that made them."""
    make_folder(folder, species_py=HANDLER)
    shell("torch-model-archiver --model-name iris --version 1.0 --handler species.py", folder)
    return folder / "iris.mar"
