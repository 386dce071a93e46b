"""The modules that follow the network in a sentence-transformers folder."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ...serializers.errors import quote
from ..common.errors import LoadError
from ..models.huggingface.text.pooling import MODES, Dense, Normalize, Pooling
from .pretrained import read_config

# In older folders each mode has a flag. Their vectors are joined in this order.
_FLAGS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)


def not_computed(path: Path, what: str) -> LoadError:
    return LoadError(
        f"{path} has {what}, which mimeserve does not compute: write a model_fn and a predict_fn "
        "that call sentence-transformers, or set handler.task to a pipeline's task for the network alone"
    )


def read_embedding_modules(
    root: Path, modules: Sequence[tuple[str, Path]], declared: Sequence[str]
) -> tuple[Pooling, torch.nn.Sequential]:
    """The pooling and the layers after it. With no modules, it is as `declared`, or the library's default."""
    if declared:
        if modules:
            raise LoadError(f"{root} records its pooling in modules.json: remove handler.pooling")
        if not (modes := [each for each in declared if each != "normalize"]):
            raise LoadError("handler.pooling: expected a mode before normalize, such as mean+normalize")
        return Pooling(modes), torch.nn.Sequential(*([Normalize()] if "normalize" in declared else []))
    if not modules:
        is_causal = "ForCausalLM" in str(read_config(root / "config.json").get("architectures"))
        return Pooling(["lasttoken" if is_causal else "mean"]), torch.nn.Sequential()
    (kind, path), *layers = modules
    if kind != "Pooling":
        raise not_computed(path, f"the module {quote(kind)} before any pooling")
    return _read_pooling(path), torch.nn.Sequential(*(_read_layer(*each) for each in layers))


def _read_pooling(path: Path) -> Pooling:
    config = _required_config(path)
    flagged = [mode for mode, flag in zip(MODES, _FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    if not set(modes) <= MODES.keys():
        raise not_computed(path, f"the pooling mode {quote(named)}")
    return Pooling(modes, config.get("include_prompt", True))


def _read_layer(kind: str, path: Path) -> torch.nn.Module:
    """A module from vectors to vectors."""
    config = _required_config(path) if kind in ("Dense", "LayerNorm") else read_config(path / "config.json")
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise not_computed(path, f"a {kind} module with the {key} {quote(config[key])}")
    match kind:
        case "Normalize":
            return Normalize()
        case "Dropout":
            return torch.nn.Identity()
        case "LayerNorm":
            norm = torch.nn.LayerNorm(config["dimension"])
            return _with_weights(torch.nn.Sequential(OrderedDict(norm=norm)), path)
        case "Dense":
            linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
            activation = read_activation(config.get("activation_function", "torch.nn.Tanh"), path)
            return _with_weights(Dense(linear, activation, config.get("use_residual", False)), path)
    raise not_computed(path, f"the module {quote(kind)}")


def read_activation(name: str, path: Path) -> torch.nn.Module:
    """An activation from torch.nn. Importing any other would run code that the folder names."""
    kind = getattr(torch.nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
        raise not_computed(path, f"the activation {quote(name)}")
    return kind().eval()


def _required_config(path: Path) -> Any:
    if not (path / "config.json").is_file():
        raise LoadError(
            f"modules.json lists {path.name}, but {path / 'config.json'} is missing: copy the model with "
            "its subfolders, or set handler.task to feature-extraction for the tokens' states"
        )
    return read_config(path / "config.json")


def _with_weights(module: torch.nn.Module, path: Path) -> torch.nn.Module:
    from safetensors.torch import load_file

    if (path / "model.safetensors").is_file():
        module.load_state_dict(load_file(path / "model.safetensors"))
    else:
        module.load_state_dict(torch.load(path / "pytorch_model.bin", "cpu", weights_only=True))
    return module
