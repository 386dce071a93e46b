"""`mimeserve package`."""

import sys
from pathlib import Path

import click

from .common import clean_up_on_signals, model_argument


@click.command()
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
    clean_up_on_signals()
    summary = packaging.package(model, output, name=name, version=version, wheels=target)
    click.echo(f"Wrote {output}\n{summary}", err=True)
