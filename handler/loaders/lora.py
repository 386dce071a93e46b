"""A PEFT adapter, such as a LoRA: its files, and putting it on a network."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...serializers.base import is_installed
from ...serializers.errors import quote_all
from ..common.errors import LoadError
from .base import Deployment

CONFIG, WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
_LAST_LAYER = re.compile(r"(classifier|score|(classifier|classification_head)\.out_proj)\.weight")
# The parts of a weight's name that PEFT adds to the network's own.
_WRAPPERS = re.compile(r"^base_model\.(model\.)?|\.(base_layer|token_adapter)(?=\.)")
_MERGE = "save the model after merge_and_unload(), without the adapter's files"


def has_adapter(path: Path) -> bool:
    return any((path / name).is_file() for name in (CONFIG, *WEIGHTS))


def is_checkpoint(name: str) -> bool:
    return bool(re.fullmatch(r"checkpoint-\d+", name))


def adapters_in(root: Path) -> list[Path]:
    """The folders that hold an adapter, apart from a trainer's checkpoints."""
    found = filter(has_adapter, sorted([root, *root.glob("*"), *root.glob("*/**/*")]))  # `*` follows links
    return [each for each in found if not any(map(is_checkpoint, each.relative_to(root).parts))]


def require_peft(adapter: Path) -> None:
    if not is_installed("peft"):
        raise LoadError(f"{adapter} has an adapter, which needs peft: install mimeserve[peft], or {_MERGE}")


def require_whole(adapter: Path) -> None:
    if not ((adapter / CONFIG).is_file() and any((adapter / name).is_file() for name in WEIGHTS)):
        raise LoadError(f"{adapter} has only part of an adapter: expected {CONFIG} and {WEIGHTS[0]}")


def refuse_other_adapters(path: Path, deployment: Deployment) -> None:
    """Refuse an adapter in another folder, which may belong to these weights, unless `model_file` is set."""
    own = (path / CONFIG).resolve()
    others = [each for each in adapters_in(deployment.folder.path) if (each / CONFIG).resolve() != own]
    if others and not deployment.settings.model_file:
        raise LoadError(
            f"the adapter in {others[0]} would be ignored: set handler.model_file to its folder, "
            f"or to that of the model in {path} to serve that without it"
        )


class Adapter:
    """The adapter in a folder that has its base model's files too."""

    def __init__(self, path: Path) -> None:
        require_peft(path)
        require_whole(path)
        import torch
        from safetensors.torch import load_file

        safe, pickled = (path / name for name in WEIGHTS)
        saved = load_file(safe) if safe.is_file() else torch.load(pickled, "cpu", weights_only=True)
        self._path = path
        self.weights = {_WRAPPERS.sub("", name): weight for name, weight in saved.items()}
        """They go by the network's names, so a head that was saved whole has those that the base lacks."""

    def fit_labels(self, config: Any) -> None:
        """PEFT does not record the number of labels, which only the head's shape shows."""
        for name, weight in self.weights.items():
            if _LAST_LAYER.fullmatch(name) and len(weight) != config.num_labels:
                config.num_labels, config.problem_type = len(weight), None

    @contextmanager
    def base_alone(self) -> Iterator[Path]:
        """Beside an adapter, transformers does not report the weights that the base lacks."""
        with TemporaryDirectory() as base:
            for file in self._path.iterdir():
                if file.name not in (CONFIG, *WEIGHTS):
                    Path(base, file.name).symlink_to(file.absolute())
            yield Path(base)

    def fit_embeddings(self, network: Any, tokens: int) -> None:
        """Make room for added tokens: as many as the adapter saved, or else as its tokenizer has."""
        with suppress(NotImplementedError):  # a network of pictures or sound may have no table
            table = network.get_input_embeddings()
            names = (name for name, each in network.named_modules(remove_duplicate=False) if each is table)
            saved = [len(self.weights[key]) for name in names if (key := f"{name}.weight") in self.weights]
            rows = getattr(table, "num_embeddings", None)
            if rows and (wanted := saved[0] if saved else max(rows, tokens)) != rows:
                network.resize_token_embeddings(wanted)

    def apply(self, network: Any) -> Any:
        """The adapted network, once all of the adapter is seen to be in it."""
        from peft import PeftModel

        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            adapted = PeftModel.from_pretrained(network, str(self._path), torch_device="cpu")
        # Weights are compared by value, since both libraries rename them as they load.
        loaded = list(adapted.state_dict().values())
        lost = [
            name
            for name, weight in self.weights.items()
            if not any(each.shape == weight.shape and each.equal(weight.to(each)) for each in loaded)
        ]
        if lost:
            kind, names = type(network).__name__, quote_all(lost, 3)
            raise LoadError(f"a {kind} has no place for {names} of the adapter in {self._path}: {_MERGE}")
        if any("missing adapter keys" in str(each.message) for each in warned):
            raise LoadError(f"the adapter in {self._path} lacks weights for layers that its {CONFIG} targets")
        # Most kinds replace the network's own layers. These others work in the wrapper's forward pass.
        config = adapted.active_peft_config
        is_switched = config.peft_type == "XLORA" or getattr(config, "alora_invocation_tokens", None)
        return adapted if config.is_prompt_learning or is_switched else network
