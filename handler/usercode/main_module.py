"""Lets `__main__` give a model's own classes while that model's code runs.

A pickle says that the classes of the script that saved it are in `__main__`, which here is the host. Every
unpickler reads them as attributes, so the module changes its type for a while, and keeps all that it holds.
"""

import sys
import threading
from collections.abc import Callable
from types import ModuleType

Finder = Callable[[str, object], object]
"""Takes a name and what the host has under it, and gives what to use. None means nothing, in both."""

_finders: list[tuple[Finder, int]] = []


class _Main(ModuleType):
    def __getattribute__(self, name: str) -> object:
        if not name.startswith("__"):
            for find, thread in _finders[-1:]:
                hosts = vars(self).get(name)
                may_ask = hosts is None or thread == threading.get_ident()  # the host's threads keep theirs
                if may_ask and (found := find(name, hosts)) is not None:
                    return found
        return super().__getattribute__(name)


def push(find: Finder) -> None:
    _finders.append((find, threading.get_ident()))
    if type(main := sys.modules.get("__main__")) is ModuleType:
        main.__class__ = _Main


def pop() -> None:
    _finders.pop()
    if not _finders and isinstance(main := sys.modules.get("__main__"), _Main):
        main.__class__ = ModuleType  # type: ignore[assignment]
