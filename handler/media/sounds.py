"""From sounds in a form or in JSON to a network's input, at the rate of the setting `sample_rate`."""

from dataclasses import replace

import numpy as np

from ...serializers.base import Options
from ...serializers.budget import Budget
from ...serializers.errors import Misfit
from ...serializers.formats.sound import read_sound, with_channel
from ...serializers.values import ArrayValue
from ...serializers.values.arrays import Array
from ..models.base import Input
from .attachments import attachments


def read_sounds(given: Input, options: Options) -> Input:
    try:
        sent = attachments(given.value)
    except Misfit as misfit:
        if misfit.type in ("input.url_or_path", "input.bad_base64"):
            raise
        sent = None  # it is not files, and the signature knows better what is wrong with it
    if sent is None:
        return given
    sounds: list[Array] = []
    rate, budget = options.sample_rate or 0, Budget(options.limits)
    for file in sent.files:
        with file.blamed():
            sounds.append(read_sound(file.content, rate, budget))
        if len(sounds[-1]) != len(sounds[0]):
            problem = f"expected {len(sounds[0]):,} samples, like the first sound, found {len(sounds[-1]):,}"
            raise Misfit("input.ragged", f"{problem}: send each in a request of its own", file.path)
    arrays = [with_channel(each, options.shape) for each in sounds]
    array = arrays[0] if sent.is_one and options.shape else np.stack(arrays)
    return replace(given, value=ArrayValue(array), origin="client", sent=None)
