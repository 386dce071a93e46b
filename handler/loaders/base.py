"""What a loader is, and what it is told."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..config.folder import Folder
from ..config.settings import Settings
from ..models.base import Device, Model
from ..usercode.hooks import Hooks


class Deployment(NamedTuple):
    """The folder that a model is loaded from, its settings, and the device that it will run on."""

    folder: Folder
    settings: Settings
    device: Device
    hooks: Hooks = Hooks()
    read_network: Callable[[Path, str, str, Device], Any] | None = None
    """In place of `pretrained.load_network`, for a text model whose weights are in an ONNX graph."""

    def with_settings(self, **changes: Any) -> "Deployment":
        return self._replace(settings=replace(self.settings, **changes))


class Loader(Protocol):
    """A module of this package. It imports its framework in `load`, so that listing it costs nothing."""

    @property
    def PATTERNS(self) -> Sequence[str]:
        """The names of its files, as they lie in a model folder."""

    def recognises(self, path: Path) -> bool:
        """Whether this file or folder is of its kind."""

    def load(self, path: Path, deployment: Deployment) -> Model: ...
