"""The `context` that hooks get."""

import copy
from typing import Any

from ..common.messages import Headers
from ..config.folder import Folder


def view(context: "Context", index: int) -> "Context":
    """`context` as one request of a batch sees it: that request is index 0, and there is no other."""
    if len(context.request_processor) == 1:
        return context
    own = copy.copy(context)
    own.request_processor = [context.request_processor[index]]
    own.request_ids = {0: context.get_request_id(index)}
    return own


class Exchange:
    """One request's headers and its reply's, with the methods of TorchServe's `RequestProcessor`."""

    def __init__(self, headers: dict[str, Any]) -> None:
        self._headers = headers
        self.status: tuple[int, str | None] = (200, None)
        self.reply_headers: dict[str, str] = {}

    def get_request_properties(self) -> dict[str, Any]:
        return self._headers

    def get_request_property(self, key: str) -> Any:
        # Servers other than TorchServe do not keep the client's letter case.
        return Headers(self._headers).get(key)

    def report_status(self, code: int, reason_phrase: str | None = None) -> None:
        self.status = (code, reason_phrase)

    def add_response_property(self, key: str, value: str) -> None:
        self.reply_headers[key] = value


class _NoSocket:
    """Discards the pieces that a handler streams during the warm-up."""

    def sendall(self, frame: bytes) -> None:
        pass


class _NoMetrics:
    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


class Context:
    """A replacement for TorchServe's `Context` on other hosts. In annotations, it stands for either."""

    stopping_criteria = None
    cl_socket: Any = _NoSocket()

    def __init__(self, folder: Folder, gpu_id: int | None = None) -> None:
        self.model_name = folder.name
        self.manifest = {"model": {"modelName": folder.name, **folder.manifest}}
        self.model_yaml_config = folder.config()
        self.system_properties = {"model_dir": str(folder.path), "gpu_id": gpu_id, "batch_size": 1}
        self.metrics: Any = _NoMetrics()
        self.request_ids: dict[int, str | None] = {}
        self.request_processor: list[Exchange] = []

    def for_request(self, headers: dict[str, Any], request_id: str) -> "Context":
        own = object.__new__(Context)
        own.__dict__.update(self.__dict__, request_ids={0: request_id}, request_processor=[Exchange(headers)])
        return own

    def get_request_id(self, idx: int = 0) -> str | None:
        return self.request_ids.get(idx)

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.request_processor[idx].get_request_property(key)

    def get_all_request_header(self, idx: int) -> dict[str, Any]:
        return self.request_processor[idx].get_request_properties()

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.request_processor[idx].report_status(code, phrase)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        self.set_response_status(code, phrase)

    def get_response_status(self, idx: int) -> tuple[int, str | None]:
        return self.request_processor[idx].status

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.request_processor[idx].add_response_property(key, value)

    def get_response_headers(self, idx: int) -> dict[str, str]:
        return self.request_processor[idx].reply_headers

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_content_type(self, idx: int) -> str | None:
        return self.get_response_headers(idx).get("content-type")
