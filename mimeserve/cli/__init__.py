"""The command line. Commands import torch only when they run, so that --help is quick."""

import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ..handler.errors import LoadError, log
from ..handler.hosts.asgi.logs import Logging
from ..handler.settings import OUTPUTS
from ..handler.stopping import exit_despite_threads
from ..handler.version import __version__
from ..serializers.extensions import type_of_file
from . import serving

if TYPE_CHECKING:
    from ..testing import Client

model_argument = click.argument("model", type=click.Path(exists=True, path_type=Path))
new_file = click.Path(dir_okay=False, path_type=Path)
tolerance = click.FloatRange(0, float("inf"), max_open=True)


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


@main.command()
@model_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .mar for TorchServe, or a .tar.gz for SageMaker.",
)
@click.option("--name", help="The model's name.  [default: the output's, less its extension]")
@click.option("--version", default="1.0", help="The model's version.")
@click.option("--wheels", is_flag=True, help="Carry orjson, pysimdjson and the model's requirements.")
@click.option("--python", metavar="3.N", help="The server's Python, for --wheels.  [default: this one]")
@click.option("--platform", metavar="TAG", help="The server's platform.  [default: manylinux_2_28_x86_64]")
def package(
    model: Path,
    output: Path,
    name: str | None,
    version: str,
    wheels: bool,
    python: str | None,
    platform: str | None,
) -> None:
    """Write MODEL as an archive that carries mimeserve with it."""
    from ..archives import packaging
    from ..archives.requirements import DEFAULT_PLATFORM, Target

    target = None
    if wheels:
        target = Target(python or f"3.{sys.version_info.minor}", platform or DEFAULT_PLATFORM)
        click.echo(f"Fetching wheels for {target}", err=True)
    elif python or platform:
        raise click.UsageError("--python and --platform choose the wheels: add --wheels")
    _clean_up_on_sigterm()
    summary = packaging.package(model, output, name=name, version=version, wheels=target)
    click.echo(f"Wrote {output}\n{summary}", err=True)


