"""From the states of a text's tokens to one vector, in the ways that sentence-transformers has."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states[torch.arange(len(states)), places]


def _weighted_mean(states: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1e-9) ** power


# Each takes the states, and for each token its place in the text from 1, or 0 if it does not count.
MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, places: _at(states, places.sign().argmax(1)),
    "max": lambda states, places: states.masked_fill(places[..., None] == 0, -torch.inf).amax(1),
    "mean": lambda states, places: _weighted_mean(states, places.sign()),
    "mean_sqrt_len_tokens": lambda states, places: _weighted_mean(states, places.sign(), 0.5),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, places: _at(states, places.argmax(1)) * places.any(1, keepdim=True),
}


class Pooling(NamedTuple):
    modes: Sequence[str]
    includes_prompt: bool = True

    def __call__(self, states: Tensor, mask: Tensor, skipped: int) -> Tensor:
        """The first `skipped` tokens of each text do not count."""
        places = mask.cumsum(1) * mask
        places = places * (places > skipped)
        return torch.cat([MODES[mode](states.float(), places.float()) for mode in self.modes], 1)


class Dense(torch.nn.Module):
    """Its parts have the names that the saved weights have."""

    def __init__(self, linear: torch.nn.Linear, activation: torch.nn.Module, has_residual: bool) -> None:
        super().__init__()
        self.linear, self.activation_function = linear, activation
        self.residual: torch.nn.Module | None = None
        if has_residual:
            ends = linear.in_features, linear.out_features
            self.residual = torch.nn.Identity() if ends[0] == ends[1] else torch.nn.Linear(*ends, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        result: Tensor = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


class Normalize(torch.nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)
