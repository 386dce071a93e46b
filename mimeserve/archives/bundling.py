"""What lets an archive start offline, in an image that has neither mimeserve nor the SageMaker SDK."""

import re
from importlib import metadata
from pathlib import Path

from ..handler.common.errors import LoadError
from ..handler.config.folder import ENTRY_MARK, is_replaced_program, needs_cloudpickle, pickle_mentions
from ..handler.loaders.serve_pkl import references
from . import contents
from .contents import Files

SERVE_PKL = "code/serve.pkl"
ENTRY = "code/inference.py"
# Python prefers a package to a module, so this hides the inference.py that ModelBuilder writes later.
SHADOWING_ENTRY = "code/inference/__init__.py"
ENTRY_SOURCE = f'''{ENTRY_MARK}
"""For images that ignore the manifest. To add hooks, replace this whole file with your own."""

import os
import sys
from pathlib import Path

# The scikit-learn images run a copy of this file, away from the model.
_base = os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")
_roots = [*Path(__file__).resolve().parents[1:3], Path(_base, "model")]
sys.path[:0] = [str(root) for root in _roots if (root / "{contents.HANDLER}").is_file()][:1]

from mimeserve.sagemaker import model_fn, transform_fn  # noqa: E402, F401
'''

_PROGRAMS = [
    f"{place}inference{form}" for place in ("code/", "", "shared_libs/") for form in (".py", "/__init__.py")
]
_TORCH_SUFFIXES = (".pt", ".pth", ".pt2")
_SDK_REQUIREMENT = re.compile(rb"\s*sagemaker([-_](core|serve|train|mlops))?(?![\w.-])", re.IGNORECASE)
_SDK_IMPORT = re.compile(rb"""\b(import|from)\s+(\w+\s*,\s*)*sagemaker\b|["']sagemaker["'.]|serve\.pkl""")


def complete(files: Files, scratch: Path) -> Files:
    """A model's files, with an entry point, cloudpickle if they need it, and no needless SDK."""
    files = {
        name: path for name, path in files.items() if not (name in _PROGRAMS and is_replaced_program(path))
    }
    if "cloudpickle/__init__.py" not in files and any(map(needs_cloudpickle, files.values())):
        files |= _cloudpickle()
    if SERVE_PKL in files and contents.REQUIREMENTS in files and not _needs_sdk(files):
        lines = files.pop(contents.REQUIREMENTS).read_bytes().splitlines(keepends=True)
        kept = b"".join(line for line in lines if not _SDK_REQUIREMENT.match(line))
        if kept.strip():
            files[contents.REQUIREMENTS] = _write(scratch / "requirements", kept)
    # The PyTorch images find the handler through the manifest, and need no entry point.
    is_torch = SERVE_PKL not in files and any(name.endswith(_TORCH_SUFFIXES) for name in files)
    if not is_torch and not files.keys() & {*_PROGRAMS, "handler.py"}:
        files[ENTRY] = _write(scratch / "entry", ENTRY_SOURCE.encode())
    return files


def add_to(model_path: str | Path) -> str:
    """Put mimeserve into the folder that ModelBuilder will build in. Returns it, for `model_path=`."""
    folder = Path(model_path).absolute()
    source = contents.bundled_source()
    if (folder / "mimeserve").resolve() == contents.PACKAGE.resolve():
        raise LoadError(f"{folder} holds the mimeserve that is running: choose a folder for the model alone")
    own = [name for name in _PROGRAMS if (folder / name).is_file() and not is_replaced_program(folder / name)]
    if own:
        raise LoadError(f"mimeserve's entry point would hide {folder / own[0]}: use `mimeserve package`")
    present = contents.model_files(folder) if folder.is_dir() else {}
    written = {name: path.read_bytes() for name, path in (source | _cloudpickle()).items()} | {
        contents.MANIFEST: contents.manifest(present, name="model", version="1.0").encode(),
        contents.HANDLER: contents.HANDLER_SOURCE.encode(),
        SHADOWING_ENTRY: ENTRY_SOURCE.encode(),
    }
    for name, content in written.items():
        _write(folder / name, content)
    return str(folder)


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def _cloudpickle() -> Files:
    """The installed package's source and licence."""
    files = {}
    for file in metadata.files("cloudpickle") or ():
        if file.name.startswith("LICENSE") or (file.parts[0] == "cloudpickle" and file.suffix == ".py"):
            files[f"cloudpickle/{file.name}"] = Path(file.locate())
    if "cloudpickle/__init__.py" not in files:
        raise LoadError("the model needs cloudpickle, whose files are not listed here: reinstall it with pip")
    return files


def _needs_sdk(files: Files) -> bool:
    """Whether any file may use the SageMaker SDK. Any mention of it counts as a use."""
    for name, path in files.items():
        if name.endswith(".py"):
            if _SDK_IMPORT.search(path.read_bytes()):
                return True
        elif name != SERVE_PKL and pickle_mentions(path, b"sagemaker"):
            return True
    with files[SERVE_PKL].open("rb") as file:
        try:
            return references.scan(file).needs_sdk
        except ValueError as error:
            raise LoadError(f"{SERVE_PKL} is damaged ({error}): build the artifact again") from error
