"""Importing a scoring script, and learning which of Azure's decorators it has used."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Literal

from ....serializers.base import is_installed
from ...common.errors import LoadError
from ..import_scope import import_file

Style = Literal["text", "schema", "raw"]
"""What `run` takes: the body, the members of a JSON object, or Flask's request."""

_PACKAGES = ("azureml.contrib.services", "azureml_inference_server_http.api")
_AZURE = {package.partition(".")[0] for package in _PACKAGES}
_TO_INSTALL = dict.fromkeys([*_AZURE, "flask", "inference_schema"], "mimeserve[azure]")
_TO_INSTALL["azureml.core"] = "azureml-core"
_SCHEMAS = "inference_schema.schema_util"


def import_script(path: Path, imported: set[str]) -> tuple[ModuleType, Style]:
    """`imported` has the packages that its source names."""
    # Both decorators keep their records for the whole process, which may hold another model's script.
    raw_functions = _provide_api() if imported & _AZURE and is_installed("flask") else []
    raw_functions.clear()
    if _SCHEMAS in sys.modules:
        sys.modules[_SCHEMAS].__functions_schema__.clear()
    sys.modules.pop(path.stem, None)
    try:
        module = import_file(path)
    except LoadError as error:
        cause = error.__cause__
        if isinstance(cause, ModuleNotFoundError) and cause.name in _TO_INSTALL:
            raise LoadError(f"{error}. Install {_TO_INSTALL[cause.name]}") from cause
        raise
    if missing := [name for name in ("init", "run") if not callable(getattr(module, name, None))]:
        raise LoadError(f"{path}: expected the functions init and run, found no {missing[0]}")
    has_schema = _SCHEMAS in sys.modules and sys.modules[_SCHEMAS].is_schema_decorated(module.run)
    if has_schema and raw_functions:
        raise LoadError(f"{path} has both rawhttp and a schema: keep one of them")
    return module, "schema" if has_schema else "raw" if raw_functions else "text"


def _provide_api() -> list[object]:
    """Azure's server also puts its own modules under these names, whatever is installed."""
    from . import api

    for package in _PACKAGES:
        sys.modules.update({f"{package}.aml_request": api, f"{package}.aml_response": api})
        vars(_package(package)).update(aml_request=api, aml_response=api, rawhttp=api.rawhttp)
    return api.raw_functions


def _package(name: str) -> ModuleType:
    """The installed package, so that `azureml.core` still imports, or else an empty one."""
    above, _, last = name.rpartition(".")
    parent = _package(above) if above else None
    if find_spec(name) is None:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        if parent:
            setattr(parent, last, sys.modules[name])
    return import_module(name)
