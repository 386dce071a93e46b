"""An ONNX file."""

from pathlib import Path

from ..models.base import Device, Model
from ..models.networks.onnx import Session
from .base import Deployment

PATTERNS = ("*.onnx",)


def recognises(path: Path) -> bool:
    return path.suffix == ".onnx" and path.is_file()


def load(path: Path, deployment: Deployment) -> Model:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    providers = choose_providers(onnxruntime.get_available_providers(), deployment.device)
    model = Session(onnxruntime.InferenceSession(str(path), providers=providers), deployment.device)
    model.loader, model.file = "onnx", path
    return model


def choose_providers(available: list[str], device: Device) -> list[object]:
    kind, _, index = str(device or "cuda").partition(":")
    if kind == "cuda" and "CUDAExecutionProvider" in available:
        return [("CUDAExecutionProvider", {"device_id": int(index or 0)}), "CPUExecutionProvider"]
    return ["CPUExecutionProvider"]
