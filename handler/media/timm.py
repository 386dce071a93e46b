"""A timm network, with the transform and the labels of its own configuration."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ...serializers.budget import Budget
from ...serializers.errors import RequestError
from ...serializers.formats.pictures import opened, upright
from ...serializers.values import ArrayValue, Value
from ...serializers.values.arrays import Array
from ..common.errors import LoadError
from ..models.base import Input, Model, Wrapper
from .attachments import attachments
from .pictures import require_prepared


class TimmModel(Wrapper):
    takes_frames = False

    def __init__(self, inner: Model, has_own_transform: bool) -> None:
        super().__init__(inner)
        self._has_own_transform = has_own_transform
        self.class_names = _class_names(self.native)
        """In the form of index_to_name.json."""

    def prepare(self) -> None:
        super().prepare()
        if not self._has_own_transform:
            return
        from timm.data import create_transform, resolve_data_config

        self._config = resolve_data_config(model=self.native)
        self._channels, self._height, self._width = self._config["input_size"]
        if self._channels not in (1, 3):
            raise LoadError(f"the model takes {self._channels} channels, so it needs the setting image")
        self._transform = create_transform(**self._config)
        # Set here and not in __init__, since a predict_fn must get the toolkit's input instead.
        self.wants, self.transform = "files", self._to_tensor

    def for_merging(self, given: Input) -> Input | None:
        return self.inner.for_merging(given)

    def predict(self, given: Input) -> Any:
        return self.inner.predict(given)

    def to_native(self, value: Value) -> Any:
        return self.inner.to_native(value)

    def _to_tensor(self, given: Input) -> Input:
        if (sent := attachments(given.value)) is None:
            require_prepared(given.value)
            return given
        self.limits.check_array(len(sent.files) * self._channels * self._height * self._width, 4)
        tensors, budget = [], Budget(self.limits)
        for file in sent.files:
            with file.blamed():
                tensors.append(self._read(file.content, budget))
        value = ArrayValue(np.stack(tensors))
        return replace(given, value=value, origin="client", is_flat=sent.is_one or given.is_flat, sent=None)

    def _read(self, file: bytes, budget: Budget) -> Array:
        with opened(file, budget) as picture:
            picture = upright(picture, self._channels)
        if self._config["crop_mode"] == "center":  # the shorter side is resized, so a thin one grows hugely
            side = max(self._height, self._width) / self._config["crop_pct"]
            try:
                self.limits.check_array(int(side * side * max(picture.size) / min(picture.size)), 4)
            except RequestError as error:
                error.message += (
                    f" after resizing a picture of {picture.width:,} by {picture.height:,} pixels"
                )
                raise
        return np.asarray(self._transform(picture))


def _class_names(network: Any) -> bytes | None:
    """The folder's labels, or else those of the ImageNet that timm takes the model to be trained on."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := network.pretrained_cfg.get("label_names"):
        names = names if isinstance(names, dict) else dict(enumerate(names))
    elif network.num_classes and (subset := infer_imagenet_subset(network)):
        names = dict(enumerate(map(ImageNetInfo(subset).index_to_description, range(network.num_classes))))
    return json.dumps({index: str(name) for index, name in names.items()}).encode() if names else None
