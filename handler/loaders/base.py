"""What a loader is, and what it is told."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..folder import Folder
from ..models.base import Model
from ..settings import Settings


class Deployment(NamedTuple):
    """Where a model is loaded from, and where it will run."""

    folder: Folder
    settings: Settings
    device: Any


class Loader(Protocol):
    """A module of this package. It imports its framework in `load`, so that listing it costs nothing."""

    @property
    def PATTERNS(self) -> Sequence[str]:
        """The names of its files, as they lie in a model folder."""

    def recognises(self, path: Path) -> bool:
        """Whether this file or folder is of its kind."""

    def load(self, path: Path, deployment: Deployment) -> Model: ...
