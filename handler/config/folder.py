"""What a model folder holds."""

import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..common.errors import LoadError, loading
from . import azure_layout, bundled_wheels
from .environment import AZURE_SCRIPT, Environment
from .handler_name import HandlerName, handler_name
from .settings import Settings

ENTRY_MARK = "# Written by mimeserve."
_ENTRY_END = b"import model_fn, transform_fn  # noqa: E402, F401"  # any other end is a user's edit
# ModelBuilder's inference.py has all three in every SDK version. A user's script may have one or two.
_SDK_PROGRAM = (b"sagemaker.serve.", b"serve.pkl", b"def _run_preflight_diagnostics(")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".cloudpickle", ".joblib", ".pt", ".pth", ".pt2")
# These say how mimeserve is to load or call a model, which a scoring script does by itself.
_MODEL_SETTINGS = {"model_file", "model_class", "task", "pooling", "truncation", "input", "image", "envelope"}
_MODEL_SETTINGS |= {"hook_input", "raw_bytes", "sample_rate", "output", "keep", "top_k", "logits"}


def is_replaced_program(path: Path) -> bool:
    """Whether this inference.py is ModelBuilder's or our own entry point: neither has the user's hooks."""
    source = path.read_bytes()
    is_entry = source.startswith(ENTRY_MARK.encode()) and source.rstrip().endswith(_ENTRY_END)
    return is_entry or all(mark in source for mark in _SDK_PROGRAM)


def is_own_source(file: Path, root: Path) -> bool:
    """Whether this Python file is the user's, and not one that packaging has put beside the model."""
    bundled = ("mimeserve", "mimeserve_handler.py", "cloudpickle", bundled_wheels.FOLDER)
    return file.relative_to(root).parts[0] not in bundled and file.is_file() and not is_replaced_program(file)


def needs_cloudpickle(path: Path) -> bool:
    return pickle_mentions(path, b"cloudpickle.cloudpickle")


def pickle_mentions(path: Path, text: bytes) -> bool:
    """Whether a pickle file holds `text`. This works for torch's zip files too, which are not compressed."""
    with path.open("rb") as file:
        start = file.read(1)
        if not start or (start != b"\x80" and path.suffix not in _PICKLE_SUFFIXES):
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(text) >= 0


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: dict[str, Any]
    """The `model` section of an archive's manifest."""
    environment: Environment = field(default_factory=Environment.read, compare=False)
    server_settings: dict[str, Any] = field(default_factory=dict, compare=False)
    """Keys such as batchSize, as our server has settled them from all their sources."""

    @classmethod
    def at(cls, path: str | Path) -> "Folder":
        path = Path(path).absolute()
        manifest = path / "MAR-INF" / "MANIFEST.json"
        if not path.is_dir():
            raise LoadError(f"{path} is not a folder")
        with loading(f"reading {manifest}"):
            return cls(path, json.loads(manifest.read_bytes())["model"] if manifest.is_file() else {})

    @property
    def name(self) -> str:
        return str(self.manifest.get("modelName", "model"))

    @property
    def version(self) -> str:
        return str(self.manifest.get("modelVersion", "1.0"))

    @property
    def import_paths(self) -> list[Path]:
        beside_script = [self.score_script.parent] if self.score_script else []
        return list(dict.fromkeys([*beside_script, *self._usual_paths]))

    @property
    def _usual_paths(self) -> list[Path]:
        return [path for path in (self.path / "code", self.path, self.path / "shared_libs") if path.is_dir()]

    @property
    def has_code(self) -> bool:
        """Whether the user has put modules in it."""
        files = (file for pattern in ("*.py", "*.so") for file in self.path.rglob(pattern))
        return any(is_own_source(file, self.path) for file in files)

    @property
    def config_path(self) -> Path:
        return self.path / str(self.manifest.get("configFile", "model-config.yaml"))

    def config(self) -> dict[str, Any]:
        """The whole of model-config.yaml."""
        path = self.config_path
        if not path.is_file():
            return {}
        with loading(f"reading {path.name}"):
            import yaml

            config = yaml.safe_load(path.read_bytes()) or {}
        if not isinstance(config, dict):
            raise LoadError(f"{path.name}: expected keys and values, found {type(config).__name__}")
        return config

    def program(self) -> Path | None:
        """The file or package with the user's hooks. The stock archiver flattens `code/` into the root."""
        chosen = self.environment.program
        stem = (chosen or "inference").removesuffix(".py").replace(".", "/")
        places = [path / name for path in self._usual_paths for name in (f"{stem}/__init__.py", f"{stem}.py")]
        found = next((place for place in places if place.is_file() and not is_replaced_program(place)), None)
        if found is None and stem != "inference":
            raise LoadError(
                f"SAGEMAKER_PROGRAM names {chosen}, which is in neither {self.path}/code nor {self.path}"
            )
        return found

    @cached_property
    def score_script(self) -> Path | None:
        """Azure ML's scoring script, if one is named, or if nothing else says how the folder is served."""
        if named := self._named_script:
            if unused := ", ".join(self._model_settings()):
                raise LoadError(f"{named} reads and answers requests by itself: remove the settings {unused}")
            return azure_layout.named_script(self.path, named)
        if (self.path / "MAR-INF").is_dir() or not (found := azure_layout.find_scripts(self.path)):
            return None
        if self.handler or self.program() or self._model_settings():
            return None
        with self.loading_score_script():
            return azure_layout.only(found, self.path, "scoring scripts", AZURE_SCRIPT)

    @property
    def _named_script(self) -> str:
        return str(self.environment.azure_script or self.manifest.get("entryScript") or "")

    def _model_settings(self) -> list[str]:
        settings = Settings.read(self.config(), self.environment, has_handler=bool(self.handler))
        return sorted(name for name in _MODEL_SETTINGS if getattr(settings, name) != getattr(Settings, name))

    @contextmanager
    def loading_score_script(self) -> Iterator[None]:
        """The user may not want a script that nobody named, so its errors say how to do without it."""
        try:
            yield
        except LoadError as error:
            if not self._named_script:
                advice = "To serve the model without score.py, name its file in the setting model_file"
                error.args = (f"{str(error).rstrip('.')}. {advice}",)
            raise

    def score_model_dir(self, script: Path) -> Path:
        """What that script gets as AZUREML_MODEL_DIR."""
        if named := self.environment.azure_model_dir or self.manifest.get("modelDir"):
            return azure_layout.named_model_dir(self.path, named)
        return azure_layout.find_model_dir(self.path, script)

    @cached_property
    def handler(self) -> HandlerName | None:
        return handler_name(self.path, self.manifest)
