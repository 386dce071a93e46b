"""Looking inside an object, such as an ensemble or the dict that a `model_fn` returns."""

import gc
from types import FunctionType, ModuleType
from typing import Any

_MOST_OBJECTS = 50_000


def libraries_in(native: object) -> set[str]:
    """The packages that define the classes of the object and of its parts."""
    kinds = set(map(type, parts_of(native)))
    return {str(base.__module__).partition(".")[0] for kind in kinds for base in kind.__mro__}


def parts_of(native: object) -> list[Any]:
    """The object and what it refers to, the nearest first."""
    found, seen = [native], {id(native)}
    for each in found:
        # Classes, modules and a function's globals lead to every object in the process.
        if issubclass(type(each), (type, ModuleType)):
            continue
        parts = (each.__closure__ or ()) if type(each) is FunctionType else gc.get_referents(each)
        for part in parts if len(found) < _MOST_OBJECTS else ():
            if gc.is_tracked(part) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found
