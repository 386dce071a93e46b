"""The transform stage of the setting `image`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ....serializers.base import is_installed
from ....serializers.budget import Budget
from ....serializers.errors import Misfit
from ....serializers.values import ArrayValue, ListValue, Value, from_prediction
from ....serializers.values.joining import join, layout
from ...common.errors import LoadError
from ...media.attachments import attachments
from ...media.image_steps import ImageSteps
from ...models.base import Input
from ...signatures import Spec
from .base import Call, Run
from .conform import conform
from .setup import Setup


class Pictures:
    def __init__(self, setting: Mapping[str, object], setup: Setup) -> None:
        if setup.hooks.reads or setup.settings.raw_bytes or setup.model.wants in ("files", "text", "bytes"):
            raise LoadError("the setting image would go unused, since the model or a hook reads the body")
        if not is_installed("PIL"):
            raise LoadError("the setting image needs the package PIL: install mimeserve[pillow]")
        inputs = setup.signature.inputs.values() if setup.signature else ()
        declared, *others = [spec for spec in inputs if spec.is_required] or [Spec()]
        if others:
            raise LoadError(f"the setting image makes one tensor, and the model takes {setup.signature}")
        self._steps, self._limits = ImageSteps.read(setting, declared), setup.limits
        self._has_batch_axis = "N" in self._steps.layout
        self._takes_batches = self._has_batch_axis and (declared.shape or ())[:1] != (1,)

    def transform(self, given: Input, call: Call) -> Input:
        if (sent := attachments(given.value)) is None:
            self._require_prepared(given.value)
            return given
        call.budgets = call.budgets or (Budget(self._limits), Budget(self._limits))
        pixels = []
        for file in sent.files:
            with file.blamed():
                pixels.append(self._steps.pixels(file.content, *call.budgets))
        self._limits.check_array(sum(each.size for each in pixels), 4)
        is_batch = len({each.shape for each in pixels}) == 1 and (self._takes_batches or len(pixels) == 1)
        given = replace(given, origin="client", is_flat=sent.is_one or given.is_flat, sent=None)
        if is_batch and self._has_batch_axis:
            return replace(given, value=ArrayValue(self._steps.tensor(np.stack(pixels))))
        tensors = [self._steps.tensor(each[None]) for each in pixels]
        return replace(given, value=ListValue(tensors), one_by_one=True)

    def _require_prepared(self, value: Value) -> None:
        """Numbers go to the model as they are, which whoever sends uint8 cannot have meant."""
        arrays = (each for each in value.outputs("").values() if isinstance(each, ArrayValue))
        if self._steps.gives_floats and any(each.data.dtype == np.uint8 for each in arrays):
            problem = "expected a picture's file, or floats that are ready for the model, found uint8 pixels"
            raise Misfit("input.dtype", problem)

    def predict_one_by_one(self, predict: Run, given: Input, call: Call) -> object:
        if not given.one_by_one:
            return predict(given, call)
        each = [from_prediction(predict(one, call)) for one in _singles(given)]
        call.input = given
        if not (self._has_batch_axis or call.selection):
            return [one.data for one in each]
        are_rows = all(one.count_rows(flat_is_one=False) == 1 and layout(one) for one in each)
        if are_rows and len(set(map(layout, each))) == 1:
            return join(each)
        return [one.only_row().data for one in each]


def conform_each(given: Input, call: Call) -> Input:
    if not given.one_by_one:
        conformed = conform(given, call)
        return replace(conformed, is_flat=conformed.is_flat or given.is_flat)
    singles = [conform(one, call) for one in _singles(given)]
    return replace(given, value=ListValue([each.value.data for each in singles]), origin=singles[0].origin)


def _singles(given: Input) -> list[Input]:
    return [replace(given, value=each, one_by_one=False) for each in given.value.items()]
