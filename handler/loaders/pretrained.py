"""What every loader of a `save_pretrained` folder needs: the task that was asked for, and the network."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...serializers.errors import quote_all
from ..common.errors import LoadError
from ..config.environment import export_default
from ..models.base import Device
from . import kept
from .base import Deployment
from .lora import Adapter, has_adapter

OFFLINE = {"trust_remote_code": False, "local_files_only": True}
"""Arguments for every `from_pretrained`: nothing is downloaded, and no code in the folder runs."""


def asked_task(deployment: Deployment) -> str | None:
    settings = deployment.settings
    implied = "sentence-embeddings" if settings.pooling else deployment.folder.environment.hf_task
    return settings.task or implied or None


def read_config(path: Path) -> Any:
    """The content of a JSON file, or an empty dict if there is no such file."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def load_network(path: Path, class_name: str, task: str, device: Device, unread: str = r"^pooler\.") -> Any:
    """The network as the transformers class of this name, refused if the task needs weights that it lacks.

    `unread` matches those that it may lack. No text pipeline of a bare encoder reads its pooler.
    """
    return kept.read(_read_network, path, class_name, task, device, unread)


def _read_network(path: Path, class_name: str, task: str, device: Device, unread: str) -> Any:
    export_default("HF_HUB_DISABLE_TELEMETRY", "1")
    import transformers.pipelines  # every caller needs them next, and forked workers then share them

    from .mapped import unmap_module

    kind = getattr(transformers, class_name)
    config = transformers.AutoConfig.from_pretrained(path, **OFFLINE)
    if getattr(config, "use_pretrained_backbone", False):  # it would download weights that the folder has
        config.use_pretrained_backbone = False
    if has_adapter(path):
        network = _read_adapted(path, kind, config, task, unread)
    else:
        network, report = kind.from_pretrained(path, config=config, output_loading_info=True, **OFFLINE)
        if missing := _needed(report["missing_keys"], network, unread):
            raise LoadError(f"{path} lacks weights for {task} ({quote_all(missing, 5)}): set handler.task")
    if str(device) == "cpu":  # the move to any other device copies the weights
        unmap_module(network)
    return network


def _read_adapted(path: Path, kind: Any, config: Any, task: str, unread: str) -> Any:
    from transformers import AutoTokenizer

    adapter = Adapter(path)
    adapter.fit_labels(config)
    with adapter.base_alone() as base:
        network, report = kind.from_pretrained(
            base, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **OFFLINE
        )
    network.name_or_path = network.config.name_or_path = str(path)
    resized = (each if isinstance(each, str) else each[0] for each in report["mismatched_keys"])
    lacking = _needed([*report["missing_keys"], *resized], network, unread)
    if missing := [name for name in lacking if name not in adapter.weights]:
        raise LoadError(
            f"neither the adapter in {path} nor its base has weights for {task} ({quote_all(missing, 5)}): "
            "set handler.task, or train with these layers in modules_to_save"
        )
    has_tokenizer = (path / "tokenizer_config.json").is_file()
    adapter.fit_embeddings(
        network, len(AutoTokenizer.from_pretrained(path, **OFFLINE)) if has_tokenizer else 0
    )
    return adapter.apply(network)


def _needed(unset: Iterable[str], network: Any, unread: str) -> list[str]:
    """Those that the task reads, of the weights that transformers has filled with random numbers."""
    # Version 4 names a bare network's as if it had a head.
    prefix = f"{network.base_model_prefix}." if network.base_model is network else ""
    names = (name.removeprefix(prefix) for name in unset)
    return sorted(name for name in names if not re.search(unread, name))
