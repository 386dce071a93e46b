"""The command line. Commands import torch only when they run, so that --help is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ..handler.common.errors import LoadError
from ..handler.common.stopping import exit_despite_threads
from ..handler.config.version import __version__
from ..serializers.media import type_of_file
from ..server.config import ServerConfig
from . import packaging, replaying, scoring, serve_command, signature
from .common import clean_up_on_signals, header_option, load, model_argument, reserve_stdout

if TYPE_CHECKING:
    from ..testing import Client


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (LoadError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, message="mimeserve %(version)s")
def main() -> None:
    """Serve a model that takes any format in, and gives the one named by Accept out.

    MODEL is a model folder, a lone model file, a .mar or a .tar.gz.
    """


main.add_command(packaging.package)
main.add_command(scoring.batch)
main.add_command(replaying.replay)
main.add_command(signature.signature)
main.add_command(serve_command.serve)


@main.command()
@model_argument
@click.argument("file", type=click.File("rb"))
@click.option("--content-type", help="The format of FILE.  [default: by its extension]")
@click.option("--accept", help="The format of the reply, as an Accept header.")
@header_option
def invoke(
    model: Path, file: BinaryIO, content_type: str | None, accept: str | None, headers: dict[str, str]
) -> None:
    """Send FILE (- for standard input) to MODEL, without a server.

    The reply goes to standard output. The exit status is 1 if it is an error.
    """
    if content_type is None and "content-type" not in map(str.lower, headers):
        content_type = type_of_file(file.name)
    body = file.read()
    clean_up_on_signals()
    with reserve_stdout() as stdout:
        with load(model) as client:
            reply = client.post(body, content_type=content_type, accept=accept, headers=headers)
        stdout.write(reply.body)
    _exit(client, 1 if reply.status >= 400 else 0)


@main.command()
@click.argument("model", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--ts-config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Say of each key in this config.properties whether it works.",
)
@click.option("--allow-random", is_flag=True, help="Pass a model that is meant to vary its answers.")
def check(model: Path | None, ts_config: Path | None, allow_random: bool) -> None:
    """Load MODEL, show its signature and try its example in every pair of formats.

    The exit status is 1 if a pair fails, or if a model that does not sample gives one input two answers.
    """
    if ts_config:
        from . import takeover

        text, starts = takeover.report(ts_config, ServerConfig())
        click.echo(text)
        if not (starts and model):
            sys.exit(0 if starts else 1)
    if not model:
        raise click.UsageError("Missing argument 'MODEL'.")
    from .checking import logging_each_once, report

    clean_up_on_signals()
    with reserve_stdout() as stdout, logging_each_once(), load(model) as client:
        text, passed = report(client, allow_random)
        stdout.write(text.encode())
    _exit(client, 0 if passed else 1)


def _exit(client: "Client", status: int) -> None:
    if client.model.info.is_stock:
        exit_despite_threads(status)
    sys.exit(status)
