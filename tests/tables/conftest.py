"""These tests cross the layers: a table is sent as a file, and compared with the model's own `predict`."""

import json
import signal
from contextlib import ExitStack, closing
from itertools import count

import cloudpickle
import numpy as np
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from mimeserve.cli import main
from tests.support.models import CSV, JSON, make_folder

_SUFFIXES = {CSV: ".csv", "application/jsonlines": ".jsonl", "application/vnd.apache.parquet": ".parquet"}


class Served:
    """One model folder, on the ASGI server and through `mimeserve batch`."""

    def __init__(self, folder, app):
        self.folder, self._client = folder, TestClient(app)

    def post(self, body, content_type=CSV, accept=JSON):
        return self._client.post(
            "/invocations", content=body, headers={"Content-Type": content_type, "Accept": accept}
        )

    def batch(self, body, content_type=CSV, *flags):
        """The scored rows, or the command's error as text."""
        file = self.folder.with_name(f"rows{_SUFFIXES[content_type.partition(';')[0]]}")
        file.write_bytes(body.encode() if isinstance(body, str) else body)
        out = file.with_name("out.jsonl")
        arguments = ["batch", self.folder, file, "-o", out, "--content-type", content_type, *flags]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        return result.output if result.exit_code else list(map(json.loads, out.read_bytes().splitlines()))

    def check(self, body, expected, content_type=CSV, head=1):
        """The whole file gets `expected` from both. So does each row alone, below `head` lines of a CSV."""
        found = {"whole": self._rows(body, content_type)}
        if content_type.partition(";")[0] in _SUFFIXES:
            for rows in (1, 3, 20_000):
                found[f"batches of {rows}"] = self.batch(body, content_type, "--chunk-rows", rows)
        if content_type.startswith(CSV) and head is not None:
            lines = body.splitlines(keepends=True)
            alone = (body[:0].join([*lines[:head], line]) for line in lines[head:])
            found["alone"] = [row for each in alone for row in self._rows(each, content_type)]
        expected = np.asarray(expected)
        for way, rows in found.items():
            assert not isinstance(rows, str), f"{way}: {rows}"
            assert np.shape(rows) == expected.shape, f"{way}: {rows}"
            if expected.dtype.kind == "f":
                tolerance = 1e-6 if expected.dtype == np.float32 else 1e-9
                np.testing.assert_allclose(np.array(rows, float), expected, tolerance, tolerance, err_msg=way)
            else:
                assert rows == expected.tolist(), way

    def check_refused(self, body, words, content_type=CSV):
        """Both refuse the file with a message that has these words."""
        reply = self.post(body, content_type)
        assert (reply.status_code // 100, words in reply.text) == (4, True), reply.text
        if content_type.partition(";")[0] in _SUFFIXES:
            message = self.batch(body, content_type)
            assert isinstance(message, str) and words in message, message

    def _rows(self, body, content_type):
        reply = self.post(body, content_type)
        assert reply.status_code == 200, (body[:300], reply.text)
        return reply.json()


@pytest.fixture
def answers(tmp_path, monkeypatch, batch_in_process):
    """`answers(model).check(file, model.predict(frame))`. The model is an object to pickle, or a folder."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    numbers = count()

    def serve(model, **settings):
        folder = model
        if not hasattr(model, "is_dir"):
            folder = make_folder(tmp_path / f"model{next(numbers)}")
            (folder / "model.pkl").write_bytes(cloudpickle.dumps(model))
        make_folder(folder, config={"handler": settings} if settings else None)
        app = stack.enter_context(closing(create_app(folder)))
        assert app.wait(60)
        return Served(folder, app)

    with ExitStack() as stack:
        yield serve
