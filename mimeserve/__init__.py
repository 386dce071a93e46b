"""Any format in, the one named by Accept out. Importing this does not import torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from . import serializers
from .handler.config.bundled_wheels import use_bundled_wheels
from .handler.config.version import __version__
from .serializers import CannotHold, Options, RequestError, Serializer

__all__ = [
    "CannotHold",
    "Options",
    "RequestError",
    "Serializer",
    "Table",
    "__version__",
    "decode",
    "encode",
    "registry",
]

# In an archive, the accelerators lie beside this package, and the formats look for them as they are imported.
use_bundled_wheels(Path(__file__).absolute().parent.parent)

if TYPE_CHECKING:
    from .serializers import Table, decode, encode, registry
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(serializers, name)
