"""A model in this process, for hosts that are not TorchServe."""

import itertools
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..common.forks import EndForks
from ..common.messages import Headers, Request, Response
from ..config.folder import Folder
from ..service import Overrides, load
from ..usercode.context import Context


class LocalModel:
    def __init__(
        self, path: str | Path | Folder, overrides: Overrides | None = None, owns_process: bool = False
    ) -> None:
        """In a process of its own, a handler works in its folder from now on, as it does on TorchServe."""
        folder = path if isinstance(path, Folder) else Folder.at(path)
        if owns_process and folder.handler:
            os.chdir(folder.path)
        self._context = Context(folder)
        # Request ids look like TorchServe's UUIDs, but a counter saves a system call for each request.
        self._id_prefix, self._numbers = str(uuid.uuid4())[:24], itertools.count()
        self._lock = threading.RLock()  # neither a model nor a hook need be thread-safe
        self.service = load(folder, self._context, None, overrides)
        self.info = self.service.info

    def request(self, body: bytes, headers: Mapping[str, str]) -> Request:
        request_id = f"{self._id_prefix}{next(self._numbers):012x}"
        lowered = {name.lower(): value for name, value in headers.items()}
        return Request(body, lowered, request_id, self._context.for_request(Headers(headers), request_id))

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        with self._lock, EndForks():
            return self.service.answer(requests)
