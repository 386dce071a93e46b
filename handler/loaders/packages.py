"""Naming the package that a model needs and the server lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common.errors import LoadError, loading

_EXTRAS = {
    "catboost": "catboost",
    "joblib": "sklearn",
    "lightgbm": "lightgbm",
    "lightning": "lightning",
    "mlflow": "mlflow",
    "onnxruntime": "onnx",
    "pandas": "pandas",
    "PIL": "pillow",
    "pytorch_lightning": "lightning",
    "safetensors": "safetensors",
    "sklearn": "sklearn",
    "skops": "sklearn",
    "soundfile": "sound",
    "soxr": "sound",
    "tensorflow": "tensorflow",
    "timm": "timm",
    "transformers": "huggingface",
    "xgboost": "xgboost",
}


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn any failure to load `path` into a `LoadError`, with the remedy for the common ones."""
    with loading(f"loading {path}"):
        try:
            yield
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(error.name or "")
            remedy = (
                f"install mimeserve[{extra}]"
                if extra
                else "add its package to code/requirements.txt, or its file to code/"
            )
            raise LoadError(f"{path} needs the module {error.name or error}: {remedy}") from error
