"""What several commands need."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from ..handler.errors import hide_load_errors

if TYPE_CHECKING:
    from ..testing import Client

model_argument = click.argument("model", type=click.Path(exists=True, path_type=Path))


def parse_headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not (colon and name.strip()):
            raise click.BadParameter(f"expected 'Name: value', found {line!r}")
        headers[name.strip()] = value.strip()
    return headers


def load(model: Path) -> "Client":
    from ..testing import Client

    hide_load_errors()
    return Client(model)


def reserve_stdout() -> BinaryIO:
    """Return standard output, and for good send to standard error whatever else prints, C code included."""
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


def clean_up_on_sigterm() -> None:
    """Unwind as on Ctrl-C, which removes temporary folders and partial output."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
