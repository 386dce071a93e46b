"""What is remembered of a picture, to answer in its own coordinates."""

from typing import NamedTuple

Size = tuple[int, int]
"""Height and width."""


class Frame(NamedTuple):
    """Where the model's input lies in the picture that was sent. Each is a height and a width."""

    sent: Size
    """After the turn that its EXIF asks for."""
    resized: Size
    margin: Size
    cropped: Size
