"""Predict, for an envelope whose samples go to the model one at a time."""

from collections.abc import Sequence

from ...common.errors import blame
from ...envelopes.cortex import in_sample
from ...models.base import Input
from .base import Call, Samples, Stage, run_stages


def predict_samples(stages: Sequence[Stage], samples: Samples, call: Call) -> list[object]:
    predictions = []
    for index, sample in enumerate(samples.items):
        try:
            predictions.append(run_stages(stages, Input(sample, "untyped"), call).data)
        except Exception as error:
            raise in_sample(index, blame(error, call.stage, call.request.shown_id)) from None
    call.input = None
    return predictions
