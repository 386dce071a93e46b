"""Mistakes that would otherwise show only when the archive is served, or that no archive should carry."""

import logging
import os
from pathlib import Path, PurePosixPath

from ..handler.common.errors import LoadError
from ..handler.config import bundled_wheels
from ..handler.config.environment import Environment
from ..handler.config.folder import Folder
from ..handler.config.frontend import LEAST_VALUES, read_whole
from ..handler.config.settings import Settings
from ..handler.signatures import from_settings
from ..serializers.base import is_installed

logger = logging.getLogger(__name__)

_SECRETS = (".env*", "*.env", ".netrc", ".pypirc", ".npmrc", ".git-credentials")


def check_settings(folder: Folder) -> None:
    config = folder.config()
    for key, least in LEAST_VALUES.items():  # any archive may go to TorchServe
        value = config.get(key)
        is_fraction = key == "responseTimeout" and isinstance(value, float) and value > 0
        if is_fraction or (key.endswith("Timeout") and read_whole(config, key, 1) == 0):
            logger.warning("TorchServe will ignore %s: %s, which only the ASGI server takes", key, value)
        else:
            read_whole(config, key, least)
    handler = folder.handler
    # The handler is read and not imported, since its packages may not be installed here.
    is_stock = handler is not None and not handler.imports_mimeserve(folder.path)
    settings = Settings.read(config, Environment(), bool(handler), is_stock)  # a server has other variables
    if settings.input is not None and ("json" not in settings.input or is_installed("jsonschema")):
        from_settings(settings.input)
    for key, name in (("example", settings.example), ("model_file", settings.model_file)):
        exists = Path.is_file if key == "example" else Path.exists
        is_used = key == "example" or not folder.program()
        if name and is_used and not Path(name).is_absolute() and not exists(folder.path / name):
            raise LoadError(f"model-config.yaml: handler.{key}: there is no file {name} in the model")


def without_secrets(files: dict[str, Path]) -> dict[str, Path]:
    own = (name for name in files if not name.startswith(f"{bundled_wheels.FOLDER}/"))
    secrets = [name for name in own if any(map(PurePosixPath(name).match, _SECRETS))]
    if secrets:
        logger.warning("Left out, since they usually hold secrets: %s", ", ".join(secrets))
    return {name: path for name, path in files.items() if name not in secrets}


def check_names(files: dict[str, Path]) -> None:
    for name in files:
        try:
            name.encode()
        except UnicodeEncodeError:
            raise LoadError(
                f"cannot pack {os.fsencode(name)!r}, whose name is not UTF-8: rename it"
            ) from None
