"""Importing a folder's handler, and finding in it what TorchServe would call."""

import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from ...common.errors import LoadError, loading, log
from ...config.folder import Folder
from ...config.handler_name import HandlerName
from ..context import Context
from ..import_scope import import_file

Handle = Callable[[Any, Any], Any]
_Ours = TypeVar("_Ours")


class EntryPoint(NamedTuple):
    """A handler that was written for TorchServe."""

    name: str
    module: ModuleType
    target: Callable[..., Any]
    """A class, or a function that takes the rows and the context."""

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(getattr(self.target, "handle", self.target))

    def start(self, context: Context) -> Handle:
        with loading(f"initializing the handler {self.name}"):
            if not isinstance(self.target, type):
                self.target(None, context)
                return self.target
            instance = self.target()
            instance.initialize(context)
            handle: Handle = instance.handle
            return handle


def working_in(folder: Folder) -> Callable[[], AbstractContextManager[None]]:
    """TorchServe runs a handler in its model's folder, and handlers open their files by bare names.

    A worker is there already, and stays. Any other process visits the folder for each call.
    """

    @contextmanager
    def visit() -> Iterator[None]:
        previous = Path.cwd()
        os.chdir(folder.path)
        try:
            yield
        finally:
            os.chdir(previous)

    return nullcontext if folder.path.samefile(".") else visit


def find(folder: Folder, ours: type[_Ours]) -> type[_Ours] | EntryPoint:
    """`ours` is mimeserve's `Handler`, which serves a folder that has no handler of its own."""
    name = folder.handler
    if name is None:
        return ours
    with working_in(folder)():
        module = _import(name, folder)
    function = getattr(module, name.function or "handle", None)
    is_ours = getattr(function, "__module__", "") == "mimeserve.handler.hosts.torchserve"
    if name.function and function is None:
        raise LoadError(f"the handler {name.text}: {name.module} has no function {name.function}")
    # An unnamed handler.py beside a script may hold that script's own classes.
    classes = _classes(module, ours.__mro__[1], plain_too=name.is_declared or not folder.program())
    if len(classes) == 1 and issubclass(classes[0], ours) and not name.function:
        return classes[0]
    if callable(function) and not is_ours:
        return EntryPoint(name.text, module, function)
    if len(classes) == 1 and _is_toolkits(module, classes[0]):
        log.warning("mimeserve: %s is the SageMaker toolkit's handler, which mimeserve replaces", name.text)
        return ours
    if len(classes) == 1:
        return EntryPoint(name.text, module, classes[0])
    expected = f"the handler {name.text}: expected a handle function, or one class with initialize and handle"
    if classes:
        raise LoadError(f"{expected}, found {', '.join(sorted(each.__name__ for each in classes))}")
    if name.is_declared and not is_ours:
        if "ownHandler" not in folder.manifest and name.file(folder.path) != (folder.program() or ""):
            raise LoadError(f"{expected}, found neither")
        log.warning("mimeserve: %s, found neither. The model is served without it", expected)
    return ours


def _is_toolkits(module: ModuleType, service: type) -> bool:
    """The archiver copies the toolkit's handler_service.py. One with stages of its own is the user's."""
    own = [each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__]
    has_defaults = hasattr(module, "DefaultPytorchInferenceHandler")
    return has_defaults and own == [service] and "handle" not in vars(service)


def _import(name: HandlerName, folder: Folder) -> ModuleType:
    if file := name.file(folder.path):
        return import_file(file)
    with loading(f"importing the handler {name.text}"):
        if "." not in name.module and find_spec(built_in := f"ts.torch_handler.{name.module}"):
            return importlib.import_module(built_in)
        return importlib.import_module(name.module)


def _classes(module: ModuleType, base: type, plain_too: bool) -> list[type]:
    """The module's own handlers, or else those that it imports, less the bases of others."""
    classes = {each for each in vars(module).values() if isinstance(each, type)}
    own = {each for each in classes if each.__module__ == module.__name__}
    based = {each for each in classes if base in each.__mro__}
    plain = {each for each in own if plain_too and hasattr(each, "initialize") and hasattr(each, "handle")}
    found = own & based or plain or based - {base}
    return [each for each in found if not any(each in other.__mro__[1:] for other in found)]
