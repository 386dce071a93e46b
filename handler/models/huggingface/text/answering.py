"""Question answering, which transformers 5 has no pipeline for. The replies are those of version 4."""

from typing import Any, NamedTuple, TypedDict

import torch
from transformers import Pipeline

from .lengths import windows

Params = dict[str, Any]


class Answer(TypedDict):
    score: float
    start: int
    end: int
    answer: str


class _Choice(NamedTuple):
    top_k: int
    longest: int
    allows_none: bool
    whole_words: bool


class Answering(Pipeline):  # type: ignore[misc]
    def __call__(self, inputs: Any = None, **params: Any) -> Any:
        if inputs is None:  # a hook may pass them as keywords
            inputs = {name: params.pop(name) for name in ("question", "context")}
        params.pop("batch_size", None)
        options = self._sanitize_parameters(**params)
        items = inputs if isinstance(inputs, list) else [inputs]
        replies = [self.run_single(item, *options) for item in items]
        return replies[0] if len(replies) == 1 else replies

    def _sanitize_parameters(
        self,
        top_k: int | None = None,
        max_answer_len: int = 15,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        max_question_len: int | None = None,  # version 4 takes it, and ignores it
        handle_impossible_answer: bool = False,
        align_to_words: bool = True,
    ) -> tuple[Params, Params, Params]:
        top_k = 1 if top_k is None else top_k
        if min(top_k, max_answer_len) < 1:
            raise ValueError("expected top_k and max_answer_len to be at least 1")
        length, overlap = windows(self.tokenizer, max_seq_len, doc_stride)
        choice = _Choice(top_k, max_answer_len, handle_impossible_answer, align_to_words)
        return {"max_length": length, "stride": overlap}, {}, {"choice": choice}

    @property
    def _side(self) -> int:
        """Which of the two texts that the model reads is the context."""
        return int(self.tokenizer.padding_side == "right")

    def preprocess(self, item: dict[str, str], **sizes: int) -> Params:
        texts = [item["question"], item["context"]][:: 1 if self._side else -1]
        cut = "only_second" if self._side else "only_first"
        encoded = self.tokenizer(*texts, truncation=cut, return_overflowing_tokens=True, **sizes)
        inputs = [
            {name: torch.tensor([encoded[name][index]]) for name in self.tokenizer.model_input_names}
            for index in range(len(encoded.encodings))
        ]
        return {"context": item["context"], "windows": encoded.encodings, "inputs": inputs}

    def _forward(self, item: Params) -> Params:
        outputs = (self.model(**inputs) for inputs in item.pop("inputs"))
        return item | {"logits": [torch.cat([each.start_logits, each.end_logits]) for each in outputs]}

    def postprocess(self, item: Params, choice: _Choice) -> Answer | list[Answer]:
        answers: dict[str, Answer] = {}
        no_answer = 1.0
        for window, logits in zip(item["windows"], item["logits"], strict=True):
            in_context = torch.tensor([text == self._side for text in window.sequence_ids])
            # The class token stands for no answer.
            is_class = torch.tensor([token == self.tokenizer.cls_token_id for token in window.ids])
            starts, ends = logits.float().masked_fill(~(in_context | is_class), -1e4).softmax(-1)
            no_answer = min(no_answer, float(starts[0] * ends[0]))
            for score, first, last in _best_spans(starts * in_context, ends * in_context, choice):
                start = self._characters(window, first, choice)[0]
                end = self._characters(window, last, choice)[1]
                new = Answer(score=0.0, start=start, end=end, answer=item["context"][start:end])
                answers.setdefault(new["answer"].lower(), new)["score"] += score
        found = list(answers.values())
        if choice.allows_none:
            found.append(Answer(score=no_answer, start=0, end=0, answer=""))
        best = sorted(found, key=lambda each: -each["score"])[: choice.top_k]
        return best[0] if len(best) == 1 else best

    def _characters(self, window: Any, token: int, choice: _Choice) -> tuple[int, int]:
        word = window.token_to_word(token) if choice.whole_words else None
        start, end = window.offsets[token] if word is None else window.word_to_chars(word, self._side)
        return start, end


def _best_spans(starts: torch.Tensor, ends: torch.Tensor, choice: _Choice) -> list[tuple[float, int, int]]:
    """The likeliest first and last tokens, given each token's chance to be either."""
    spans = torch.outer(starts, ends).triu().tril(min(choice.longest, len(ends)) - 1).flatten()
    # Spans that widen to the same words are one answer, so more are taken than were asked for.
    count = 2 * choice.top_k + 10 if choice.whole_words else choice.top_k
    scores, places = spans.topk(min(count, len(spans)))
    pairs = zip(scores.tolist(), places.tolist(), strict=True)
    return [(score, place // len(ends), place % len(ends)) for score, place in pairs if score]
