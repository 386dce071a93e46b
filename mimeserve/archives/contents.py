"""What an archive holds: the model folder's files, mimeserve's source, a handler file and a manifest."""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from ..handler.common.errors import LoadError
from ..handler.config import bundled_wheels
from ..handler.config.environment import AZURE_MODEL_DIR
from ..handler.config.folder import Folder
from ..handler.config.handler_name import HandlerName
from ..handler.config.version import __version__
from ..handler.loaders.discovery import PATTERNS, known_by_content, what_was_seen
from ..handler.usercode import plugins
from .sources import MAR_SUFFIX, TAR_SUFFIXES

Files = dict[str, Path]
"""Where each file lies, by its name in the archive."""

PACKAGE = Path(__file__).parent.parent
MANIFEST = "MAR-INF/MANIFEST.json"
HANDLER = "mimeserve_handler.py"
HANDLER_SOURCE = "from mimeserve.handler.hosts.torchserve import handle  # noqa: F401\n"
CONFIG = "model-config.yaml"
REQUIREMENTS = "code/requirements.txt"

# A folder needs one of these. Whether it loads is only known where it is served, with the model's packages.
SERVABLE = ("code/*.py", "inference.py", "handler.py", *PATTERNS)

_JUNK_FOLDERS = {"__pycache__", "__MACOSX"}
_JUNK_FILES = {".DS_Store", ".env", ".git", ".gitattributes", ".gitignore"}
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


def model_files(folder: Path) -> Files:
    """The folder's files, less what an earlier packaging left there."""
    return {
        name: path
        for name, path in _walk(folder)
        if name.partition("/")[0] not in ("mimeserve", HANDLER, bundled_wheels.FOLDER)
        and not _is_earlier_output(name, path)
    }


def carried_files(folder: Path) -> Files:
    """The wheels that an earlier packaging unpacked, with hidden folders, where some keep libraries."""
    paths = sorted((folder / bundled_wheels.FOLDER).rglob("*"))
    files = (path for path in paths if path.is_file() and path.parent.name != "__pycache__")
    return {path.relative_to(folder).as_posix(): path for path in files}


def requirement_files(files: Files) -> set[str]:
    """The names of the requirements files that a host would install."""
    return files.keys() & {REQUIREMENTS, _declared_model(files).get("requirementsFile", REQUIREMENTS)}


def bundled_source() -> Files:
    """mimeserve's own files. They stay out of code/, which the SageMaker SDK deletes when it repacks."""
    return dict(_walk(PACKAGE, "mimeserve/"))


def manifest(files: Files, *, name: str, version: str, **keys: str) -> str:
    """The manifest for `files`, keeping what one among them says about the model."""
    for what, label in (("name", name), ("version", version)):
        if not _LABEL.fullmatch(label):
            raise LoadError(
                f"TorchServe refuses the model {what} {label!r}: "
                "expected letters, digits, '_', '.' and '-', starting with a letter or a digit"
            )
    model = _declared_model(files)
    if not HandlerName(str(model.get("handler") or HANDLER)).is_host:
        model["ownHandler"] = model["handler"]
    model.update(keys, modelName=name, modelVersion=version, handler=HANDLER)
    if CONFIG in files:
        model.setdefault("configFile", CONFIG)
    if REQUIREMENTS in files:
        model.setdefault("requirementsFile", REQUIREMENTS)
    document = {
        "createdOn": datetime.now().strftime("%d/%m/%Y %H:%M:%S"),
        "runtime": "python",
        "archiverVersion": f"mimeserve {__version__}",
        "model": model,
    }
    return json.dumps(document, indent=2) + "\n"


def score_script_keys(folder: Folder, files: Files) -> dict[str, str]:
    """Where Azure ML's script and its model are, for the manifest: the server will not have the variables."""
    if (script := folder.score_script) is None:
        return {}
    root, model_dir = folder.path, Path(os.path.normpath(folder.score_model_dir(script)))
    if (name := script.relative_to(root).as_posix()) not in files:
        raise LoadError(f"cannot pack {script}, since its folder is one that archives leave out: move it")
    if not model_dir.is_relative_to(root):
        raise LoadError(f"{AZURE_MODEL_DIR} names {model_dir}, which is outside {root}: move the model there")
    return {"entryScript": name, "modelDir": model_dir.relative_to(root).as_posix()}


def require_servable(source: Path, folder: Path, files: Files) -> None:
    model = _declared_model(files)
    has_handler = not HandlerName(str(model.get("ownHandler") or model.get("handler") or HANDLER)).is_host
    if has_handler or "serializedFile" in model or plugins.installed():  # a plugin may load any file
        return
    if Folder.at(folder).score_script:
        return
    if CONFIG in files and b"model_file" in files[CONFIG].read_bytes():  # it may name a file anywhere
        return
    # Path.match anchors at the right, so give both sides a root.
    is_named = any(Path("/", name).match(f"/{pattern}") for name in files for pattern in SERVABLE)
    if not (is_named or known_by_content(folder)):
        raise LoadError(
            f"nothing to serve in {source}: looked for {', '.join(SERVABLE)}. {what_was_seen(files)}"
        )


def _declared_model(files: Files) -> dict[str, Any]:
    if MANIFEST not in files:
        return {}
    try:
        model = dict(json.loads(files[MANIFEST].read_bytes())["model"])
    except (ValueError, KeyError, TypeError) as error:
        raise LoadError(f'{MANIFEST}: expected a JSON object that has a "model" object') from error
    for key in ("serializedFile", "modelFile"):
        if model.get(key) and model[key] not in files:
            raise LoadError(f"{MANIFEST} names {model[key]!r} as its {key}, but there is no such file")
    for key in ("configFile", "requirementsFile"):
        if model.get(key) not in files:
            model.pop(key, None)
    return model


def _walk(folder: Path, prefix: str = "", parents: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Follow links, since what they point to will not be on the server."""
    real = folder.resolve()
    if real in parents:
        raise LoadError(f"{folder} links to a folder that contains it")
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            if not _is_junk_folder(path):
                yield from _walk(path, f"{prefix}{path.name}/", (*parents, real))
        elif path.name not in _JUNK_FILES:
            if not path.is_file():
                raise LoadError(f"cannot pack {path}: it is a broken link or not a regular file")
            yield prefix + path.name, path


def _is_junk_folder(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _JUNK_FOLDERS or (path / "pyvenv.cfg").exists()


def _is_earlier_output(name: str, path: Path) -> bool:
    """True for a .mar, or a tarball that starts with a manifest as ours do. Other tarballs may be data."""
    if not name.lower().endswith(TAR_SUFFIXES):
        return name.lower().endswith(MAR_SUFFIX)
    try:
        with tarfile.open(path) as members:
            first = members.next()
    except (tarfile.TarError, EOFError):
        return False
    return first is not None and first.name == MANIFEST
