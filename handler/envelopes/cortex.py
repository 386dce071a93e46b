"""Cortex's samples."""

import math

import numpy as np

from ...serializers.errors import Misfit, RequestError
from ...serializers.limits import MAX_ARRAYS, check_count
from ...serializers.values import ArrayValue, DictValue, Value, value_of
from .base import Envelope
from .frames import require_list

# Up to this many numbers, a forward pass for each sample costs little.
_FEW = 16


class Cortex(Envelope):
    name = "cortex"
    keys = ("samples",)

    def open(self) -> Value:
        self._samples = require_list(self.document[self.key], self.path, "samples")
        self.is_per_sample = self.target.has_sample_hooks or not self._check_as_batch()
        if self.is_per_sample:
            check_count(self._samples.shape[0], MAX_ARRAYS, "samples that go to the model one by one")
        return self._samples

    def _check_as_batch(self) -> bool:
        """Whether the samples may go in together, which only a signature can say. Raises for a bad one."""
        samples, signature, limits = self._samples, self.target.signature, self.target.limits
        if not (signature and signature.takes_batch(samples.shape) and math.prod(samples.shape) > _FEW):
            return False
        if signature.options.wants != "numbers" and not signature.options.columns:  # 1 must not become 1.0
            return False
        try:
            array = samples.read_array()
        except Misfit:
            return False
        if array.dtype.kind not in "if" or not np.isfinite(array).all():
            return False
        try:
            signature.conform(ArrayValue(array), limits)
            return True
        except Misfit as misfit:
            index = next((step for step in misfit.path[:1] if isinstance(step, int)), 0)
        try:  # check the bad sample alone, so that its error has the right path before the model runs
            signature.conform(ArrayValue(array[index]), limits)
            return False
        except Misfit as misfit:
            raise in_sample(index, misfit) from None

    def wrap(self, prediction: Value) -> Value:
        split = None if prediction.is_list else prediction.split_rows()
        rows = prediction if prediction.is_list else value_of(None if split is None else list(split))
        if rows.shape[:1] != self._samples.shape[:1]:
            raise ValueError(f"expected one prediction for each of the {self._samples.shape[0]} samples")
        return DictValue({"predictions": rows, "resource_id": self.context.model_name})


def in_sample(index: int, error: RequestError) -> RequestError:
    if isinstance(error, Misfit):
        error = error.inside(("samples", index))
    location = {"sample": index, **(error.location or {})}
    return RequestError(f"sample {index}: {error.message}", error.status, type=error.type, location=location)
