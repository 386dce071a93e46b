"""Refusing a text that is past the model's length, unless it was asked to be cut."""

from collections.abc import Mapping
from typing import Any

from ....serializers.errors import Misfit
from .items import Item, Job, Path

_UNSET = 10**9
"""A tokenizer that knows no limit has one above this."""
_CURE = "send less, or make the parameter or the setting truncation true"


def too_long(limit: int, found: object, path: Path, cure: str = _CURE) -> Misfit:
    return Misfit("input.too_long", f"expected at most {limit} tokens, found {found}: {cure}", path)


def positions_of(network: Any) -> int | None:
    """How many tokens the network has positions for. T5's are relative, so it has no such number."""
    count = getattr(network.config, "max_position_embeddings", None)
    if not isinstance(count, int) or count < 1:
        return None
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa's positions begin after it
    return count if padding is None else count - int(padding) - 1


class Lengths:
    """Each pipeline has its own way to be told of truncation, and two of them cut without being told."""

    def __init__(self, pipeline: Any, task: str) -> None:
        self._pipeline, self._task, self._tokenizer = pipeline, task, pipeline.tokenizer
        self.positions = positions_of(pipeline.model)
        # The pipelines truncate to this, so it must fit the network.
        declared = min(self._tokenizer.model_max_length, self.positions or _UNSET)
        if self.positions:
            self._tokenizer.model_max_length = declared
        self._always_cuts = task in ("token-classification", "zero-shot-classification")
        self._limit: int = declared if self._always_cuts else self.positions or declared

    def fit(self, job: Job, is_chat: bool) -> Job:
        """The job with `truncation` said in the pipeline's own way."""
        params = dict(job.params)
        # A model_fn may have made the pipeline with parameters.
        preset = self._pipeline._preprocess_params
        known = {
            **preset,
            **preset.get("tokenizer_kwargs", {}),
            **preset.get("tokenizer_params", {}),
            **params,
        }
        cuts = known.get("truncation") not in (None, False, "do_not_truncate")
        if isinstance(length := known.get("max_length"), int):  # to which a tokenizer cuts without being told
            if self._task == "text-classification" and known.get("truncation") is None:
                cuts = length <= self._limit
            elif self._task in ("text-classification", "text-generation"):
                params |= {"max_length": min(length, self._limit)} if cuts else {"truncation": False}
        if self._always_cuts or self._task in ("fill-mask", "question-answering"):
            params.pop("truncation", None)
        if self._task == "question-answering":
            items = [self._question(item, known, cuts) for item in job.items]
            return job._replace(items=items, params=params)
        if cuts and self._task == "fill-mask":
            params["tokenizer_kwargs"] = {**preset.get("tokenizer_kwargs", {}), "truncation": True}
        if cuts and self._task == "text-generation" and "max_length" not in known and self.positions:
            # Its own truncation would drop the end of the prompt, and leave no room to generate.
            params |= {"truncation": False, "handle_long_generation": "hole"}
        is_handled = cuts or known.get("stride") is not None or known.get("handle_long_generation")
        is_wanted_whole = params.get("truncation") is False and not (self.positions or self._always_cuts)
        if not is_handled and not is_wanted_whole:
            for item in [Item("", job.items[0].path[:-1])] if is_chat else job.items:
                count = self._count_chat(job) if is_chat else self._count(item, known)
                if count > self._limit:
                    raise too_long(self._limit, count, item.path)
        return job._replace(params=params)

    def _count(self, item: Item, params: Mapping[str, Any]) -> int:
        if isinstance(item.content, dict):
            return self._tokens(*item.content.values())
        if self._task == "zero-shot-classification":
            labels, template = (
                params["candidate_labels"],
                params.get("hypothesis_template", "This example is {}."),
            )
            labels = [each.strip() for each in labels.split(",")] if isinstance(labels, str) else labels
            return max(self._tokens(item.content, str(template).format(label)) for label in labels)
        return self._tokens(
            (params.get("prefix") or getattr(self._pipeline, "prefix", "") or "") + item.content
        )

    def _count_chat(self, job: Job) -> int:
        chat = self._tokenizer.apply_chat_template(job.argument, add_generation_prompt=True, return_dict=True)
        return len(chat["input_ids"])

    def _tokens(self, *texts: str) -> int:
        return len(self._tokenizer(*texts, verbose=False)["input_ids"])

    def _question(self, item: Item, params: Mapping[str, Any], cuts: bool) -> Item:
        """A context is read in overlapping windows. Each holds the whole question, and must move on."""
        assert isinstance(item.content, dict)
        window, overlap = windows(self._tokenizer, params.get("max_seq_len"), params.get("doc_stride"))
        room = window - overlap - self._tokenizer.num_special_tokens_to_add(pair=True) - 1
        question, context = item.content.values()
        if self._tokens(question, context) <= min(window, self._limit):
            return item
        if window > self._limit or room < 1:
            raise ValueError(f"expected max_seq_len to be at most {self._limit}, and well above doc_stride")
        tokens = self._tokenizer(question, add_special_tokens=False, verbose=False)
        if (count := len(tokens["input_ids"])) <= room:
            return item
        if not cuts:
            raise too_long(room, count, (*item.path, "question"))
        return Item(
            {"question": question[: tokens.token_to_chars(room - 1).end], "context": context}, item.path
        )


def windows(tokenizer: Any, length: int | None, overlap: int | None) -> tuple[int, int]:
    """`max_seq_len` and `doc_stride`, with the defaults of question answering."""
    length = min(tokenizer.model_max_length, 384) if length is None else length
    return length, min(length // 2, 128) if overlap is None else overlap
