"""The two kinds of sentence-transformers model: texts to vectors, and pairs of texts to scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....serializers.errors import Misfit, quote, quote_all
from ....serializers.values import value_of
from ....serializers.values.arrays import Array
from ..base import SAMPLE_TEXT, Input, Model
from ..parameters import bad_parameters, require_known
from .base import open_inputs
from .text.items import Item, Items, Job, Pairs
from .text.lengths import too_long
from .text.padding import in_batches
from .texts import TextPipeline

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .text.pooling import Pooling

Params = Mapping[str, object]
Tokens = dict[str, list[int]]


class Preparation(NamedTuple):
    """What the model's configuration does to a text."""

    most_tokens: int
    lowers_case: bool
    prompts: Mapping[str, str]
    default_prompt: str | None


def _as_sent(given: Input) -> Input:
    """Turn what an `input_fn` returned into the input that a client would have sent."""
    if given.origin != "user":
        return given
    data, params = open_inputs(given)
    return Input(value_of(data), "untyped", params)


class _SentenceModel(TextPipeline, ABC):
    """It reads requests as a pipeline does, and calls the pipeline's network by itself."""

    PARAMETERS = ("prompt", "prompt_name", "truncation")

    def __init__(self, native: Any, preparation: Preparation) -> None:
        super().__init__(native, native.device)
        self._preparation = preparation
        self.predict_each = self._predict_each

    @abstractmethod
    def _forward(self, tokens: Mapping[str, "Tensor"], prompt: str) -> "Tensor": ...

    def predict(self, given: Input) -> Any:
        return super().predict(_as_sent(given))

    def _ready(self, job: Job) -> Job:
        require_known(job.params, self.PARAMETERS)
        if not isinstance(cuts := job.params.get("truncation", True), bool):
            raise bad_parameters(f"parameter truncation: expected true or false, found {quote(cuts)}")
        return job

    def _run(self, job: Job, watch: object = None) -> object:
        return self._share(job, self._run_together(job.items, job.params))

    def _share(self, job: Job, answers: list[Any]) -> object:
        return np.stack(answers) if job.is_list else np.asarray(answers[0])

    def _run_together(self, items: Sequence[Item], params: Params) -> list[Any]:
        import torch

        def run(batch: list[Tokens]) -> list[Array]:
            padded = self.native.tokenizer.pad(batch, padding=len(batch) > 1, return_tensors="pt")
            with torch.inference_mode():
                return list(self._forward(padded.to(self.device), prompt).float().cpu().numpy())

        prompt, tokens = self._prompt(params), self._tokenize(items, params)
        return in_batches(run, tokens, [len(each["input_ids"]) for each in tokens], self._can_pad)

    def _prompt(self, params: Params) -> str:
        prompts, name, prompt = self._preparation.prompts, params.get("prompt_name"), params.get("prompt")
        if prompt is not None:
            if not isinstance(prompt, str) or name is not None:
                raise bad_parameters(f"expected a text as prompt and no prompt_name, found {quote(params)}")
            return prompt
        if name is not None and name not in list(prompts):
            known = quote_all(prompts)
            raise bad_parameters(f"parameter prompt_name: the model has {known}, found {quote(name)}")
        return prompts.get(str(name or self._preparation.default_prompt), "")

    def _tokenize(self, items: Sequence[Item], params: Params) -> list[Tokens]:
        prompt, cuts = self._prompt(params), params.get("truncation", True)
        most = self._preparation.most_tokens
        rows = [
            [each.content] if isinstance(each.content, str) else [*each.content.values()] for each in items
        ]
        firsts, *seconds = map(list, zip(*rows, strict=True))
        columns = [[prompt + text for text in firsts], *seconds]
        if self._preparation.lowers_case:
            columns = [[text.lower() for text in column] for column in columns]
        found = self.native.tokenizer(*columns, truncation=cuts, max_length=most if cuts else None)
        for item, ids in zip(items, found["input_ids"], strict=True):
            if len(ids) > most:
                raise too_long(most, len(ids), item.path)
        return [dict(zip(found, each, strict=True)) for each in zip(*found.values(), strict=True)]


class Embedder(_SentenceModel):
    def __init__(
        self,
        native: Any,
        preparation: Preparation,
        pooling: "Pooling",
        layers: "nn.Sequential",
        most_dimensions: int | None,
    ) -> None:
        super().__init__(native, preparation)
        self._pooling, self._layers, self._most_dimensions = pooling, layers.to(self.device), most_dimensions
        self.normalises = bool(layers) and type(layers[-1]).__name__ == "Normalize"
        self.dimensions = len(self._run_together([Item("a", ())], {})[0])

    def count_tokens(self, texts: Sequence[str], params: Params) -> int:
        """The number of tokens that the network reads, with the prompt and the special tokens."""
        tokens = self._tokenize([Item(text, ()) for text in texts], params)
        return sum(len(each["input_ids"]) for each in tokens)

    def _ready(self, job: Job) -> Job:
        self.limits.check("elements", len(job.items) * self.dimensions)  # a tiny text costs a whole vector
        return super()._ready(job)

    def _forward(self, tokens: Mapping[str, "Tensor"], prompt: str) -> "Tensor":
        states = self.native.model(**tokens)[0]
        mask = tokens["attention_mask"] if "attention_mask" in tokens else states.new_ones(states.shape[:2])
        skipped = self._length_of(prompt) if prompt and not self._pooling.includes_prompt else 0
        vectors: Tensor = self._layers(self._pooling(states, mask, skipped))
        return vectors[:, : self._most_dimensions]

    def _length_of(self, prompt: str) -> int:
        """The number of tokens that come before the text's own."""
        ids = self._tokenize([Item("", ())], {"prompt": prompt})[0]["input_ids"]
        return len(ids) - (ids[-1] in self.native.tokenizer.all_special_ids)


class CrossEncoder(_SentenceModel):
    def __init__(
        self,
        native: Any,
        preparation: Preparation,
        activation: Callable[["Tensor"], "Tensor"],
        only_scores: bool,
    ) -> None:
        """Unless `only_scores`, pairs named as a text classifier names them get a classifier's labels."""
        super().__init__(native, preparation)
        self._activation, self._items = activation, Pairs()
        self.text_columns = self._items.column_names
        self._classifier = None if only_scores else TextPipeline(native, self.device)

    def sample(self) -> object:
        return {"inputs": [{"query": "What is this?", "document": SAMPLE_TEXT}]}

    def predict(self, given: Input) -> Any:
        if self._classifier and _is_for_labels(_as_sent(given)):
            return self._classifier.predict(given)
        return super().predict(given)

    def _job_to_merge(self, given: Input) -> Job | None:
        is_for_labels = self._classifier and _is_for_labels(given)
        return None if is_for_labels else super()._job_to_merge(given)

    def _forward(self, tokens: Mapping[str, "Tensor"], prompt: str) -> "Tensor":
        return self._activation(self.native.model(**tokens).logits.float()).squeeze(1)


def scores_pairs(model: Model) -> bool:
    is_classifier = isinstance(model, TextPipeline) and (model.is_scorer or model.may_take_pairs)
    return is_classifier or isinstance(model, CrossEncoder)


def _is_for_labels(given: Input) -> bool:
    """Whether it is all pairs named `text` and `text_pair`. A lone text means nothing to a cross-encoder."""
    items, value = Items("text-classification"), given.value.json()
    with suppress(Misfit):
        jobs = items.records(value, {}) or [items.job(value, {})]
        return all(isinstance(item.content, dict) for job in jobs for item in job.items)
    return False
