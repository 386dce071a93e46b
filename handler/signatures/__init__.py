"""What a model takes, and making a decoded value into that."""

from .base import Signature, Spec
from .columns import Columns
from .declared import from_sample, from_settings
from .schema import JsonSchema
from .tensors import Tensor, Tensors

__all__ = ["Columns", "JsonSchema", "Signature", "Spec", "Tensor", "Tensors", "from_sample", "from_settings"]
