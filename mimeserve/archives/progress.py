"""The progress bar of a long command."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

Advance = Callable[[int], None]
"""Moves the bar by that many bytes."""


@contextmanager
def progress_bar(label: str, size: int, is_shown: bool) -> Iterator[Advance]:
    if not (size and is_shown):
        yield lambda _: None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr, update_min_steps=size // 200) as bar:
        yield bar.update
