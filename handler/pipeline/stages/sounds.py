"""The transform stage of the setting `sample_rate`, for sound that is not a body of its own."""

from dataclasses import replace

import numpy as np

from ....serializers.budget import Budget
from ....serializers.errors import Misfit
from ....serializers.formats.sound import read_sound, with_channel
from ....serializers.values import ArrayValue
from ....serializers.values.arrays import Array
from ...media.attachments import attachments
from ...models.base import Input
from .base import Call
from .setup import Setup


def suits(setup: Setup) -> bool:
    """Only if text can be nothing but a file: a model that speaks has a rate too, and takes words."""
    options = setup.decoder_options
    takes_numbers = options.wants == "numbers" and not options.columns
    return bool(setup.settings.sample_rate) and takes_numbers and not setup.hooks.predicts


def transform(given: Input, call: Call) -> Input:
    try:
        sent = attachments(given.value)
    except Misfit as misfit:
        if misfit.type in ("input.url_or_path", "input.bad_base64"):
            raise
        sent = None  # it is not files, and the signature knows better what is wrong with it
    if sent is None:
        return given
    sounds: list[Array] = []
    rate, budget = call.setup.settings.sample_rate or 0, Budget(call.setup.limits)
    for file in sent.files:
        with file.blamed():
            sounds.append(read_sound(file.content, rate, budget))
        if len(sounds[-1]) != len(sounds[0]):
            problem = f"expected {len(sounds[0]):,} samples, like the first sound, found {len(sounds[-1]):,}"
            raise Misfit("input.ragged", f"{problem}: send each in a request of its own", file.path)
    shape = call.setup.decoder_options.shape
    arrays = [with_channel(each, shape) for each in sounds]
    array = arrays[0] if sent.is_one and shape else np.stack(arrays)
    return replace(given, value=ArrayValue(array), origin="client", sent=None)
