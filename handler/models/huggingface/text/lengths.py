"""Refusing a text that is past the model's length, unless it was asked to be cut."""

import re
from collections.abc import Mapping
from typing import Any

from .....serializers.errors import Misfit
from .items import Item, Job, Path

_UNSET = 10**9
"""A tokenizer that knows no limit has one above this."""
SEND_LESS = "send less, or make the parameter or the setting truncation true"


def too_long(limit: int, found: object, path: Path, cure: str = SEND_LESS) -> Misfit:
    return Misfit("input.too_long", f"expected at most {limit} tokens, found {found}: {cure}", path)


def positions_of(network: Any) -> int | None:
    """How many tokens the network has positions for. T5's are relative, so it has no such number."""
    if hasattr(network, "active_peft_config"):  # a learned prompt takes some of them
        total = positions_of(network.get_base_model())
        return total and total - getattr(network.active_peft_config, "num_virtual_tokens", 0)
    count = getattr(network.config, "max_position_embeddings", None)
    if not isinstance(count, int) or count < 1:
        return None
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa's positions begin after it
    return count if padding is None else count - int(padding) - 1


def _has_table_of_positions(network: Any) -> bool:
    """Whether a fixed table of positions limits the length. Rotary and relative positions do not."""
    count = network.config.max_position_embeddings
    return any(
        tensor.ndim == 2 and count <= len(tensor) <= count + 2 and not hasattr(module, "make_weights")
        for place, module in network.named_modules()
        for name, tensor in (*module.named_parameters(place, False), *module.named_buffers(place, False))
        if re.search("pos|wpe", name)
    )


class Lengths:
    """Checks the lengths of texts, and asks for truncation in the way that each pipeline expects."""

    def __init__(self, pipeline: Any, task: str) -> None:
        self._pipeline, self._task, self._tokenizer = pipeline, task, pipeline.tokenizer
        self._always_cuts = task in ("token-classification", "zero-shot-classification")
        self._trained = positions_of(pipeline.model)
        self.positions = self._trained if self._trained and _has_table_of_positions(pipeline.model) else None
        """How many tokens the network can take, if there is an end to them."""
        if most := self.positions if self._always_cuts else self._trained:  # the pipelines truncate to it
            self._tokenizer.model_max_length = min(self._tokenizer.model_max_length, most)
        self._declared: int = min(self._tokenizer.model_max_length, _UNSET)
        self._limit = self._declared if self._always_cuts else self.positions or _UNSET

    def fit(self, job: Job, is_chat: bool) -> Job:
        """The job with `truncation` said in the pipeline's own way."""
        params = dict(job.params)
        # A model_fn may have made the pipeline with parameters.
        preset = self._pipeline._preprocess_params
        nested = {**preset.get("tokenizer_kwargs", {}), **preset.get("tokenizer_params", {})}
        known = {**preset, **nested, **params}
        cuts = known.get("truncation") not in (None, False, "do_not_truncate")
        if isinstance(length := known.get("max_length"), int):  # max_length alone makes a tokenizer truncate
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
        if cuts and self._task == "text-generation" and "max_length" not in known and self._trained:
            # Its own truncation would drop the end of the prompt, and leave no room to generate.
            params |= {"truncation": False, "handle_long_generation": "hole"}
        is_handled = cuts or known.get("stride") is not None or known.get("handle_long_generation")
        if not is_handled and self._limit < _UNSET:
            self._require(self._limit, job._replace(params=known), is_chat)
        return job._replace(params=params)

    def explain_failure(self, job: Job, is_chat: bool) -> None:
        """After a failure, refuse a text that is past the tokenizer's limit, if we knew of no other limit."""
        if self._limit == _UNSET and self._task != "question-answering" and not job.params.get("truncation"):
            self._require(self._declared, job, is_chat)

    def _require(self, limit: int, job: Job, is_chat: bool) -> None:
        for item in [Item("", job.items[0].path[:-1])] if is_chat else job.items:
            count = self._count_chat(job) if is_chat else self._count(item, job.params)
            if count > limit:
                raise too_long(limit, count, item.path)

    def _count(self, item: Item, params: Mapping[str, Any]) -> int:
        if isinstance(item.content, dict):
            return self._tokens(*item.content.values())
        if self._task == "zero-shot-classification":
            labels = params["candidate_labels"]
            template = params.get("hypothesis_template", "This example is {}.")
            labels = [each.strip() for each in labels.split(",")] if isinstance(labels, str) else labels
            return max(self._tokens(item.content, str(template).format(label)) for label in labels)
        prefix = params.get("prefix") or getattr(self._pipeline, "prefix", "") or ""
        return self._tokens(prefix + item.content)

    def _count_chat(self, job: Job) -> int:
        chat = self._tokenizer.apply_chat_template(job.argument, add_generation_prompt=True, return_dict=True)
        return len(chat["input_ids"])

    def _tokens(self, *texts: str) -> int:
        return len(self._tokenizer(*texts, verbose=False)["input_ids"])

    def _question(self, item: Item, params: Mapping[str, Any], cuts: bool) -> Item:
        """Check or cut the question, so that each window of the context has room for it and for new text."""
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
        end = tokens.token_to_chars(room - 1).end
        return Item({"question": question[:end], "context": context}, item.path)


def windows(tokenizer: Any, length: int | None, overlap: int | None) -> tuple[int, int]:
    """`max_seq_len` and `doc_stride`, with the defaults of question answering."""
    length = min(tokenizer.model_max_length, 384) if length is None else length
    return length, min(length // 2, 128) if overlap is None else overlap
