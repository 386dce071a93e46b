"""The pipeline, the models it calls and the hosts that call it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base_handler import Handler

__all__ = ["Handler"]


def __getattr__(name: str) -> type["Handler"]:
    # On first use, since it imports torch and TorchServe.
    if name == "Handler":
        from .base_handler import Handler

        return Handler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
