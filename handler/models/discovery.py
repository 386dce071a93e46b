"""Which file in a folder is the model, and which loader reads it. A loader is imported when it is needed."""

import importlib
import sys
import zipfile
from pathlib import Path
from typing import Any

from ..errors import LoadError
from ..folder import Folder
from ..settings import Settings
from .base import Model
from .boosted import Boosted
from .estimator import Estimator, is_estimator
from .packages import reading

_BY_SUFFIX = {
    ".pt": "state_dict",
    ".pth": "state_dict",
    ".safetensors": "state_dict",
    ".pt2": "exported",
    ".onnx": "onnx",
    ".pkl": "pickled",
    ".pickle": "pickled",
    ".joblib": "pickled",
    ".cloudpickle": "pickled",
}
# torch writes zip files under any name, so one of their members tells them apart. The first match wins.
_BY_MEMBER = {
    "constants.pkl": "torchscript",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "data.pkl": "state_dict",
}
_HUGGING_FACE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_FOLDER_MARKS = ("MLmodel", *_HUGGING_FACE_WEIGHTS)

PATTERNS = (
    *(f"*{suffix}" for suffix in _BY_SUFFIX),
    *(prefix + mark for prefix in ("", "*/") for mark in _FOLDER_MARKS),
)
"""A folder in which none of these matches holds no model that can be found."""


def load_model(folder: Folder, settings: Settings, device: Any) -> Model:
    from . import model_builder  # it imports this module

    if model_builder.is_artifact(folder):
        return model_builder.load(folder, settings, device)
    return load_path(_choose(folder, settings), folder, settings, device)


def load_path(path: Path, folder: Folder, settings: Settings, device: Any) -> Model:
    with reading(path):
        name = _loader_of(path)
        if name is None:
            kinds = ", ".join(_BY_SUFFIX)
            raise LoadError(f"no loader reads {path}: expected {kinds}, an MLflow or a Hugging Face folder")
        model: Model = importlib.import_module(f".{name}", __package__).load(path, folder, settings, device)
    return model


def adapt(native: Any, device: Any) -> Model:
    """The way to call an object that is already loaded. Its classes are known by name, to import nothing."""
    classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(native).__mro__}
    is_exported = ("torch", "GraphModule") in classes and hasattr(native, "range_constraints")
    if is_exported or ("torch", "ExportedProgram") in classes:
        from .exported import Exported

        return Exported(native, device)
    if "torch" in sys.modules and all(hasattr(native, name) for name in ("to", "eval", "__call__")):
        from .module import Module

        return Module(native, device)
    if ("onnxruntime", "InferenceSession") in classes:
        from .onnx import Session

        return Session(native, device)
    if ("transformers", "Pipeline") in classes:
        from .huggingface import TextPipeline

        return TextPipeline(native, device)
    if ("mlflow", "PyFuncModel") in classes:
        from .mlflow import adapt_pyfunc

        return adapt_pyfunc(native, device)
    if is_estimator(native) or ("xgboost", "Booster") in classes:
        return adapt_estimator(native, device)
    return Model(native, device)


def adapt_estimator(native: Any, device: Any, method: str | None = None) -> Model:
    is_boosted = any(kind.__module__.startswith("xgboost.") for kind in type(native).__mro__)
    return (Boosted if is_boosted else Estimator)(native, device, method)


def _choose(folder: Folder, settings: Settings) -> Path:
    root = folder.path
    if settings.model_file:
        if not (root / settings.model_file).exists():
            found = _names(_candidates(root))
            raise LoadError(f"model_file names {settings.model_file}, which is not in {root}; found {found}")
        return root / settings.model_file
    named: Path = root / folder.manifest.get("serializedFile", "model.pt")
    if named.is_file():
        has_class = settings.model_class or folder.manifest.get("modelFile")
        is_part = any(map(named.match, _HUGGING_FACE_WEIGHTS)) and _folder_loader(named.parent)
        return named.parent if is_part and not has_class else named
    candidates = _candidates(root)
    # The toolkit serves a lone TorchScript file, whatever lies beside it.
    torch_files = [path for path in candidates if path.suffix in (".pt", ".pth")]
    if len(torch_files) == 1 and _zip_loader(torch_files[0]) == "torchscript":
        return torch_files[0]
    if _folder_loader(root) and not (settings.model_class and _folder_loader(root) == "huggingface"):
        return root
    if not candidates:
        raise LoadError(f"found no model in {root}: expected a model_fn, or one of {', '.join(PATTERNS)}")
    if len(candidates) > 1:
        raise LoadError(
            f"found several models in {root}: {_names(candidates)}. "
            "Choose one with handler.model_file in model-config.yaml, or with MIMESERVE_MODEL_FILE"
        )
    return candidates[0]


def _candidates(root: Path) -> list[Path]:
    visible = (path for path in sorted(root.iterdir()) if not path.name.startswith("."))
    return [
        path for path in visible if (_folder_loader(path) if path.is_dir() else path.suffix in _BY_SUFFIX)
    ]


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths) or "no model"


def _loader_of(path: Path) -> str | None:
    if path.is_dir():
        return _folder_loader(path)
    if path.name in ("MLmodel", "config.json"):
        raise LoadError(f"{path.name} only describes a model: name its folder in model_file")
    return _zip_loader(path) or _BY_SUFFIX.get(path.suffix) or {".bin": "state_dict"}.get(path.suffix)


def _folder_loader(path: Path) -> str | None:
    if (path / "MLmodel").is_file():
        return "mlflow"
    config = path / "config.json"
    has_weights = any(any(path.glob(pattern)) for pattern in _HUGGING_FACE_WEIGHTS)
    is_pretrained = has_weights and config.is_file() and b'"model_type"' in config.read_bytes()
    return "huggingface" if is_pretrained else None


def _zip_loader(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":  # zipfile would also find an archive that a pickle holds
                return None
            members = {name.split("/", 1)[-1] for name in zipfile.ZipFile(file).namelist()}
    except (zipfile.BadZipFile, IsADirectoryError):
        return None
    return next((loader for member, loader in _BY_MEMBER.items() if member in members), None)
