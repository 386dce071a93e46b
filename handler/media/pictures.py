"""From the pictures in a request to a network's input, as the setting `image` says."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...serializers.base import is_installed
from ...serializers.budget import Budget
from ...serializers.errors import Misfit
from ...serializers.limits import Limits
from ...serializers.values import ArrayValue, ListValue, Value
from ...serializers.values.joining import join, layout
from ..common.errors import LoadError
from ..models.base import Input
from ..signatures import Signature, Spec
from .attachments import attachments
from .image_steps import ImageSteps


class Pictures:
    def __init__(self, setting: Mapping[str, object], signature: Signature | None, limits: Limits) -> None:
        if not is_installed("PIL"):
            raise LoadError("the setting image needs the package PIL: install mimeserve[pillow]")
        inputs = signature.inputs.values() if signature else ()
        declared, *others = [spec for spec in inputs if spec.is_required] or [Spec()]
        if others:
            raise LoadError(f"the setting image makes one tensor, and the model takes {signature}")
        self.steps, self._limits = ImageSteps.read(setting, declared), limits
        self.has_batch_axis = "N" in self.steps.layout
        self.has_outputs = self.steps.boxes is not None or self.steps.mask is not None
        is_batched = self.has_batch_axis and (declared.shape or ())[:1] != (1,)
        # A batch's boxes or masks need not have a row for each picture, and so cannot be told apart.
        self._takes_batches = is_batched and not self.has_outputs

    def read(self, given: Input, budgets: tuple[Budget, Budget]) -> Input:
        if (sent := attachments(given.value)) is None:
            if self.steps.gives_floats:
                require_prepared(given.value)
            return given
        read = []
        for file in sent.files:
            with file.blamed():
                read.append(self.steps.pixels(file.content, *budgets))
        pixels, frames = zip(*read, strict=True)
        self._limits.check_array(sum(each.size for each in pixels), 4)
        is_batch = len({each.shape for each in pixels}) == 1 and (self._takes_batches or len(pixels) == 1)
        given = replace(
            given, origin="client", is_flat=sent.is_one or given.is_flat, sent=None, frames=frames
        )
        if is_batch and self.has_batch_axis:
            return replace(given, value=ArrayValue(self.steps.tensor(np.stack(pixels))))
        tensors = [self.steps.tensor(each[None]) for each in pixels]
        return replace(given, value=ListValue(tensors), one_by_one=True)

    def join(self, each: list[Value], as_rows: bool) -> object:
        """One prediction from those of pictures that went to the model one at a time."""
        if not (self.has_batch_axis or as_rows):
            return [one.data for one in each]
        are_rows = all(one.count_rows(flat_is_one=False) == 1 and layout(one) for one in each)
        if are_rows and len(set(map(layout, each))) == 1:
            return join(each)
        return [one.only_row().data for one in each]


def require_prepared(value: Value) -> None:
    """Refuse uint8 pixels for a model of floats, since arrays skip the steps that prepare a picture."""
    arrays = (each for each in value.outputs("").values() if isinstance(each, ArrayValue))
    if any(each.data.dtype == np.uint8 for each in arrays):
        problem = "expected a picture's file, or floats that are ready for the model, found uint8 pixels"
        raise Misfit("input.dtype", problem)
