"""The stages of the settings `image` and `sample_rate`."""

from collections.abc import Sequence
from dataclasses import replace

from ....serializers.budget import Budget
from ....serializers.negotiation import Offer
from ....serializers.values import ListValue, from_prediction
from ...common.errors import LoadError
from ...media.huggingface.base import MediaPipeline
from ...media.picture_outputs import PictureOutputs, as_one_batch
from ...media.pictures import Pictures
from ...media.sounds import read_sounds
from ...models.base import Input, innermost
from ...models.networks.class_scores import unavailable
from ...models.networks.onnx import Session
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
        self.outputs = None
        if self._pictures.has_outputs:
            self.outputs = PictureOutputs(self._pictures, _output_names(setup), setup.settings.logits)

    def transform(self, given: Input, call: Call) -> Input:
        call.budgets = call.budgets or (Budget(call.setup.limits), Budget(call.setup.limits))
        return self._pictures.read(given, call.budgets)

    def conform(self, given: Input, call: Call) -> Input:
        if not given.one_by_one:
            conformed = conform(given, call)
            return replace(conformed, is_flat=conformed.is_flat or given.is_flat, frames=given.frames)
        singles = [conform(one, call) for one in _singles(given)]
        return replace(
            given, value=ListValue([each.value.data for each in singles]), origin=singles[0].origin
        )

    def predict(self, predict: Run, given: Input, call: Call) -> object:
        """Pictures that cannot share a batch go to the model one at a time."""
        as_png, budget = self._chooses_png(given, call), Budget(call.setup.limits)
        if not given.one_by_one:
            return self._fitted(predict(given, call), given, as_png, budget)
        each = [self._fitted(predict(one, call), one, as_png, budget) for one in _singles(given)]
        call.input = replace(given, frames=())
        if as_png:
            return each[0]
        if self.outputs and self._pictures.has_batch_axis:
            return as_one_batch(each)
        return self._pictures.join(list(map(from_prediction, each)), as_rows=bool(call.selection))

    def present(self, prediction: object, call: Call) -> object:
        """Fit a prediction that did not come through `predict`, such as a share of a merged batch."""
        if (given := call.input) is None:
            return prediction
        return self._fitted(prediction, given, self._chooses_png(given, call), Budget(call.setup.limits))

    def _chooses_png(self, given: Input, call: Call) -> bool:
        has_mask = self.outputs and self.outputs.has_mask and given.frames
        return bool(has_mask) and _negotiate_png(call, len(given.frames) == 1)

    def _fitted(self, prediction: object, given: Input, as_png: bool, budget: Budget) -> object:
        frames, given.frames = given.frames, ()
        if not (self.outputs and frames):
            return prediction
        (frame,) = frames
        if as_png:
            return self.outputs.png(prediction, frame)
        return self.outputs.fitted(prediction, frame, budget)


def gives_masks(setup: Setup) -> bool:
    return isinstance(setup.model, MediaPipeline) and setup.model.gives_masks and not setup.hooks.shapes_reply


def ask_for_png(given: Input, call: Call) -> Input:
    model = call.setup.model
    assert isinstance(model, MediaPipeline)  # or this stage would not have been chosen
    return replace(given, as_png=_negotiate_png(call, model.has_one_mask(given)))


def _negotiate_png(call: Call, is_one_mask: bool) -> bool:
    """Whether the reply is a PNG of classes. No other picture is offered, since it would misread a mask."""
    if call.accepted is None:
        return False

    def narrowed(offers: Sequence[Offer]) -> list[Offer]:
        others = [each for each in offers if not each.serializer.media_type.startswith("image/")]
        able = [each for each in offers if each in others or each.serializer.media_type == "image/png"]
        return able[:1] if is_one_mask and able[:1] != others[:1] else others

    call.offers = narrowed(call.offers)
    call.accepted = call.accepted._replace(in_envelope=narrowed(call.accepted.in_envelope))
    if not call.offers:
        raise unavailable(
            "only the semantic mask of one picture, with nothing cropped off, can be an image, "
            "and only image/png: accept JSON"
        )
    return call.offers[0].serializer.media_type == "image/png"


def _output_names(setup: Setup) -> list[str]:
    model = innermost(setup.model)
    is_known = isinstance(model, Session) and not setup.hooks.predicts
    return [each.name for each in model.native.get_outputs()] if is_known else []


def _singles(given: Input) -> list[Input]:
    pairs = zip(given.value.items(), given.frames, strict=True)
    return [replace(given, value=each, frames=[frame], one_by_one=False) for each, frame in pairs]
