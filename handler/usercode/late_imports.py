"""Whether a model that has loaded may still look up one of its folder's modules by name.

Such a model needs those modules in `sys.modules` while it predicts, so it takes the import lock.
A wrong yes only makes it wait for other models, so doubt counts as yes.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from ..config.folder import is_own_source, needs_cloudpickle

# What finds a module by its name with no import statement, as unpickling does.
_LOOK_UPS = r"pickle|joblib|dill|\bloads?\(|sys\.modules|importlib|__import__|\b(exec|eval)\([^)]"


def may_import_late(folders: Sequence[Path], names: Iterable[str], imported: Iterable[ModuleType]) -> bool:
    """`names` are what can be imported from `folders`, and `imported` is what has been."""
    if not any(is_own_source(file, folder) for folder in folders for file in folder.rglob("*.py")):
        return False
    files = [Path(name) for module in imported if (name := vars(module).get("__file__"))]
    late_import = _late_import(names)
    return (
        # Compiled modules and the functions in a cloudpickle have no source to search.
        any(file.suffix != ".py" or late_import.search(file.read_bytes()) for file in files)
        or any(needs_cloudpickle(file) for folder in folders for file in folder.rglob("*") if file.is_file())
    )


def _late_import(names: Iterable[str]) -> re.Pattern[bytes]:
    """Matches an import of the folder's own code that may be inside a function, and any other look-up."""
    indented_or_inline = r"(^[ \t]+|[:;] *)"
    own = "|".join(map(re.escape, filter(None, names)))
    return re.compile(
        rf"{indented_or_inline}(from \.|(import|from) .*\b({own})\b)|{_LOOK_UPS}".encode(), re.M
    )
