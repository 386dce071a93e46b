"""What several commands need."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from ..handler.common.errors import unlogged_load

if TYPE_CHECKING:
    from ..testing import Client

threads_option = click.option(
    "--threads",
    type=click.IntRange(min=1),
    help="How many threads each worker computes on.  [default: its share of the cores]",
)
model_argument = click.argument("model", type=click.Path(exists=True, path_type=Path))


def _parse_headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not (colon and name.strip()):
            raise click.BadParameter(f"expected 'Name: value', found {line!r}")
        headers[name.strip()] = value.strip()
    return headers


header_option = click.option(
    "-H", "--header", "headers", multiple=True, callback=_parse_headers, help="'Name: value'; repeatable."
)


def load(model: Path) -> "Client":
    from ..testing import Client

    with unlogged_load():
        return Client(model)


def reserve_stdout() -> BinaryIO:
    """Return the real standard output. From now on, whatever else prints, even C code, goes to stderr."""
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


def stop_signals() -> list[signal.Signals]:
    """The signals that ask a process to end. One that is ignored, as under nohup, stays ignored."""
    names = ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
    others = [
        each for each in signal.Signals if each.name in names and signal.getsignal(each) == signal.SIG_DFL
    ]
    return [signal.SIGINT, signal.SIGTERM, *others]


def clean_up_on_signals() -> None:
    """Unwind as on Ctrl-C, which removes temporary folders and partial output."""
    for number in stop_signals():
        if number != signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def _interrupt(*_: object) -> None:
    """Raise `KeyboardInterrupt`, unless one is being handled. A closing terminal sends SIGHUP twice."""
    error = sys.exc_info()[1]
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if error is None:
        raise KeyboardInterrupt
