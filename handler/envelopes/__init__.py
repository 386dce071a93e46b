"""The dialects of other servers' clients."""

from .base import Envelope, Target
from .detection import find_envelope

__all__ = ["Envelope", "Target", "find_envelope"]
