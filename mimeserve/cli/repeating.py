"""Whether a model that does not sample gives one input one answer."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from unittest import mock

from ..handler.common.messages import Part
from ..replay.comparison import Comparison, Difference, is_success
from ..replay.records import Answer
from ..replay.senders import ask
from ..testing import Client

# With dropout on, a label may still come out the same many times in a row.
_MOST_REPEATS, _SECONDS = 32, 3
# Threads, a GPU and TorchScript's optimiser may add the same numbers in another order.
_TOLERANCE = 1e-5


def find_change(client: Client, example: Part, accept: str) -> Difference | None:
    """How two answers to one request differ, unless the model is seen to sample."""
    headers = {"Content-Type": example.content_type, "Accept": accept}
    for body in _bodies(example.body):
        send = partial(ask, client, body, {name: value for name, value in headers.items() if value})
        if change := _first_change(send):
            return None if _samples(send) else change
    return None


def _bodies(example: bytes) -> Iterator[bytes]:
    """Dropout leaves zeros as they are, so an example of nothing but zeros is also tried with ones."""
    yield example
    numbers: list[float] = []

    def one(kind: type[float], text: str) -> float:
        numbers.append(float(text))
        return kind(1)

    with suppress(ValueError, RecursionError):
        ones = json.loads(example, parse_int=partial(one, int), parse_float=partial(one, float))
        if numbers and not any(numbers):
            yield json.dumps(ones).encode()


def _first_change(send: Callable[[], Answer]) -> Difference | None:
    deadline, first = time.monotonic() + _SECONDS, send()
    for _ in range(_MOST_REPEATS if is_success(first) else 0):
        comparison = Comparison(_TOLERANCE, _TOLERANCE, finds_order=False)
        change = next(comparison.compare_answers(first, send()), None)
        if change or time.monotonic() > deadline:
            return change
    return None


def _samples(send: Callable[[], Answer]) -> bool:
    """Whether the model calls `torch.multinomial`, as text generation with do_sample does. Dropout does not.

    The request, the model's files, a pipeline's defaults or a hook may each ask for that, and on any thread.
    """
    if (torch := sys.modules.get("torch")) is None:
        return False
    with (
        mock.patch.object(torch, "multinomial", wraps=torch.multinomial) as draw,
        mock.patch.object(torch.Tensor, "multinomial", lambda *given, **named: draw(*given, **named)),
    ):
        send()
    return bool(draw.called)
