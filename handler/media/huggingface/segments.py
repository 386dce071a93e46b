"""The transformers pipeline that segments pictures."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from ....serializers.budget import Budget
from ....serializers.errors import RequestError
from ....serializers.values.arrays import Array
from ...models.base import Device, Input
from ..masks import best_classes, classes_of, to_png
from .base import Item, number, one_of
from .pictures import PictureClassifier

_SUBTASKS = ("panoptic", "instance", "semantic")  # in the pipeline's order of preference
_THRESHOLDS = ("threshold", "mask_threshold", "overlap_mask_area_threshold")
_USUAL_THRESHOLD = 0.9


class Segmenter(PictureClassifier):
    """Each segment's mask is a PNG in base64, as the Hugging Face toolkit sends it."""

    lists_findings = gives_masks = True

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        processor = native.image_processor
        self._subtasks = [
            each for each in _SUBTASKS if hasattr(processor, f"post_process_{each}_segmentation")
        ]
        thresholds = dict.fromkeys(() if self._subtasks == ["semantic"] else _THRESHOLDS, number(0, 1))
        self.parameters = MappingProxyType({"subtask": one_of(*self._subtasks), **thresholds})

    def for_merging(self, given: Input) -> None:
        """Its pictures go one at a time, since a batch of their masks would take too much memory."""

    def has_one_mask(self, given: Input) -> bool:
        item, *others = given.value.data
        return not others and self._is_semantic({**given.params, **item.params}) and self._is_whole(item)

    def _is_whole(self, item: Item) -> bool:
        """Whether the model sees just the picture. The mask of a crop would be stretched over all of it."""
        processor = self.native.image_processor
        if not getattr(processor, "do_center_crop", False):
            return True
        (resized,), size = item.content["target_size"], dict(processor.size)
        if processor.do_resize and (edge := size.get("shortest_edge")):
            resized = [edge * side // min(resized) for side in resized]
        elif processor.do_resize:
            resized = size.get("height"), size.get("width")
        return tuple(resized) == tuple(item.content["pixel_values"].shape[-2:])

    def predict(self, given: Input) -> Any:
        if not given.as_png:
            return super().predict(given)
        (item,) = given.value.data
        return to_png(self._classes(self._forward(item)))

    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any]:
        return [list(self._segments(self._forward(item), params)) for item in items]

    def _forward(self, item: Item) -> Any:
        return self.native.forward(dict(item.content))

    def _is_semantic(self, params: Mapping[str, Any]) -> bool:
        return (params.get("subtask") or self._subtasks[0]) == "semantic"

    def _segments(self, output: Any, params: dict[str, Any]) -> Iterator[dict[str, object]]:
        if self._is_semantic(params):
            classes, labels = self._classes(output), self.native.model.config.id2label
            for each in np.unique(classes).tolist():
                yield {
                    "score": None,
                    "label": labels[each],
                    "mask": _as_text((classes == each) * np.uint8(255)),
                }
            return
        scores = output.get("class_queries_logits", output.get("logits"))[0].softmax(-1)[:, :-1].amax(-1)
        is_panoptic = (params.get("subtask") or self._subtasks[0]) == "panoptic"
        # Panoptic segmentation resizes only the masks of the queries that pass the threshold.
        kept = scores[scores > params.get("threshold", _USUAL_THRESHOLD)] if is_panoptic else scores
        self._check_masks(len(kept), output)
        for segment in self.native.postprocess(output, **params):
            yield segment | {"mask": _as_text(np.asarray(segment["mask"]))}

    def _classes(self, output: Any) -> Array:
        (size,) = sizes = output["target_size"]
        if self._subtasks == ["semantic"] and "logits" in output:
            return best_classes(output["logits"][0].float().numpy(), size)
        self._check_masks(self.native.model.config.num_labels, output)
        (classes,) = self.native.image_processor.post_process_semantic_segmentation(
            output, target_sizes=sizes
        )
        return classes_of(classes.numpy(), size)

    def _check_masks(self, count: int, output: Any) -> None:
        """The processor resizes them all at once, as floats."""
        ((height, width),) = output["target_size"]
        try:
            Budget(self.limits).spend(count * height * width, 4 * count * height * width)
        except RequestError as error:
            error.message += f" in {count} masks of {width:,} by {height:,} pixels: send a smaller picture"
            raise


def _as_text(mask: Array) -> str:
    return b64encode(to_png(mask)).decode()
