"""A template is not forked if its children would share or lose something that it has started."""

import subprocess
import sys

import pytest

PREPARE = """
from mimeserve.server.workers.messages import ImportLibraries
from mimeserve.server.workers.template import prepare
print(prepare(ImportLibraries(("library",))))
"""


@pytest.mark.parametrize(
    ("library", "may_fork"),
    [
        ("import numpy\nnumpy.ones((500, 500)) @ numpy.ones((500, 500))", True),
        (
            "import threading, time\nthreading.Thread(target=time.sleep, args=(60,), daemon=True).start()",
            False,
        ),
        ("import polars, pyarrow", True),
        ("import polars\npolars.DataFrame({'a': range(10**6)}).sort('a', descending=True)", False),
        ("device = open(__file__)", False),
        ("raise ImportError", False),
    ],
)
def test_what_may_be_forked(tmp_path, library, may_fork):
    (tmp_path / "library.py").write_text(library)
    printed = subprocess.check_output([sys.executable, "-c", PREPARE], cwd=tmp_path, text=True)
    assert printed.strip() == str(may_fork)
