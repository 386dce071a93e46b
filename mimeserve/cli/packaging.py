"""`mimeserve package`."""

import re
import sys
from contextlib import closing, suppress
from pathlib import Path

import click

from ..handler.common.errors import LoadError, unlogged_load
from .common import clean_up_on_signals, model_argument
from .signature import advice_on_types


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
    if advice := _advice(model):
        click.echo(advice, err=True)


def _advice(model: Path) -> str:
    """Only a pickled estimator is loaded, without its hooks. Its packages may be on the server alone."""
    from ..archives.sources import open_model
    from ..handler.config.folder import Folder
    from ..handler.loaders.pickle_contents import pickled_class
    from ..handler.service import Overrides, load

    with suppress(LoadError), unlogged_load(), open_model(model) as folder:
        files = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
        if Folder.at(folder).score_script:
            return ""
        if any(path.suffix == ".skops" or pickled_class(path).startswith("sklearn.") for path in files):
            with closing(load(folder, overrides=Overrides(host="toolkit"))) as service:
                program = service.info.folder.program()
                reads_body = program and re.search(rb"\b(input|transform)_fn\b", program.read_bytes())
                return "" if reads_body else advice_on_types(service.info)
    return ""
