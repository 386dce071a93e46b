"""A checkpoint of Lightning's, which its own `load_from_checkpoint` reads."""

import ast
import inspect
import pkgutil
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...serializers.errors import last_line
from ..common.errors import LoadError, loading
from ..config.folder import Folder
from ..models.base import Model
from ..usercode import definitions
from ..usercode.import_scope import import_file
from . import kept, pytorch
from .adapters import adapt
from .arguments import trained_arguments
from .base import Deployment

PATTERNS = ()  # known by content

_SETTING = "set handler.model_class in model-config.yaml to module:Class"
_PLACES = ("checkpoints/*.ckpt", "lightning_logs/*/checkpoints/*.ckpt")


def recognises(path: Path) -> bool:
    if not (path.is_file() and pytorch.kind_of(path) == "saved"):
        return False
    with zipfile.ZipFile(path) as archive:
        pickles = (name for name in archive.namelist() if name.partition("/")[2] == "data.pkl")
        return any(b"pytorch-lightning_version" in archive.read(name) for name in pickles)


def checkpoints_under(root: Path) -> list[Path]:
    """Those in the subfolders where a Trainer puts them."""
    return [path for place in _PLACES for path in sorted(root.glob(place)) if recognises(path)]


def is_copy(path: Path, other: Path) -> bool:
    """Whether two checkpoints hold the same tensors, as last.ckpt and that of the last epoch do."""
    if not (recognises(path) and recognises(other)):
        return False
    checksums = _checksums(path)
    return any(checksums) and checksums == _checksums(other)  # torch can be told to write none


def _checksums(path: Path) -> list[int]:
    with zipfile.ZipFile(path) as archive:
        return [each.CRC for each in archive.infolist() if re.fullmatch(r"[^/]*/data/\d+", each.filename)]


def load(path: Path, deployment: Deployment) -> Model:
    from . import checkpoints

    kept.leave_to_workers()  # the user's class reads the file
    kinds = _classes(deployment)
    if not kinds:  # a plain module can take the weights too
        return pytorch.load(path, deployment)
    recorded = checkpoints.read(path).rest.get("hyper_parameters")
    kind = kinds[0] if deployment.settings.model_class else _choose(kinds, recorded, deployment.folder)
    module = _read(kind, path, {} if recorded else trained_arguments(kind, {}, path))
    if not (_has_forward(module) or _may_predict(deployment)):
        raise LoadError(
            f"{kind.__name__} has no forward, which serving calls: add one, or write a predict_fn"
        )
    model = adapt(module, deployment.device)
    model.prepare()  # so that a predict_fn also gets it on the device and in eval mode
    model.loader = "lightning"
    return model


def _read(kind: Any, path: Path, arguments: dict[str, Any]) -> Any:
    # Older versions have no such parameter, and would pass it to the class.
    if "weights_only" in inspect.signature(kind.load_from_checkpoint).parameters:
        arguments = arguments | {"weights_only": False}
    try:
        with path.open("rb") as file:
            return kind.load_from_checkpoint(file, map_location="cpu", **arguments)
    except TypeError as error:
        raise LoadError(
            f"cannot make {kind.__name__} from {path.name}: {last_line(error)}. "
            "Write a model_fn that gives load_from_checkpoint the arguments that were not saved"
        ) from error


def _classes(deployment: Deployment) -> list[type]:
    """The LightningModule that the settings name, or else all those that the folder defines."""
    folder, name = deployment.folder, deployment.settings.model_class
    if name:
        with loading(f"importing model_class {name}"):
            return list(filter(_is_lightning, [pkgutil.resolve_name(name)]))
    for file in filter(None, (folder.manifest.get("modelFile"), "model.py", "code/model.py")):
        if (folder.path / file).is_file():
            import_file(folder.path / file)
            break
    if kinds := _imported_classes(folder):
        return kinds
    files = definitions.files_defining(folder, _extends_lightning)
    if files and all(map(definitions.may_train, files)):
        raise LoadError(
            f"{files[0].name} defines a LightningModule, but importing it may start the training: "
            f'put that under `if __name__ == "__main__":`, or {_SETTING}'
        )
    for file in files:
        if not definitions.may_train(file):
            import_file(file)
    return _imported_classes(folder)


def _imported_classes(folder: Folder) -> list[type]:
    found = (
        kind
        for module in definitions.own_modules(folder)
        for kind in vars(module).values()
        if _is_lightning(kind) and kind.__module__ == module.__name__
    )
    return list(dict.fromkeys(found))


def _choose(kinds: list[type], recorded: object, folder: Folder) -> type:
    """LightningCLI records the class. Otherwise only a base class with no `forward` can be ruled out."""
    path = recorded.get("_class_path", "") if isinstance(recorded, Mapping) else ""
    if name := path.rpartition(".")[2]:
        left = [kind for kind in kinds if kind.__name__ == name]
    else:
        bases = {base for kind in kinds for base in kind.__mro__[1:]}
        left = [kind for kind in kinds if _has_forward(kind) or kind not in bases]
    if not left:
        raise LoadError(f"the checkpoint is of the class {path}, which was not found: {_SETTING}")
    found = [f"{kind.__module__}:{kind.__name__}" for kind in left]
    # A subclass that only changes `forward` has the same weights, so the load would not tell them apart.
    subclasses = definitions.other_subclasses(folder, kinds)
    found += [f"{module}:{each}" for module, each in subclasses if name in ("", each)]
    if len(found) > 1:
        raise LoadError(f"expected one LightningModule class, found {', '.join(sorted(found))}: {_SETTING}")
    return left[0]


def _is_lightning(kind: object) -> bool:
    """By name, since `lightning` and `pytorch_lightning` each have the class."""
    return isinstance(kind, type) and any(each.__name__ == "LightningModule" for each in kind.__mro__)


def _extends_lightning(definition: definitions.Definition) -> bool:
    return any(ast.unparse(base).endswith("LightningModule") for base in getattr(definition, "bases", ()))


def _has_forward(module: Any) -> bool:
    return getattr(module.forward, "__qualname__", "") != "LightningModule.forward"


def _may_predict(deployment: Deployment) -> bool:
    """The source is read, since the SageMaker toolkit may be calling the hooks itself."""
    program = deployment.folder.program()
    return deployment.hooks.predicts or bool(
        program and re.search(rb"\b(predict|transform)_fn\b", program.read_bytes())
    )
