"""Send requests to a model in this process, through the pipeline that a server would use."""

import json
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .archives.sources import open_model
from .handler.common.messages import Headers
from .handler.hosts.local import LocalModel

__all__ = ["Client", "Reply"]


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    """Loads `model`: a model folder, a lone model file, a .mar or a .tar.gz."""

    def __init__(self, model: str | Path) -> None:
        with ExitStack() as stack:
            self.model = LocalModel(stack.enter_context(open_model(Path(model))))
            self._cleanup = weakref.finalize(self, stack.pop_all().close)

    def post(
        self,
        body: bytes | bytearray | memoryview | str,
        content_type: str | None = None,
        accept: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        named = {"Content-Type": content_type, "Accept": accept}
        sent = {**(headers or {}), **{name: value for name, value in named.items() if value is not None}}
        content = body.encode() if isinstance(body, str) else bytes(memoryview(body))
        (response,) = self.model([self.model.request(content, sent)])
        answer = response.whole()
        replied = Headers({"Content-Type": response.content_type, **response.headers})
        return Reply(response.status, response.content_type, replied, answer)

    def close(self) -> None:
        """Unload the model's modules, and remove the folder that an archive was unpacked into."""
        self.model.service.close()
        self._cleanup()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
