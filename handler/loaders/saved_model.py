"""A TensorFlow SavedModel, alone or in numbered versions as TF Serving keeps them."""

from pathlib import Path

from ..models.base import Model
from ..models.networks.saved_model import SavedModel, placed_on
from . import kept
from .base import Deployment

_GRAPH = "saved_model.pb"
PATTERNS = (_GRAPH, f"*/{_GRAPH}", f"*/*/{_GRAPH}", f"export/Servo/*/{_GRAPH}")


def recognises(path: Path) -> bool:
    return _served_folder(path) is not None


def load(path: Path, deployment: Deployment) -> Model:
    kept.leave_to_workers()  # TensorFlow's runtime does not survive a fork
    import tensorflow as tf

    with placed_on(deployment.device):
        model = SavedModel(tf.saved_model.load(str(_served_folder(path))), deployment.device)
    model.loader = "tensorflow"
    return model


def _served_folder(path: Path) -> Path | None:
    if path.name == _GRAPH:
        return path.parent
    if (path / _GRAPH).is_file():
        return path
    graphs = [*path.glob(f"*/{_GRAPH}"), *path.glob(f"export/Servo/*/{_GRAPH}")]
    versions = [graph.parent for graph in graphs if graph.parent.name.isdecimal()]
    return max(versions, key=lambda folder: int(folder.name), default=None)
