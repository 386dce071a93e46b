"""Finding the model that a PEFT adapter was trained on. Nothing is downloaded."""

from contextlib import suppress
from pathlib import Path

from ...serializers.errors import quote
from ..common.errors import LoadError
from . import huggingface
from .lora import CONFIG, adapters_in, has_adapter, is_checkpoint
from .pretrained import read_config

BASE_KEY = "base_model_name_or_path"


def require_base(adapter: Path, root: Path) -> Path:
    if base := find_base(adapter, root):
        return base
    name = read_config(adapter / CONFIG).get(BASE_KEY)
    raise LoadError(
        f"found no base model for the adapter in {adapter}, which names {quote(name)}, and nothing is "
        f"downloaded: save that model in {root / 'base'}, or give its folder as {BASE_KEY} in {CONFIG}"
    )


def find_base(adapter: Path, root: Path) -> Path | None:
    """A base in the model's folder `root` comes first, since the recorded path is the training machine's."""
    if huggingface.recognises(adapter):
        return adapter
    config = read_config(adapter / CONFIG)
    name = str(config.get(BASE_KEY) or "")
    named = [path for path in (adapter / name, root / name) if _is_base(path)] if name else []
    # A model under any other name may have the adapter merged into it already.
    beside = [
        path
        for path in _models_in(root)
        if path != root and (path.name == Path(name).name or path.name.lower() in ("base", "base_model"))
    ]
    found = [*(path for path in named if is_inside(path, root)), *beside, *named]
    return found[0] if found else _in_hub_cache(name, config.get("revision"))


def adapter_of_only_model(root: Path) -> Path | None:
    """The adapter, if the folder holds just one, and no model apart from its base."""
    adapters, models = adapters_in(root), _models_in(root)
    with suppress(ValueError, AttributeError):  # its load says what is wrong with the configuration
        if len(adapters) == len(models) == 1 and (base := find_base(adapters[0], root)):
            return adapters[0] if base.samefile(models[0]) else None
    return None


def without_checkpoints(models: list[Path], root: Path) -> list[Path]:
    """A trainer's checkpoints of an adapter give way to any other model but their own base."""
    checkpoints = [path for path in models if is_checkpoint(path.name) and has_adapter(path)]
    others = [path for path in models if path not in checkpoints]
    with suppress(ValueError, AttributeError):  # a checkpoint may be half written
        bases = filter(None, (find_base(path, root) for path in checkpoints))
        if len(others) == 1 and any(map(others[0].samefile, bases)):
            return models
    return others or models


def is_inside(path: Path, root: Path) -> bool:
    """A link in the folder counts as part of it."""
    is_below = path.is_relative_to(root) and ".." not in path.relative_to(root).parts
    return is_below or path.resolve().is_relative_to(root.resolve())


def _models_in(root: Path) -> list[Path]:
    visible = (path for path in sorted(root.glob("[!.]*")) if not is_checkpoint(path.name))
    return list(filter(_is_base, [root, *visible]))


def _is_base(path: Path) -> bool:
    with suppress(OSError):  # the training machine's path may be closed to this user
        return huggingface.recognises(path) and not has_adapter(path)
    return False


def _in_hub_cache(name: str, revision: str | None) -> Path | None:
    with suppress(ImportError, ValueError, OSError):  # the name may be no hub's
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_base(Path(config).parent):
            return Path(config).parent
    return None
