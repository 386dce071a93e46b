"""Carrying a PEFT adapter's base model, which may lie anywhere on this machine."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ..handler.common.errors import LoadError, loading
from ..handler.config.environment import Environment
from ..handler.config.folder import Folder
from ..handler.config.settings import Settings
from ..handler.loaders import lora
from ..handler.loaders.ahead import is_ours_to_load
from ..handler.loaders.base import Deployment
from ..handler.loaders.base_models import BASE_KEY, is_inside, require_base
from ..handler.loaders.discovery import choose_path
from ..handler.loaders.pretrained import read_config
from .contents import Files

# A hub's folder has the same weights for other frameworks, and a trainer's has its optimiser.
_UNREAD = (".h5", ".msgpack", ".ot", ".onnx", ".gguf", ".pt", ".pth", ".py", ".mar", ".gz")


def with_base_model(files: Files, folder: Folder, scratch: Path) -> Files:
    """The files with the base among them, and an adapter that names it by its place in the archive."""
    if (adapter := _served_adapter(files, folder)) is None:
        return files
    root = folder.path
    with loading(f"reading the adapter in {adapter}"):
        lora.require_whole(adapter)
        base, config = require_base(adapter, root), read_config(adapter / lora.CONFIG)
    if base == adapter:
        return files
    name = Path(os.path.relpath(base, root))
    if not (is_inside(base, root) and (name / "config.json").as_posix() in files):
        name = adapter.relative_to(root) / "base_model"
        parts = [*base.glob("[!.]*"), *base.glob("[0-9]_*/*")]  # with sentence-transformers' modules
        read = (file for file in sorted(parts) if file.is_file() and file.suffix not in _UNREAD)
        files = files | {(name / file.relative_to(base)).as_posix(): file for file in read}
    config[BASE_KEY] = os.path.relpath(root / name, adapter)
    (rewritten := scratch / lora.CONFIG).write_text(json.dumps(config, indent=2))
    return files | {(adapter.relative_to(root) / lora.CONFIG).as_posix(): rewritten}


def _served_adapter(files: Files, folder: Folder) -> Path | None:
    """There is none if the user's code loads the model, since it finds a base in its own way."""
    if not any(name.endswith(lora.CONFIG) for name in files):
        return None
    with suppress(LoadError):  # the load reports a folder that has no one model
        settings = Settings.read(folder.config(), Environment(), bool(folder.handler))
        path = choose_path(Deployment(folder, settings, None))
        if lora.has_adapter(path) and path.is_relative_to(folder.path) and is_ours_to_load(folder):
            return path
    return None
