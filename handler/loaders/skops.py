"""An estimator that skops saved."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.errors import LoadError
from ..models.base import Model
from . import kept
from .adapters import adapt
from .base import Deployment

PATTERNS = ()  # known by content

# skops makes only the types that its caller trusts. These libraries are trusted, as is the folder's own code.
_TRUSTED = {
    *("sklearn", "_loss", "numpy", "scipy", "pandas", "collections", "datetime", "__main__"),
    *("xgboost", "lightgbm", "catboost", "imblearn", "category_encoders", "feature_engine"),
}


def recognises(path: Path) -> bool:
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        is_whole_file = any(each.header_offset == 0 for each in archive.infolist())  # a pickle may hold one
        return is_whole_file and b'"_skops_version"' in archive.read("schema.json")
    return False


def load(path: Path, deployment: Deployment) -> Model:
    import skops.io

    paths = deployment.folder.import_paths
    own = {file.relative_to(each).parts[0].removesuffix(".py") for each in paths for file in _sources(each)}
    types = skops.io.get_untrusted_types(file=path)
    if others := [name for name in types if name.partition(".")[0] not in _TRUSTED | own]:
        raise LoadError(
            f"{path.name} holds {', '.join(others)}, which skops does not trust. If you do, "
            "write a model_fn that calls skops.io.load with them as trusted"
        )
    model = adapt(kept.read(read, path, types), deployment.device)
    model.loader = "skops"
    return model


def read(path: Path, trusted: list[str] | None) -> Any:
    import skops.io

    for name in trusted or ():
        kept.will_import(*name.rsplit(".", 1))
    return skops.io.load(path, trusted=trusted)


def _sources(path: Path) -> list[Path]:
    return [*path.glob("*.py"), *path.glob("*/*.py")]
