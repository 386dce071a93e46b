"""`mimeserve replay`."""

import re
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import click

from ..handler.common.stopping import exit_despite_threads
from .common import clean_up_on_signals, header_option, load, reserve_stdout

tolerance = click.FloatRange(0, float("inf"), max_open=True)


def _is_url(text: str) -> bool:
    try:
        # Reading the port checks it. The system would take one above 65535 for a lower one.
        return bool(re.match(r"https?://[^/?#@]+([/?]|$)", text)) and urlsplit(text).port != 0
    except ValueError:
        return False


def _check_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is None or _is_url(url) or (option.name == "against" and Path(url).exists()):
        return url
    either = "a model that exists, or " if option.name == "against" else ""
    raise click.BadParameter(
        f"expected {either}an http:// or https:// URL with a valid port and no user name"
    )


@click.command()
@click.argument("paths", metavar="[MODEL] CAPTURE", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--url", callback=_check_url, help="A running server to ask, in the place of MODEL.")
@click.option(
    "--against", metavar="OLD", callback=_check_url, help="A URL or a model whose live replies to expect."
)
@click.option(
    "--rtol",
    type=tolerance,
    help="How far any float may move, as a share of the old.  [default: 1e-6 for float32, else 1e-14]",
)
@click.option("--atol", default=0.0, type=tolerance, help="How far a float may move besides.")
@click.option("--content-type", help="The format of the requests.  [default: as recorded, or by extension]")
@click.option("--accept", help="The format to ask for.  [default: that of the recorded reply]")
@header_option
@click.option("--allow-skipped", is_flag=True, help="Pass even if some records could not be compared.")
@click.option("--allow-ambiguous", is_flag=True, help="Pass changes that matter only in an id or a label.")
@click.option("--json", "as_json", is_flag=True, help="Write the report as JSON.")
def replay(
    paths: tuple[Path, ...],
    url: str | None,
    against: str | None,
    rtol: float | None,
    atol: float,
    content_type: str | None,
    accept: str | None,
    headers: dict[str, str],
    allow_skipped: bool,
    allow_ambiguous: bool,
    as_json: bool,
) -> None:
    """Send recorded requests to MODEL, and compare its replies with the recorded ones.

    CAPTURE is a file or a folder of SageMaker Data Capture. With --against, it may hold request files too.
    The exit status is 1 if a reply differs or may differ, a record is skipped or nothing is compared.
    """
    if len(paths) != 2 and not (url and len(paths) == 1):
        raise click.UsageError("expected MODEL CAPTURE, or --url URL CAPTURE")
    if url and len(paths) == 2:
        click.echo(f"{paths[0]} is not loaded, since --url answers in its place.", err=True)
    from ..replay import job, senders
    from ..replay.report import Report

    named = {"Content-Type": content_type, "Accept": accept}
    headers |= {name: value for name, value in named.items() if value is not None}
    report = Report(
        against or "the capture", url or str(paths[0]), rtol, atol, allow_skipped, allow_ambiguous
    )
    clean_up_on_signals()
    with reserve_stdout() as stdout, ExitStack() as stack:
        old = None
        if against:  # first, so that it inherits nothing that MODEL's code has changed
            old = (
                senders.to_url(against)
                if _is_url(against)
                else stack.enter_context(senders.to_process(Path(against)))
            )
        new = senders.to_url(url) if url else partial(senders.ask, stack.enter_context(load(paths[0])))
        job.replay(paths[-1], new, old, headers, report)
        stdout.write((report.as_json() if as_json else report.as_text()).encode(errors="backslashreplace"))
    exit_despite_threads(status := 1 if report.failure else 0)
    sys.exit(status)
