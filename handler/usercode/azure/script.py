"""A scoring script, called as Azure ML's inference server calls it."""

import inspect
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ....serializers.limits import Limits
from ...common.errors import LoadError, loading
from ...common.messages import Request, Response
from ...config.environment import AZURE_MODEL_DIR, exporting
from ...config.folder import Folder
from ...config.imports import imported_through
from ..bodies import NO_BODY, EncodedBody
from ..streams import labelled
from . import arguments
from .importing import import_script

_HEADERS = "request_headers"


class ScoreScript:
    """Use it only under the import lock: the variable and the working directory belong to the process."""

    def __init__(self, path: Path, folder: Folder) -> None:
        self._name = path.relative_to(folder.path)
        self._model_dir, self._working_dir = folder.score_model_dir(path), folder.path
        imported = imported_through(path, folder.import_paths)
        with self._in_place():
            self._module, self._style = import_script(path, imported)
        parameters = inspect.signature(self._module.run).parameters
        self._takes_headers = _HEADERS in parameters
        self._parameters = [each for each in parameters.values() if each.name != _HEADERS]
        are_named = all(
            each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in self._parameters
        )
        if not (self._parameters and are_named):
            raise LoadError(f"{path}: run must take its input by name, with no *args and no **kwargs")
        self._app: Any = None
        if self._style == "raw" or "flask" in imported:  # `jsonify` and its like need an application
            with loading("importing Flask"):
                from flask import Flask

            self._app = Flask(__name__, root_path=str(folder.path), static_folder=None)

    def __str__(self) -> str:
        return f"{self._name}, with {AZURE_MODEL_DIR}={self._model_dir}"

    def init(self) -> None:
        with loading(f"init of {self},"), self._in_place():
            self._module.init()

    def run(self, request: Request, limits: Limits) -> Response:
        with self._in_place(), ExitStack() as stack:
            raw = self._app and stack.enter_context(self._app.request_context(arguments.environ_of(request)))
            if self._style == "schema":
                given = arguments.members_of(request, limits, self._parameters)
            else:
                value = raw.request if self._style == "raw" else arguments.text_of(request, limits)
                given = {self._parameters[0].name: value}
            if self._takes_headers:
                given[_HEADERS] = arguments.headers_of(request)
            return self._to_response(self._module.run(**given))

    def _to_response(self, result: Any) -> Response:
        if not hasattr(result, "iter_encoded"):  # text is written as JSON too, even if it holds JSON
            return Response(200, "application/json", json.dumps({} if result is None else result).encode())
        headers = {name: ", ".join(result.headers.getlist(name)) for name, _ in result.headers}
        response = labelled(result.status_code, headers, b"")
        if response.status not in NO_BODY:
            response.body = self._pieces(EncodedBody(result)) if result.is_streamed else result.get_data()
        return response

    def _pieces(self, body: EncodedBody) -> Iterator[bytes]:
        with closing(body):
            while True:
                with self._in_place():
                    piece = next(body, None)
                if piece is None:
                    return
                yield piece

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        """Scripts open files by relative paths, and may change the directory for their later calls."""
        previous = Path.cwd()
        os.chdir(self._working_dir)
        try:
            with exporting(AZURE_MODEL_DIR, str(self._model_dir)):
                yield
            self._working_dir = Path.cwd()
        finally:
            os.chdir(previous)
