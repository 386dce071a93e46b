"""A model store: a folder of archives, which is not a model itself."""

from pathlib import Path

from ..handler.config.folder import Folder
from .sources import is_archive

_OF_A_MODEL = ("MAR-INF", "code", "*.py", "model-config.yaml", "serve.pkl")


def archives_in_store(path: Path) -> list[Path]:
    """The archives in `path`, or an empty list if it is not a store."""
    entries = (
        sorted(each for each in path.iterdir() if not each.name.startswith(".")) if path.is_dir() else []
    )
    archives = [each for each in entries if each.is_file() and is_archive(each)]
    # A folder of nothing but archives is known without importing the loaders, which saves memory.
    return archives if archives == entries or (archives and not _is_model(path)) else []


def _is_model(path: Path) -> bool:
    from ..handler.loaders.discovery import holds_model
    from ..handler.usercode.plugins import installed

    has_code = any(any(path.glob(pattern)) for pattern in _OF_A_MODEL) or Folder.at(path).program()
    return bool(has_code or holds_model(path) or installed())
