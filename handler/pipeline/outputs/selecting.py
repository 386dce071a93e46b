"""What a reply is to hold: the settings and the Accept parameters `output`, `keep` and `top_k`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from ....serializers.base import bad_parameter
from ....serializers.errors import RequestError, quote, quote_all
from ....serializers.values.names import fold
from ...common.errors import LoadError
from ...common.messages import Request
from ...config.settings import OUTPUTS
from ...media.huggingface.base import MediaPipeline
from ...media.timm import TimmModel
from ...models.base import Input, innermost
from ...models.classifier import Classifier, Result
from ...models.huggingface.base import TransformersPipeline
from ...models.networks.class_scores import ClassScores, LabelledScores, unavailable
from ...models.networks.onnx import Session
from ..stages.base import Call, Selection
from ..stages.setup import Setup
from .keeping import Keeper, is_one_record
from .spelling import as_spelled

_NEEDS: dict[str, set[Result]] = {
    "label": {"label"},
    "probabilities": {"probabilities"},
    "score": {"score"},
    "probability": {"label", "probabilities"},
}
_LACKS = {"probabilities": "predict_proba", "score": "decision_function"}
# In Accept a comma starts the next media type, so the names after it would be lost.
_COMMA_IN_LIST = re.compile(r'\b(output|keep)\s*=([^;,"]*,\s*[^\s;,/*][^;,/]*)(?:[;,]|$)', re.IGNORECASE)


class Selector:
    def __init__(self, setup: Setup) -> None:
        self._hooks, self._settings = setup.hooks, setup.settings
        self._ranks_itself = isinstance(setup.model, TransformersPipeline) and not setup.hooks.predicts
        takes_setting = self._ranks_itself and isinstance(setup.model, MediaPipeline)
        if takes_setting:  # its loader has passed top_k on
            self._settings = replace(setup.settings, top_k=0)
        self.keeper = Keeper(setup)
        self.source = None if takes_setting else _source(setup)
        """What gives labels, probabilities and scores, if anything does."""
        # An explanation is not a prediction.
        settings = self._settings
        is_set = (settings.output or settings.keep or settings.top_k) and not self._hooks.explain
        self.default = self._selection(settings.output, settings.keep, settings.top_k) if is_set else None
        # A client sends the same Accept with every request.
        self._checked = lru_cache(maxsize=32)(lambda *asked: self._check(self._selection(*asked)))

    @property
    def outputs(self) -> list[str]:
        """Those that a request may ask for."""
        results = set(self.source.results) if self.source and not self.hook_in_the_way else set()
        return [name for name in OUTPUTS if _NEEDS[name] <= results]

    @property
    def can_keep(self) -> bool:
        return not (self._hooks.reads or self._settings.raw_bytes or self.hook_in_the_way)

    def check_settings(self) -> None:
        if self._settings.top_k and self._ranks_itself:
            raise LoadError("the setting top_k: a text pipeline takes it among a request's parameters")
        try:
            if self.default:
                self._check(self.default)
        except RequestError as error:
            names = "setting top_k" if self._settings.top_k else "settings output and keep"
            raise LoadError(f"the {names}: {error.message}") from None

    def select(self, request: Request, call: Call) -> Request:
        """Each parameter of the preferred format replaces its setting, and an empty one turns it off."""
        call.selection = self.default
        params = call.offers[0].params if call.offers else None
        if params and ("output" in params or "keep" in params or "top_k" in params):
            if lost := _COMMA_IN_LIST.search(call.accept):
                raise bad_parameter(lost[1].lower(), "names with + between them", lost[2])
            output = _names(params["output"].lower()) if "output" in params else self._settings.output
            keep = _names(params["keep"]) if "keep" in params else self._settings.keep
            if unknown := [name for name in output if name not in OUTPUTS]:
                raise bad_parameter(
                    "output", f"some of {', '.join(OUTPUTS)}, with + between them", unknown[0]
                )
            top_k = _count(params["top_k"]) if "top_k" in params else self._settings.top_k
            is_asked = output or keep or top_k
            call.selection = self._checked(output, keep, top_k) if is_asked else None
        return request

    def require_none(self, call: Call) -> None:
        """For our `output_fn`, which sees neither the model nor the request's columns."""
        params = call.offers[0].params if call.offers else {}
        if any(params.get(name, getattr(self._settings, name)) for name in ("output", "keep", "top_k")):
            raise unavailable(
                "output_fn cannot give output and keep, or top_k: import transform_fn in its place"
            )

    def prepare(self, given: Input, call: Call) -> Input:
        """Set the kept columns aside, and say what is wanted of the model."""
        if (selection := call.selection) is None:
            return given
        wanted = selection.wanted if isinstance(self.source, Classifier) else given.wanted
        if selection.keep:
            kept, rest = self.keeper.split(given.value, selection.keep)
            call.kept = as_spelled(kept, given, self.keeper.for_model(selection.keep, rest), call)
            sent = given.sent if rest is given.value else None
            is_flat = is_one_record(given.value, selection.keep)
            return replace(given, value=rest, is_flat=is_flat, sent=sent, wanted=wanted)
        return replace(given, wanted=wanted)

    def _selection(self, output: tuple[str, ...], keep: tuple[str, ...], top_k: int) -> Selection:
        # Such a model's plain prediction may not fit a table, so its label is the default.
        if not (output or top_k) and isinstance(self.source, LabelledScores):
            output = ("label",)
        wanted = frozenset(each for name in _needed(output, top_k) for each in _NEEDS[name])
        return Selection(output, keep, wanted, top_k)

    def _check(self, selection: Selection) -> Selection:
        if hook := self.hook_in_the_way:
            raise unavailable(f"{hook} decides what the reply holds, so output and keep cannot")
        if selection.keep and not self.can_keep:
            raise unavailable("keep needs the request's columns, and the model's own code reads the body")
        if lacking := [
            name for name in _needed(selection.output, selection.top_k) if name not in self.outputs
        ]:
            raise unavailable(f"there is no {quote(lacking[0])} to answer with: {self._why_not(lacking[0])}")
        if selection.top_k and isinstance(self.source, Classifier) and self.source.targets:
            raise unavailable("top_k ranks the classes of one target, and the model has several targets")
        require_distinct(list(map(fold, selection.keep)))
        names = [*selection.keep, *selection.output]
        if self.source and selection.wanted and (classes := self.source.classes) is not None:
            names += [f"probability_{each}" for each in classes if "probabilities" in selection.output]
        require_distinct(names)
        return selection

    @property
    def hook_in_the_way(self) -> str | None:
        """A hook that decides what the reply holds."""
        names = ("transform_fn", "handle", "run", "postprocess", "pre_inference", "post_inference", "explain")
        return next((name for name in names if getattr(self._hooks, name)), None)

    def _why_not(self, output: str) -> str:
        if isinstance(self.source, Classifier):
            return (
                f"the model has no {_LACKS.get(output, 'predict_proba')}, and gives {', '.join(self.outputs)}"
            )
        if self.source:
            return "the model gives probabilities, unless the setting logits is true"
        if self._ranks_itself:
            return "a Hugging Face pipeline ranks its own labels, and takes top_k as a request's parameter"
        what = "a hook predicts" if self._hooks.predicts else "the model is not known to be a classifier"
        return (
            f"{what}. If it returns a number for each class, set logits to true, or false for probabilities"
        )


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise unavailable(f"the reply would have two columns named {quote_all(repeated)}")


def _needed(output: tuple[str, ...], top_k: int) -> tuple[str, ...]:
    return (*output, "probabilities") if top_k else output


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{0,9}", text):
        raise bad_parameter("top_k", "a whole number", text)
    return int(text or 0)


def _names(text: str) -> tuple[str, ...]:
    return tuple(unquote(name.strip()) for name in text.split("+")) if text else ()


def _source(setup: Setup) -> Classifier | ClassScores | None:
    logits = setup.settings.logits
    if not setup.hooks.predicts:
        if setup.model.classifier:
            return setup.model.classifier
        if isinstance(setup.model, TimmModel) and setup.model.native.num_classes:
            return ClassScores(logits is not False, setup.class_names or setup.model.class_names)
        if isinstance(session := innermost(setup.model), Session) and session.is_converted_classifier:
            return LabelledScores(bool(logits), setup.class_names, lambda: session.stored_classes)
    is_classifier = logits is not None or setup.settings.top_k or setup.settings.image is not None
    return ClassScores(logits, setup.class_names) if is_classifier else None
