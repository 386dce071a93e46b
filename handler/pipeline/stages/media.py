"""The stages of the settings `image` and `sample_rate`."""

from dataclasses import replace

from ....serializers.budget import Budget
from ....serializers.values import ListValue, from_prediction
from ...common.errors import LoadError
from ...media.pictures import Pictures
from ...media.sounds import read_sounds
from ...models.base import Input
from .base import Call, Run
from .conform import conform
from .setup import Setup


def takes_sounds(setup: Setup) -> bool:
    """Only if text can be nothing but a file: a model that speaks has a rate too, and takes words."""
    options = setup.decoder_options
    takes_numbers = options.wants == "numbers" and not options.columns
    return bool(setup.settings.sample_rate) and takes_numbers and not setup.hooks.predicts


def transform_sounds(given: Input, call: Call) -> Input:
    return read_sounds(given, call.setup.decoder_options)


class PictureStages:
    def __init__(self, setup: Setup) -> None:
        if setup.hooks.reads or setup.settings.raw_bytes or setup.model.wants in ("files", "text", "bytes"):
            raise LoadError("the setting image would go unused, since the model or a hook reads the body")
        self._pictures = Pictures(setup.settings.image or {}, setup.signature, setup.limits)

    def transform(self, given: Input, call: Call) -> Input:
        call.budgets = call.budgets or (Budget(call.setup.limits), Budget(call.setup.limits))
        return self._pictures.read(given, call.budgets)

    def conform(self, given: Input, call: Call) -> Input:
        if not given.one_by_one:
            conformed = conform(given, call)
            return replace(conformed, is_flat=conformed.is_flat or given.is_flat)
        singles = [conform(one, call) for one in _singles(given)]
        return replace(
            given, value=ListValue([each.value.data for each in singles]), origin=singles[0].origin
        )

    def predict(self, predict: Run, given: Input, call: Call) -> object:
        """Pictures that cannot share a batch go to the model one at a time."""
        if not given.one_by_one:
            return predict(given, call)
        predictions = [from_prediction(predict(one, call)) for one in _singles(given)]
        call.input = given
        return self._pictures.join(predictions, as_rows=bool(call.selection))


def _singles(given: Input) -> list[Input]:
    return [replace(given, value=each, one_by_one=False) for each in given.value.items()]
