"""Generated text in pieces, which add up to the text of the whole reply."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import TYPE_CHECKING, Any

from .items import Job

if TYPE_CHECKING:
    from torch import Tensor

Watcher = Callable[["Tensor"], None]
"""Called with the sequences after each step of a generation. It may raise to end it."""

# What the next token may change: part of a character, or a space that tidying drops, as in "do n't".
_UNSETTLED = re.compile(r"(?:\ufffd| n'?| '[vr]?| )+\Z")
_BYTE_TOKEN = re.compile(r"<0x..>")


def stream(pipeline: Any, job: Job, run: Callable[[Watcher], object]) -> Iterator[dict[str, object]]:
    """An event for each piece of new text. The last one also has the record of the whole reply."""
    steps: SimpleQueue[Tensor | None] = SimpleQueue()
    has_left, draft, sent = Event(), _Draft(pipeline, job), ""

    def watch(sequences: "Tensor") -> None:
        if has_left.is_set():
            raise CancelledError
        steps.put(sequences.cpu())

    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(run, watch)
        reply.add_done_callback(lambda _: steps.put(None))
        try:
            while (sequences := steps.get()) is not None:
                text = draft.settled(sequences)
                if text.startswith(sent) and (piece := _UNSETTLED.sub("", text[len(sent) :])):
                    sent += piece
                    yield {"token": {"text": piece}}
        finally:
            has_left.set()
    record: Any = reply.result()
    while isinstance(record, list):
        (record,) = record
    if not (text := _text_of(record)).startswith(sent):
        raise RuntimeError(
            "the tokenizer changed text that had been sent: ask for the reply without a stream"
        )
    yield {"token": {"text": text[len(sent) :]}, **record}


class _Draft:
    """The reply so far, as the pipeline itself would write it if generation ended here."""

    def __init__(self, pipeline: Any, job: Job) -> None:
        self._pipeline, self._prompt_length = pipeline, -1
        self._params = pipeline._postprocess_params | pipeline._sanitize_parameters(**job.params)[2]
        self._head = last = job.items[-1].content
        if isinstance(last, dict):  # a chat's reply is a new message, or the rest of the last one
            goes_on = self._params.get("continue_final_message", last["role"] == "assistant")
            self._head = last["content"] if goes_on else ""
        # With these options, text may change after it is generated, so none is sent early.
        self._is_tentative = (
            job.params.get("prompt_lookup_num_tokens")
            or getattr(pipeline, "assistant_model", None)
            or getattr(pipeline.tokenizer, "response_template", None)
        )

    def settled(self, sequences: "Tensor") -> str:
        if self._prompt_length < 0:
            self._prompt_length = sequences.shape[1] - 1
        if len(sequences) > 1 or self._is_tentative:  # beam search may still pick another sequence
            return ""
        # A run of bytes is decoded as a whole.
        if _BYTE_TOKEN.fullmatch(self._pipeline.tokenizer.convert_ids_to_tokens(int(sequences[0, -1])) or ""):
            return ""
        outputs: dict[str, object] = {"output_ids": sequences[None]}
        if self._pipeline.task == "text-generation":
            prompt = sequences[:, : self._prompt_length]
            outputs = {"generated_sequence": sequences[None], "input_ids": prompt, "prompt_text": self._head}
        return _text_of(self._pipeline.postprocess(outputs, **self._params)[0])


def _text_of(record: dict[str, Any]) -> str:
    reply = next(iter(record.values()))
    return str(reply if isinstance(reply, str) else reply[-1]["content"])
