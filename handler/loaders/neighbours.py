"""Finding other model files beside the chosen one, which would make the choice a guess."""

import re
from contextlib import suppress
from pathlib import Path

from ..config.folder import pickle_mentions
from . import boosters, lightning, pytorch, saved_model
from .pickle_contents import pickled_class

_NETWORKS = (".onnx", ".ort", ".pt2", ".safetensors", ".h5", ".hdf5", ".keras", ".tflite", ".pb")
_HDF5 = b"\x89HDF\r\n\x1a\n"
# Keras writes these attributes first. The weights files of Keras 3 have only groups named vars.
_KERAS = re.compile(rb"(keras_version|model_config|layer_names|\0vars)\0")
_ESTIMATORS = (".skops", ".pmml", ".model")
_TRANSFORMERS = tuple(
    f"sklearn.{each}" for each in ("preprocessing", "compose", "impute", "decomposition", "feature_")
)
_TEXTS = (".py", ".pyc", ".md", ".rst", ".yaml", ".yml", ".toml", ".csv", ".log", ".whl", ".properties")
_OURS = ("example.", "requirements", "index_to_name.json", "model-settings.json", "readme", "license")
_NOTES = re.compile(r"(metrics|metadata|config|labels|classes|columns|features|feature_names)\.(json|txt)")
_BUNDLED = ("MAR-INF", "mimeserve", "cloudpickle", "__pycache__")


def rivals(chosen: Path, root: Path) -> list[Path]:
    """Other models and preprocessors, less those that are copies of the chosen one or parts of it."""
    return [
        path
        for path in _beside(chosen, root)
        if (_is_rival(path, chosen) if path.parent == root else _is_transformer(path))
    ]


def unexplained(chosen: Path, root: Path, example: str | None) -> list[Path]:
    """Every file that could hold a model, in whatever format."""
    return [
        path
        for path in _beside(chosen, root)
        if path.is_file()
        and not (path.suffix in _TEXTS or path.name.lower().startswith(_OURS))
        and not _NOTES.fullmatch(path.name)
        and path != root / (example or "")
    ]


def _beside(chosen: Path, root: Path) -> list[Path]:
    found = []
    for path in sorted([*root.glob("*"), *root.glob("*/*")]):
        is_skipped = any(each.startswith(".") or each in _BUNDLED for each in path.relative_to(root).parts)
        if not is_skipped and path != chosen and (chosen == root or path.parent != chosen):
            found.append(path)
    return found


def _is_rival(path: Path, chosen: Path) -> bool:
    is_graph = saved_model.recognises(path)
    if not (is_graph or path.is_file()) or (path.suffix in (".h5", ".hdf5") and _is_hdf5_data(path)):
        return False
    # A network is often converted from what lies beside it, or saved beside its checkpoints.
    is_network = chosen.is_dir() or chosen.suffix in (*_NETWORKS, ".pt", ".pth")
    if is_network and is_graph:
        return False
    if is_graph or path.suffix in _NETWORKS:
        return not (is_network and (chosen.is_dir() or chosen.stem in ("model", path.stem)))
    if chosen.suffix == ".onnx" and chosen.stem == path.stem and not _is_transformer(path):
        return False
    if boosters.recognises(path) and (library := boosters.kind_of(path)) != "pickled":
        return not (library and pickle_mentions(chosen, f"{library}.".encode()))  # then it is a copy
    if path.suffix in _ESTIMATORS:
        return not chosen.is_dir()  # in a pretrained folder, a .model file is the tokenizer
    if not is_network and pytorch.kind_of(path):
        return not lightning.is_copy(path, chosen)
    return bool(pickled_class(path))


def _is_hdf5_data(path: Path) -> bool:
    """Whether it is an HDF5 file that Keras did not write."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(2**20)
        return head.startswith(_HDF5) and not _KERAS.search(head)
    return False


def _is_transformer(path: Path) -> bool:
    return pickled_class(path).startswith(_TRANSFORMERS)
