"""Which file in a folder is the model, and which loader reads it."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..common.errors import LoadError
from ..config.environment import THREADS, Environment
from ..config.folder import Folder
from ..config.settings import Settings
from ..models.base import Device, Model
from ..usercode.hooks import Hooks
from . import (
    adapted,
    boosters,
    huggingface,
    huggingface_media,
    kept,
    lightning,
    mlflow,
    model_builder,
    neighbours,
    onnx,
    onnx_text,
    pickled,
    pytorch,
    saved_model,
    sentences,
    skops,
    timm,
)
from .base import Deployment, Loader
from .base_models import adapter_of_only_model, without_checkpoints
from .packages import explaining_failure
from .pretrained import asked_task

_PRETRAINED: tuple[Loader, ...] = (adapted, huggingface_media, sentences, huggingface, timm)
# The first to recognise a path reads it.
_SEARCHED: tuple[Loader, ...] = (mlflow, *_PRETRAINED, boosters, lightning, pytorch, onnx, skops, pickled)
# A SavedModel is often the source of a converted model beside it, so a search finds it last.
_ALL: tuple[Loader, ...] = (*_SEARCHED, saved_model)
_NO_MODELS = (".", "adapter_model.", "training_args.bin")
_MOST_SHOWN = 20

PATTERNS = tuple(pattern for loader in _ALL for pattern in loader.PATTERNS)
"""A folder in which none of these matches holds no model, unless `known_by_content` finds one."""


def load_model(deployment: Deployment) -> Model:
    if model_builder.is_artifact(deployment.folder):
        return model_builder.load(deployment)
    path = choose_path(deployment)
    if path.name in ("MLmodel", "config.json"):
        raise LoadError(f"{path.name} only describes a model: name its folder in model_file")
    root, settings = deployment.folder.path, deployment.settings
    is_named = settings.model_file or (root / deployment.folder.manifest.get("serializedFile", "")).is_file()
    # An MLmodel says which of its files is the model, and a hook may well use the others.
    if not (is_named or (path == root and mlflow.recognises(root)) or _has_hooks(deployment)):
        _require_alone(path, neighbours.rivals(onnx_text.folder_of(path, root) or path, root), root)
    model = _load(path, deployment)
    if not is_named and _only_transforms(model.native):
        _require_alone(path, neighbours.unexplained(path, root, settings.example), root)
    return model


def _load(path: Path, deployment: Deployment) -> Model:
    with explaining_failure(path):
        if (loader := _loader_of(path, _ALL)) is None:
            raise LoadError(f"no loader reads {path}: expected one of {', '.join(PATTERNS)}")
        if loader is huggingface and asked_task(deployment) in sentences.TASKS:
            loader = sentences
        if loader is onnx:
            session = _kept_session(path, deployment) or onnx.load(path, deployment)
            return onnx_text.with_tokenizer(session, path, deployment)
        return loader.load(path, deployment)


def _kept_session(path: Path, deployment: Deployment) -> Model | None:
    """Only a session on one thread can be forked, since any other owns threads.

    Random operators take their seed when the session is made, so forks would all draw the same numbers.
    """
    if onnx.threads_for(deployment) != 1 or onnx.may_be_random(path):
        kept.leave_to_workers()
        return None
    # Its folder may hold its weights.
    return kept.take(_read_session, path.parent, path.name, deployment.device or "cpu")


def _read_session(root: Path, name: str, device: Device) -> Model:
    folder = Folder(root, {}, Environment.of({THREADS: "1"}))
    return onnx.load(root / name, Deployment(folder, Settings(), device))


def _has_hooks(deployment: Deployment) -> bool:
    hooks = deployment.hooks
    if hooks == Hooks():  # the SageMaker toolkit may be calling the hooks itself
        return deployment.folder.program() is not None
    return hooks.reads or hooks.predicts


def _only_transforms(native: object) -> bool:
    return hasattr(native, "transform") and not (hasattr(native, "predict") or callable(native))


def _require_alone(chosen: Path, others: list[Path], root: Path) -> None:
    if others:
        names = ", ".join(str(path.relative_to(root)) for path in sorted([chosen, *others]))
        raise LoadError(
            f"found what may be several models in {root}: {names}. If one prepares the input of another, "
            "save them as one Pipeline, or write a model_fn and a predict_fn. If one is the whole model, "
            "choose it with handler.model_file in model-config.yaml, or with MIMESERVE_MODEL_FILE"
        )


def holds_model(root: Path) -> bool:
    return bool(_loader_of(root) or _candidates(root, with_copies=False) or _text_graphs(root))


def choose_path(deployment: Deployment) -> Path:
    root, manifest, settings = deployment.folder.path, deployment.folder.manifest, deployment.settings
    if settings.model_file:
        if not (chosen := root / settings.model_file).exists():
            found = ", ".join(path.name for path in _candidates(root)) or "no model"
            raise LoadError(f"model_file names {settings.model_file}, which is not in {root}; found {found}")
        graphs = onnx_text.graphs_in(chosen) if chosen.is_dir() and not _loader_of(chosen, _ALL) else []
        return onnx_text.choose(graphs, root) if graphs else chosen
    named: Path = root / manifest.get("serializedFile", "model.pt")
    if named.is_file():
        has_class = settings.model_class or manifest.get("modelFile")
        weights = (*huggingface.WEIGHTS, *adapted.PATTERNS)
        is_part = any(map(named.match, weights)) and _loader_of(named.parent)
        return named.parent if is_part and not has_class else named
    candidates = _candidates(root)
    # The toolkit serves a lone TorchScript file, though other files lie beside it.
    torch_files = [path for path in candidates if path.suffix in (".pt", ".pth")]
    if len(torch_files) == 1 and pytorch.kind_of(torch_files[0]) == "torchscript":
        return torch_files[0]
    if not (settings.model_class or mlflow.recognises(root)) and (adapter := adapter_of_only_model(root)):
        return adapter
    is_one_export = len({path.parent for path in candidates}) == 1 and not mlflow.recognises(root)
    if is_one_export and set(candidates) <= set(_text_graphs(root)):
        return onnx_text.choose(candidates, root)
    if (loader := _loader_of(root)) and not (settings.model_class and loader in _PRETRAINED):
        return root
    if not candidates:
        seen = (each.name + "/" * each.is_dir() for each in sorted(root.iterdir()))
        raise LoadError(
            f"found no model in {root}: expected a model_fn, or one of {', '.join(PATTERNS)}. "
            f"{what_was_seen(seen)}"
        )
    _require_alone(candidates[0], candidates[1:], root)
    return candidates[0]


def _candidates(root: Path, with_copies: bool = True) -> list[Path]:
    """The possible models. A booster or a SavedModel may be a copy of another, so it counts only alone."""
    visible = _visible(root)
    patterns = set(PATTERNS) - set(boosters.PATTERNS)
    found = [
        path for path in visible if (_loader_of(path) if path.is_dir() else f"*{path.suffix}" in patterns)
    ]
    if found or not with_copies:
        return without_checkpoints(found, root)
    saved = [root] if saved_model.recognises(root) else list(filter(saved_model.recognises, visible))
    return list(filter(boosters.recognises, visible)) or saved or known_by_content(root)


def known_by_content(root: Path) -> list[Path]:
    """The models under other names than the usual ones, and those in Lightning's or Optimum's subfolders."""
    files = (path for path in _visible(root) if path.is_file() and os.access(path, os.R_OK))
    tests = (boosters.recognises, pytorch.is_torch_file, skops.recognises, pickled.is_pickled_model)
    found = [path for path in files if any(test(path) for test in tests)] or lightning.checkpoints_under(root)
    last = next((path for path in found if path.stem == "last"), None)
    found = [path for path in found if last is None or path == last or not lightning.is_copy(path, last)]
    return found + _text_graphs(root)


def _text_graphs(root: Path) -> list[Path]:
    exports = filter(onnx_text.recognises, [root, *_visible(root)])
    return sorted({graph for folder in exports for graph in onnx_text.graphs_in(folder)})


def what_was_seen(names: Iterable[str]) -> str:
    """The end of the message for a folder with no model."""
    shown = [name for name in names if not name.startswith((".", "__pycache__"))]
    more = f" and {len(shown) - _MOST_SHOWN} more" if shown[_MOST_SHOWN:] else ""
    return (
        f"It holds {', '.join(shown[:_MOST_SHOWN]) or 'nothing'}{more}. "
        "If the model is among them, give its path as handler.model_file in model-config.yaml"
    )


def _visible(root: Path) -> list[Path]:
    return [path for path in sorted(root.iterdir()) if not path.name.startswith(_NO_MODELS)]


def _loader_of(path: Path, loaders: tuple[Loader, ...] = _SEARCHED) -> Loader | None:
    return next((loader for loader in loaders if loader.recognises(path)), None)
