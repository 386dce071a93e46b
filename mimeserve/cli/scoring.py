"""`mimeserve batch`."""

import re
import sys
from pathlib import Path

import click

from ..handler.config.settings import OUTPUTS
from .common import clean_up_on_signals, model_argument, threads_option

new_file = click.Path(dir_okay=False, path_type=Path)


@click.command()
@model_argument
@click.argument("input", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "file", required=True, type=new_file, help="The .csv, .tsv, .jsonl or .parquet to write.")
@click.option(
    "--output", metavar="NAMES", multiple=True, help="What to answer with, such as label,probabilities."
)
@click.option("--keep", metavar="NAMES", multiple=True, help="Input columns to repeat, such as customer_id.")
@click.option("--rejects", type=new_file, help="Write bad rows here, and score the rest.")
@click.option("--workers", default=1, type=click.IntRange(min=1), help="How many processes run the model.")
@threads_option
@click.option("--chunk-rows", default=20_000, type=click.IntRange(min=1), help="The most rows in a batch.")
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
    threads: int | None,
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
    job = Job(model, input, file, rejects, content_type, accept, settings, workers, threads, chunk_rows)
    clean_up_on_signals()
    try:
        scored, rejected = job.run(shows_progress=sys.stderr.isatty())
    except BatchError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: Parquet and .zst need mimeserve[pyarrow]") from error
    click.echo(f"Rows scored: {scored:,}, in {file}", err=True)
    if rejects:
        click.echo(f"Rows rejected: {rejected:,}, in {rejects}", err=True)
