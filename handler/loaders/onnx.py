"""An ONNX file."""

import mmap
from pathlib import Path

from ..common.errors import LoadError
from ..config.environment import ONNX_THREADS, thread_count
from ..models.base import Device, Model
from ..models.networks.onnx import Session
from .base import Deployment
from .onnx_training import node_in_training

PATTERNS = ("*.onnx", "onnx/*.onnx")
_RANDOM_OPERATORS = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli")


def recognises(path: Path) -> bool:
    return path.suffix == ".onnx" and path.is_file()


def load(path: Path, deployment: Deployment) -> Model:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    providers = choose_providers(onnxruntime.get_available_providers(), deployment.device)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads_for(deployment)  # older versions read neither variable
    model = Session(onnxruntime.InferenceSession(str(path), options, providers), deployment.device)
    if kind := node_in_training(path):
        raise LoadError(
            f"{path.name} has {kind} fixed in training mode, so its answers would depend on chance or on "
            "the batch: export it again in inference mode, which for torch is after model.eval()"
        )
    model.loader, model.file = "onnx", path
    return model


def threads_for(deployment: Deployment) -> int:
    """The count includes the calling thread, and 0 means every core."""
    variables = deployment.folder.environment.variables
    return thread_count(variables, ONNX_THREADS) or thread_count(variables) or 0


def choose_providers(available: list[str], device: Device) -> list[object]:
    kind, _, index = str(device or "cuda").partition(":")
    if kind == "cuda" and "CUDAExecutionProvider" in available:
        return [("CUDAExecutionProvider", {"device_id": int(index or 0)}), "CPUExecutionProvider"]
    return ["CPUExecutionProvider"]


def may_be_random(path: Path) -> bool:
    """Whether the file names a random operator, in any of its graphs or functions."""
    if not path.stat().st_size:  # it cannot be mapped, and the load will say what is wrong
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(name) >= 0 for name in _RANDOM_OPERATORS)
