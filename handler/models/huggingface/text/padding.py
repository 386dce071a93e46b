"""Running texts of different lengths together, where padding does not change their answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_TEXTS = 32


def in_batches(
    run: Callable[[list[Item]], Sequence[Answer]],
    items: Sequence[Item],
    lengths: Sequence[int],
    can_pad: bool,
) -> list[Answer]:
    """The answers in the order of `items`, which `run` gets in batches of similar length."""
    answers: dict[int, Answer] = {}
    for places in _of_similar_length(lengths, _MOST_TEXTS if can_pad else 1):
        answers.update(zip(places, run([items[place] for place in places]), strict=True))
    return [answers[place] for place in range(len(items))]


def _of_similar_length(lengths: Sequence[int], most: int) -> Iterator[list[int]]:
    """Padding costs as much as text does, so one long text must not lengthen many short ones."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) == most or lengths[place] > 1.5 * lengths[batch[0]] + 16):
            yield batch
            batch = []
        batch.append(place)
    yield batch


def ignores_padding(pipeline: Any) -> bool:
    """Whether padding leaves the output unchanged. Found by trial, since not every network masks it."""
    import torch

    def output_for(*texts: str) -> torch.Tensor:
        tokens = pipeline.tokenizer(list(texts), padding=True, return_tensors="pt").to(pipeline.device)
        with torch.inference_mode():
            output: torch.Tensor = pipeline.model(**tokens)[0][0]
        return output[tokens["attention_mask"][0].bool()] if output.ndim == 2 else output

    try:
        alone, padded = output_for("a b"), output_for("a b", "a b " * 6)
    except (ValueError, KeyError):  # it has no pad token, or no mask
        return False
    tolerance = max(1e-3, 8 * torch.finfo(alone.dtype).eps)
    return bool((alone - padded).abs().max() <= tolerance * alone.abs().max())
