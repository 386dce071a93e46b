"""The setting `image`: from a picture's file to a tensor, as torchvision's transforms do it with Pillow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...serializers.budget import Budget
from ...serializers.formats.deep_pictures import deep_pixels, keeps_depth, white_of
from ...serializers.formats.pictures import MODES, is_on_its_side, opened, spend_on, upright
from ...serializers.values.arrays import Array, cast
from ..common.errors import LoadError
from ..common.frames import Frame, Size
from ..signatures import Spec

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# If a shape fits several layouts, the first is used.
_LAYOUTS = ("NCHW", "NHWC", "NHW", "CHW", "HWC", "HW")
_CHOICES: dict[str, tuple[object, ...]] = {
    "interpolation": ("bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"),
    "channels": tuple(MODES),
    "layout": _LAYOUTS,
    "dtype": ("float32", "float16", "float64", "uint8", "uint16"),
    "rescale": (True, False),
    "fast_decode": (True, False),
    "box_format": ("xyxy", "xywh", "cxcywh", "yxyx"),
    "box_units": ("pixels", "fractions"),
    "mask_layout": ("CHW", "HWC", "HW"),
}
_DESCRIBED = {"box_format": "boxes", "box_units": "boxes", "mask_layout": "mask"}


@dataclass(frozen=True)
class ImageSteps:
    resize: int | Size | None = None
    """A lone number is the shorter side."""
    interpolation: str = "bilinear"
    crop: Size | None = None
    rescale: bool = True
    """Floats are divided by the value of white, which is 255 in a picture of 8 bits."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channels: int = 3
    layout: str = "NCHW"
    dtype: str = "float32"
    fast_decode: bool = False
    boxes: str | int | None = None
    """The name or the position of the output that holds them. `mask` is given in the same way."""
    box_format: str = "xyxy"
    box_units: str = "pixels"
    mask: str | int | None = None
    mask_layout: str = "CHW"

    @classmethod
    def read(cls, setting: Mapping[str, object], declared: Spec) -> "ImageSteps":
        """What the setting leaves out comes from the model's declared input."""
        given = {key: _checked(key, value) for key, value in setting.items()}
        if counts := {len(given.get(key, ())) for key in ("mean", "std")} - {0, 1}:
            given.setdefault("channels", max(counts))
        axes = _axes(declared.shape, given) if declared.shape else {}
        known = {"layout": "".join(axes), "channels": axes.get("C"), "dtype": declared.dtype}
        chosen: dict[str, Any] = {key: value for key, value in known.items() if value not in (None, "", -1)}
        steps = cls(**chosen | given)
        steps = replace(steps, channels=1) if "C" not in steps.layout else steps
        if counts - {steps.channels} or steps.channels not in MODES:
            raise _bad("mean and std", "one number, or one for each of 1, 3 or 4 channels", sorted(counts))
        if not steps.gives_floats and given.keys() & {"mean", "std"}:
            raise _bad("mean and std", "a model that takes floats", steps.dtype)
        steps = steps._sized((axes.get("H", -1), axes.get("W", -1)))
        steps._check_outputs(given)
        return steps

    def _check_outputs(self, given: Mapping[str, object]) -> None:
        for key, output in _DESCRIBED.items():
            if key in given and output not in given:
                raise _bad(key, f"the key {output} beside it", list(given))
        if self.mask is None:
            return
        if self.mask == self.boxes:
            raise _bad("mask", "another output than boxes", self.mask)
        if self.crop not in (None, self.resize):
            expected = "resize: [height, width] and no crop, since the model never sees what a crop cuts off"
            raise _bad("mask", expected, f"a crop to {list(self.crop or ())}")
        if self.layout.endswith("C") and "mask_layout" not in given:
            raise _bad("mask_layout", f"CHW, HWC or HW for a model that takes {self.layout}", None)

    def _sized(self, size: Size) -> "ImageSteps":
        if -1 in size:
            return self
        if (final := self.crop or self.resize) is None:
            return replace(self, resize=size)
        if isinstance(final, int):
            return replace(self, crop=size)
        if final != size:
            raise _bad("crop" if self.crop else "resize", f"the model's {list(size)}", list(final))
        return self

    @property
    def gives_floats(self) -> bool:
        return "float" in self.dtype

    def pixels(self, file: bytes, budget: Budget, output: Budget) -> tuple[Array, Frame]:
        """As [H, W, C]. Decoding is charged to `budget`, and what is made of it to `output`."""
        with opened(file, budget) as picture:
            order = -1 if is_on_its_side(picture) else 1
            frame = self._frame(*(picture.height, picture.width)[::order])
            if keeps_depth(picture, file, self.dtype):
                return self._deep(picture, file, frame, output), frame
            if self.fast_decode and picture.format == "JPEG":
                height, width = frame.resized[::order]
                picture.draft(None, (width, height))  # it shrinks up to 8 times, but not below this size
            picture = upright(picture, self.channels)
        return self._fitted(picture, frame, output), frame

    def _frame(self, height: int, width: int) -> Frame:
        resized = self._resized(height, width)
        cropped = self.crop or resized
        top, left = map(_margin, resized, cropped)
        return Frame((height, width), resized, (top, left), cropped)

    def _deep(self, picture: "Picture", file: bytes, frame: Frame, output: Budget) -> Array:
        """Read more than 8 bits a value. Rescaled ones become floats of 0 to 255, to batch with others."""
        from PIL.Image import fromarray

        step = white_of(picture, file) / 255 if self.rescale and self.gives_floats else 1
        pixels = deep_pixels(picture, file, self.channels)
        if step == 257 and not (pixels % 257).any():  # 8 bits that were widened get the same tensor
            pixels = (pixels // 257).astype(np.uint8)
            return self._fitted(fromarray(pixels[..., 0] if self.channels == 1 else pixels), frame, output)
        # Pillow holds deep values only in one channel. Integers that are only cropped stay exact.
        is_exact = frame.resized == frame.sent and pixels.dtype.kind != "f"
        planes = pixels.astype(np.int32 if is_exact else np.float32)
        budgets = [output, *(Budget(output.limits) for _ in range(self.channels - 1))]
        fitted = np.dstack(
            [self._fitted(fromarray(planes[..., at]), frame, each) for at, each in enumerate(budgets)]
        )
        if planes.dtype.kind == "f" and pixels.dtype.kind != "f":
            bounds = np.iinfo(pixels.dtype)
            fitted = np.rint(fitted, dtype=np.float64).clip(bounds.min, bounds.max)
        fitted = fitted.astype(pixels.dtype)
        return fitted if step == 1 else fitted / np.float32(step)

    def _fitted(self, picture: "Picture", frame: Frame, output: Budget) -> Array:
        from PIL.Image import Resampling

        _, (height, width), (top, left), (crop_height, crop_width) = frame
        spend_on(max(width, crop_width), max(height, crop_height), output)
        if (width, height) != picture.size:
            picture = picture.resize((width, height), Resampling[self.interpolation.upper()])
        return np.atleast_3d(np.asarray(picture.crop((left, top, left + crop_width, top + crop_height))))

    def _resized(self, height: int, width: int) -> Size:
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        longer = int(self.resize * max(height, width) / min(height, width))
        return (longer, self.resize) if width <= height else (self.resize, longer)

    def tensor(self, pixels: Array) -> Array:
        """The model's input for pixels of the shape [N, H, W, C]. A layout without N takes the first."""
        if self.gives_floats:
            is_wide = self.dtype == "float64" and pixels.dtype.kind != "f" and pixels.itemsize > 2
            pixels = pixels.astype(np.float64 if is_wide else np.float32)
            pixels /= 255 if self.rescale else 1
            pixels -= np.array(self.mean, np.float32)
            pixels /= np.array(self.std, np.float32)
        order = sorted(range(4), key=lambda axis: self.layout.find("NHWC"[axis]))
        arranged = pixels.transpose(order)[(0,) * (4 - len(self.layout))]
        # The signature casts to any other dtype.
        return np.array(
            cast(arranged, self.dtype) if self.dtype in _CHOICES["dtype"] else arranged, order="C"
        )


def _margin(length: int, crop: int) -> int:
    """What is cut from the top or the left. Pillow fills a negative one with black."""
    return round((length - crop) / 2) if length >= crop else -((crop - length) // 2)


def _axes(shape: tuple[int, ...], given: Mapping[str, Any]) -> dict[str, int]:
    """The declared length of each axis, by its letter."""
    layouts = [given["layout"]] if "layout" in given else _LAYOUTS
    channels = [given["channels"]] if "channels" in given else list(MODES)
    readings = [dict(zip(each, shape, strict=True)) for each in layouts if len(each) == len(shape)]
    readings = [
        each for each in readings if each.get("C", 1) in (*channels, -1) and each.get("N", 1) in (1, -1)
    ]
    if not readings:
        raise LoadError(
            f"the setting image makes {' or '.join(layouts)} with {' or '.join(map(str, channels))} "
            f"channels, and the model takes the shape {list(shape)}"
        )
    return min(readings, key=lambda each: (each.get("C") == -1, "C" not in each))


def _checked(key: str, value: object) -> Any:
    items: list[Any] = value if isinstance(value, list) else [value]
    if key in _CHOICES:
        if not any(value == each and type(value) is type(each) for each in _CHOICES[key]):
            raise _bad(key, " or ".join(map(str, _CHOICES[key])), value)
        return value
    if key in ("resize", "crop"):
        if len(items) not in (1, 2) or not all(type(each) is int and each > 0 for each in items):
            raise _bad(key, "a number of pixels, or [height, width]", value)
        return items[0] if key == "resize" and len(items) == 1 else (items[0], items[-1])
    if key in ("boxes", "mask"):
        if not ((type(value) is str and value) or (type(value) is int and value >= 0)):
            raise _bad(key, "an output's name, or its position from 0", value)
        return value
    if key in ("mean", "std"):
        are_numbers = items and all(type(each) in (int, float) and math.isfinite(each) for each in items)
        if not are_numbers or (key == "std" and 0 in items):
            raise _bad(key, "a number, or one for each channel, and no std of 0", value)
        return tuple(items)
    raise _bad(str(key), f"one of the keys {', '.join(each.name for each in fields(ImageSteps))}", key)


def _bad(key: str, expected: str, found: object) -> LoadError:
    return LoadError(f"model-config.yaml: handler.image: {key}: expected {expected}, found {found!r}")
