"""Calling a transformers pipeline of text."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ...serializers.errors import Misfit, RequestError, Step, last_line, quote, quote_all
from .base import Device, Input, Model
from .parameters import bad_parameters, refusing_parameters, require_known

# Each task's model class, and the endings of the architectures that imply the task. Tasks on images and
# sound are left out: their pipelines would take a client's text as a path or a URL to open.
TASKS: dict[str, tuple[str, tuple[str, ...]]] = {
    "text-classification": ("AutoModelForSequenceClassification", ("ForSequenceClassification",)),
    "zero-shot-classification": ("AutoModelForSequenceClassification", ()),
    "token-classification": ("AutoModelForTokenClassification", ("ForTokenClassification",)),
    "question-answering": ("AutoModelForQuestionAnswering", ("ForQuestionAnswering",)),
    "fill-mask": ("AutoModelForMaskedLM", ("ForMaskedLM",)),
    "text-generation": ("AutoModelForCausalLM", ("ForCausalLM", "LMHeadModel")),
    "text2text-generation": ("AutoModelForSeq2SeqLM", ("ForConditionalGeneration",)),
    "summarization": ("AutoModelForSeq2SeqLM", ()),
    "translation": ("AutoModelForSeq2SeqLM", ("MTModel",)),
    "feature-extraction": ("AutoModel", ("Model",)),
}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}
_OBJECT_KEYS = {
    "text-classification": ("text", "text_pair"),
    "question-answering": ("question", "context"),
    "text-generation": ("role", "content"),
}
# Parameters that a pipeline takes without naming them.
_UNNAMED_PARAMETERS = {
    "text-classification": ("truncation", "padding", "max_length"),
    "zero-shot-classification": ("candidate_labels", "hypothesis_template", "multi_label"),
}


def task_family(task: str) -> str:
    return "translation" if task.startswith("translation_") else _ALIASES.get(task, task)


class TextPipeline(Model):
    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self._task = task_family(native.task or "")
        self._keys = _OBJECT_KEYS.get(self._task, ())

    @cached_property
    def _parameters(self) -> list[str]:
        """What a client may set. A pipeline ignores some other names, and loads code for others."""
        named = inspect.signature(self.native._sanitize_parameters).parameters
        names = {*named, *_UNNAMED_PARAMETERS.get(self._task, ()), "batch_size"}
        if self.native.model.can_generate():
            names.update(self.native.model.generation_config.to_dict())
        return sorted(name for name in names if not name.endswith("kwargs") and not name.startswith("_"))

    def _check(self, params: Mapping[str, object]) -> None:
        require_known(params, self._parameters)
        if not isinstance(params.get("top_k"), int | None):  # a classifier would ignore it
            raise bad_parameters(f"parameter top_k: expected an integer, found {quote(params['top_k'])}")
        if self._task == "zero-shot-classification" and "candidate_labels" not in params:
            raise bad_parameters("expected the parameter candidate_labels")

    def predict(self, given: Input) -> Any:
        if given.origin == "user":
            data, params = given.value.data, given.params
            if isinstance(data, dict) and "inputs" in data:  # what the toolkit's own predict_fn takes
                data, params = data["inputs"], data.get("parameters") or params
            return self.native(data, **params)
        if self._task not in TASKS:
            raise RequestError(
                f"a pipeline for {quote(self._task)} needs an input_fn", 500, type="server.failed"
            )
        texts = self._texts(given.value.json())
        self._check(given.params)
        try:
            with refusing_parameters(given.params):
                return self.native(texts, **given.params)
        except Exception as error:
            if type(error).__name__ != "PipelineException":  # such as a text with no mask to fill
                raise
            raise RequestError(
                f"the model refused the text: {last_line(error)}", type="model.refused"
            ) from None

    def _texts(self, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1:  # a lone named input
            ((name, value),) = value.items()
            return self._checked(value, (name,))
        if isinstance(value, dict) and value and all(isinstance(item, list) for item in value.values()):
            if len(set(map(len, value.values()))) > 1:
                raise Misfit("input.ragged", "expected columns of one length")
            value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
        return self._checked(value, ())

    def _checked(self, value: Any, path: tuple[Step, ...]) -> Any:
        if isinstance(value, list) and value:
            return [self._item(item, (*path, index)) for index, item in enumerate(value)]
        item = self._item(value, path)
        return [item] if isinstance(item, dict) and self._task == "text-generation" else item

    def _item(self, item: Any, path: tuple[Step, ...]) -> Any:
        if isinstance(item, dict) and self._keys and item.keys() == set(self._keys):
            return {key: _text(item[key], (*path, key), "text") for key in self._keys}
        expected = f"an object with the keys {quote_all(self._keys)}"
        if self._task == "question-answering":
            raise Misfit("input.names", f"expected {expected}, found {quote(item)}", path)
        if isinstance(item, (dict, list)) and len(item) == 1:  # a row of a one-column table
            step, item = next(iter(item.items() if isinstance(item, dict) else enumerate(item)))
            path = (*path, step)
        return _text(item, path, f"text or {expected}" if self._keys else "text")


def _text(item: object, path: tuple[Step, ...], expected: str) -> str:
    if not isinstance(item, str):
        raise Misfit("input.not_text", f"expected {expected}, found {quote(item)}", path)
    return item