@main.command()
@model_argument
@click.option("--server", type=click.Choice(list(serving.SERVERS)), help="The server to run.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8080, type=click.IntRange(0, 65535), help="The port to listen on.")
@click.option("--workers", type=click.IntRange(min=1), help="How many processes run the model.")
@click.option(
    "--log-level",
    default="info",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The least that the ASGI server logs.",
)
@click.option(
    "--log-format", default="text", type=click.Choice(["text", "json"]), help="The form of its log."
)
@click.option("--log-requests", is_flag=True, help="Log every request, and not only those that fail.")
def serve(
    model: Path,
    server: str | None,
    host: str,
    port: int,
    workers: int | None,
    log_level: str,
    log_format: str,
    log_requests: bool,
) -> None:
    """Serve MODEL, or a folder of archives, over HTTP until interrupted."""
    logs = Logging(log_level, log_format, log_requests)
    sys.exit(serving.serve(model, server=server, host=host, port=port, workers=workers, logs=logs))


def _parse_headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not (colon and name.strip()):
            raise click.BadParameter(f"expected 'Name: value', found {line!r}")
        headers[name.strip()] = value.strip()
    return headers


@main.command()
@model_argument
@click.argument("file", type=click.File("rb"))
@click.option("--content-type", help="The format of FILE.  [default: by its extension]")
@click.option("--accept", help="The format of the reply, as an Accept header.")
@click.option(
    "-H", "--header", "headers", multiple=True, callback=_parse_headers, help="'Name: value'; repeatable."
)
def invoke(
    model: Path, file: BinaryIO, content_type: str | None, accept: str | None, headers: dict[str, str]
) -> None:
    """Send FILE (- for standard input) to MODEL, without a server.

    The reply goes to standard output. The exit status is 1 if it is an error.
    """
    if content_type is None and "content-type" not in map(str.lower, headers):
        content_type = type_of_file(file.name)
    body = file.read()
    _clean_up_on_sigterm()
    with _reserve_stdout() as stdout:
        with _load(model) as client:
            reply = client.post(body, content_type=content_type, accept=accept, headers=headers)
        stdout.write(reply.body)
    _exit(client, 1 if reply.status >= 400 else 0)


@main.command()
@model_argument
@click.argument("input", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "file", required=True, type=new_file, help="The .csv, .tsv, .jsonl or .parquet to write.")
@click.option(
    "--output", metavar="NAMES", multiple=True, help="What to answer with, such as label,probabilities."
)
@click.option("--keep", metavar="NAMES", multiple=True, help="Input columns to repeat, such as customer_id.")
@click.option("--rejects", type=new_file, help="Write bad rows here, and score the rest.")
@click.option("--workers", default=1, type=click.IntRange(min=1), help="How many processes run the model.")
@click.option("--chunk-rows", default=20_000, type=click.IntRange(min=1), help="The most rows in a piece.")
@click.option("--content-type", help="The format of INPUT, or its parameters.  [default: by its extension]")
@click.option("--accept", help="The format of the output, or its parameters.  [default: by its extension]")
def batch(
    model: Path,
    input: Path,
    file: Path,
    output: tuple[str, ...],
    keep: tuple[str, ...],
    rejects: Path | None,
    workers: int,
    chunk_rows: int,
    content_type: str | None,
    accept: str | None,
) -> None:
    """Score INPUT, a file or a folder of CSV, JSON Lines or Parquet, without a server.

    The output appears whole or not at all, with the rows in their order.
    """
    from ..batch.files import BatchError
    from ..batch.job import Job

    lists = {"output": output, "keep": keep}
    settings = {name: ",".join(given) for name, given in lists.items() if given}
    if unknown := [name for name in re.findall(r"[^,+\s]+", ",".join(output)) if name not in OUTPUTS]:
        problem = f"expected some of {', '.join(OUTPUTS)}, found {unknown[0]!r}. The file to write is -o"
        raise click.BadParameter(problem, param_hint="--output")
    job = Job(model, input, file, rejects, content_type, accept, settings, workers, chunk_rows)
    _clean_up_on_sigterm()
    try:
        scored, rejected = job.run(_progress)
    except BatchError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: Parquet and .zst need mimeserve[pyarrow]") from error
    click.echo(f"Rows scored: {scored:,}, in {file}", err=True)
    if rejects:
        click.echo(f"Rows rejected: {rejected:,}, in {rejects}", err=True)


@contextmanager
def _progress(label: str, size: int) -> Iterator[Callable[[int], None]]:
    if not (size and sys.stderr.isatty()):
        yield lambda _: None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        yield bar.update


@main.command()
@model_argument
def check(model: Path) -> None:
    """Load MODEL, show its signature and try its example in every pair of formats.

    The exit status is 1 if a pair fails.
    """
    from .checking import OnlyOnce, report

    log.addFilter(OnlyOnce())
    _clean_up_on_sigterm()
    with _reserve_stdout() as stdout, _load(model) as client:
        text, passed = report(client)
        stdout.write(text.encode())
    _exit(client, 0 if passed else 1)


def _check_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is None or re.match(r"https?://[^/?#@]+([/?]|$)", url):
        return url
    if option.name == "against" and Path(url).exists():
        return url
    either = "a model that exists, or " if option.name == "against" else ""
    raise click.BadParameter(f"expected {either}an http:// or https:// URL with no user name in it")


@main.command()
@click.argument("paths", metavar="[MODEL] CAPTURE", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--url", callback=_check_url, help="A running server to ask, in the place of MODEL.")
@click.option(
    "--against", metavar="OLD", callback=_check_url, help="A URL or a model whose live replies to expect."
)
@click.option("--rtol", default=1e-6, type=tolerance, help="How far a float may move, as a share of the old.")
@click.option("--atol", default=0.0, type=tolerance, help="How far a float may move besides.")
@click.option("--content-type", help="The format of the requests.  [default: as recorded, or by extension]")
@click.option("--accept", help="The format to ask for.  [default: that of the recorded reply]")
@click.option(
    "-H", "--header", "headers", multiple=True, callback=_parse_headers, help="'Name: value'; repeatable."
)
@click.option("--allow-skipped", is_flag=True, help="Pass even if some records could not be compared.")
@click.option("--json", "as_json", is_flag=True, help="Write the report as JSON.")
def replay(
    paths: tuple[Path, ...],
    url: str | None,
    against: str | None,
    rtol: float,
    atol: float,
    content_type: str | None,
    accept: str | None,
    headers: dict[str, str],
    allow_skipped: bool,
    as_json: bool,
) -> None:
    """Send recorded requests to MODEL, and compare its replies with the recorded ones.

    CAPTURE is a file or a folder of SageMaker Data Capture. With --against, it may hold request files too.
    The exit status is 1 if a reply differs, a record is skipped or nothing is compared.
    """
    if len(paths) != 2 and not (url and len(paths) == 1):
        raise click.UsageError("expected MODEL CAPTURE, or --url URL CAPTURE")
    if url and len(paths) == 2:
        click.echo(f"{paths[0]} is not loaded, since --url answers in its place.", err=True)
    from ..replay import job, senders
    from ..replay.report import Report

    named = {"Content-Type": content_type, "Accept": accept}
    headers |= {name: value for name, value in named.items() if value is not None}
    report = Report(against or "the capture", url or str(paths[0]), rtol, atol, allow_skipped)
    _clean_up_on_sigterm()
    with _reserve_stdout() as stdout, ExitStack() as stack:
        old = None
        if against:  # first, so that it inherits nothing that MODEL's code has changed
            is_url = against.startswith(("http://", "https://"))
            old = (
                senders.to_url(against) if is_url else stack.enter_context(senders.to_process(Path(against)))
            )
        new = senders.to_url(url) if url else senders.to_client(stack.enter_context(_load(paths[0])))
        job.replay(paths[-1], new, old, headers, report)
        stdout.write((report.as_json() if as_json else report.as_text()).encode(errors="backslashreplace"))
    exit_despite_threads(status := 1 if report.failure else 0)
    sys.exit(status)


def _load(model: Path) -> "Client":
    from ..testing import Client

    def is_news(record: logging.LogRecord) -> bool:
        # A load error is logged as it passes, with a traceback meant for a server's log.
        return not isinstance(sys.exc_info()[1], LoadError)

    log.addFilter(is_news)
    return Client(model)


def _exit(client: "Client", status: int) -> None:
    if client.model.has_torchserve_handler:
        exit_despite_threads(status)
    sys.exit(status)


def _reserve_stdout() -> BinaryIO:
    """Return standard output, and for good send to standard error whatever else prints, C code included."""
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


def _clean_up_on_sigterm() -> None:
    """Unwind as on Ctrl-C, which removes temporary folders and partial output."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
