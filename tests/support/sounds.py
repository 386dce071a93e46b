"""Sound files for tests."""

import io

import numpy as np
import soundfile


def tone(seconds=0.5, rate=16_000, pitch=440):
    return (0.5 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def sound_file(samples, rate=16_000, format="WAV", subtype=None, **options):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=format, **options)
    return buffer.getvalue()
