"""Transform, predict and present, as the model's adapter does them."""

from ...models.base import Input
from .base import Call


def transform(given: Input, call: Call) -> Input:
    assert call.setup.model.transform  # or this stage would not have been chosen
    return call.setup.model.transform(given)


def predict(given: Input, call: Call) -> object:
    return call.setup.model.predict(given)


def present(prediction: object, call: Call) -> object:
    assert call.setup.model.present
    # Samples have no one input, and have been presented one by one. Outputs have their own names.
    if call.input is None or call.input.wanted or (call.selection and call.selection.wanted):
        return prediction
    return call.setup.model.present(prediction)
