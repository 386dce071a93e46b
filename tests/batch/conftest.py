import json
import signal

import pytest
from click.testing import CliRunner

from mimeserve.cli import main
from tests.support.models import make_folder

ECHO = "def model_fn(_): return lambda data: data"
COLUMNS = {"handler": {"input": {"columns": {"name": "str", "size": "float64"}}}}


@pytest.fixture
def batch(tmp_path, monkeypatch, batch_in_process):
    """Gives the records of the output, or the error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIMESERVE_KEEP", "")  # so that what --keep sets is undone
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(files, *flags, out="out.jsonl", model=None, inference=ECHO, config=COLUMNS):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        model = model or make_folder(tmp_path / "model", inference=inference, config=config)
        arguments = ["batch", str(model), next(iter(files)).partition("/")[0], "-o", out, "--chunk-rows", "2"]
        result = CliRunner().invoke(main, [*arguments, *flags], catch_exceptions=False)
        assert not list(tmp_path.rglob(".mimeserve*"))
        if result.exit_code:
            assert not (tmp_path / out).exists()
            return result.output
        path = tmp_path / out
        return list(map(json.loads, path.read_bytes().splitlines())) if out.endswith(".jsonl") else path

    return run
