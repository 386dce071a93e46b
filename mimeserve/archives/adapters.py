"""Carrying a PEFT adapter's base model, which may lie anywhere on this machine."""

import ast
import json
import os
from contextlib import suppress
from pathlib import Path

from ..handler.common.errors import LoadError, loading
from ..handler.config.environment import Environment
from ..handler.config.folder import Folder
from ..handler.config.imports import nodes_of, own_sources
from ..handler.config.settings import Settings
from ..handler.loaders import huggingface, lora
from ..handler.loaders.ahead import has_stock_handler
from ..handler.loaders.base import Deployment
from ..handler.loaders.base_models import BASE_KEY, is_inside, require_base
from ..handler.loaders.discovery import choose_path
from ..handler.loaders.pretrained import read_config
from .contents import Files

# The user has not chosen to pack the base's folder, which may hold anything, so only these are taken.
_NEEDED = (
    *huggingface.WEIGHTS,
    *("model*.index.json", "pytorch_model*.index.json"),
    *("config.json", "generation_config.json", "tokenizer_config.json", "*processor_config.json"),
    *huggingface.VOCABULARIES,
    *("merges.txt", "special_tokens_map.json", "added_tokens.json", "normalizer.json", "tekken.json"),
    *("vocab-*.json", "*_vocab.json", "bpe.codes", "dict.txt", "*.tiktoken", "*.tokenizer"),
    *("chat_template.*", "additional_chat_templates/*.jinja"),
    *("modules.json", "config_sentence_transformers.json", "sentence_*_config.json"),
)
_PLACES = ("", "[0-9]_*/")  # sentence-transformers has a subfolder for each module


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
        parts = {file for place in _PLACES for each in _NEEDED for file in base.glob(place + each)}
        read = (file for file in sorted(parts) if file.is_file() and not file.name.startswith("."))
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
        is_ours = not (has_stock_handler(folder) or _has_own_model_fn(folder))
        if is_ours and lora.has_adapter(path) and path.is_relative_to(folder.path):
            return path
    return None


def _has_own_model_fn(folder: Folder) -> bool:
    """Whether the script has a model_fn that does not rest on ours."""
    if (program := folder.program()) is None:
        return False
    nodes = nodes_of(program)
    if any(isinstance(node, ast.alias) and node.name == "*" for node in nodes):
        nodes = [node for file in own_sources(program, folder.import_paths) for node in nodes_of(file)]
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    ours = {each.name for node in imports if str(node.module).startswith("mimeserve") for each in node.names}
    names = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "id")}
    return "model_fn" in names - ours
