"""`mimeserve signature`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..handler.common.errors import unlogged_load
from ..serializers.errors import quote_all
from .common import clean_up_on_signals

if TYPE_CHECKING:
    from ..handler.service import Info

_DTYPES = ("str", "category", "bool", "int32", "int64", "float32", "float64")


def advice_on_types(info: "Info") -> str:
    """What to say of an estimator's columns whose type neither the settings nor the fitted steps give."""
    from ..handler.models.estimators.features import UNREAD

    estimator = info.estimator
    if estimator is None or estimator.reads_text or info.hooks.reads:
        return ""
    specs = info.signature.inputs if info.signature else {}
    names = estimator.names or list(map(str, range(len(estimator.features))))
    unknown = [
        name
        for name, feature in zip(names, estimator.features, strict=False)
        if not (
            feature.dtype or feature.categories or feature is UNREAD or (name in specs and specs[name].dtype)
        )
    ]
    is_declared = info.settings.input is not None
    if (names and not unknown) or (is_declared and not estimator.names):
        return ""
    which = f"the columns {quote_all(unknown, 20)}" if unknown else "its columns"
    return (
        f"The model does not record the type of {which}, so a row may not be read as in training.\n"
        "To settle that, run: mimeserve signature MODEL TRAINING_FILE"
    )


def _listed(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(item for each in given for item in each.split(","))


def _by_column(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [each.rpartition("=") for each in _listed(context, option, given)]
    if not all(name and dtype in _DTYPES for name, _, dtype in pairs):
        raise click.BadParameter(f"expected COLUMN=TYPE, with one of {', '.join(_DTYPES)}")
    return {name: dtype for name, _, dtype in pairs}


_list_option = partial(click.option, metavar="COLUMNS", multiple=True, callback=_listed)


@click.command()
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_list_option("--drop", help="Columns that the model was not trained on, such as the target.")
@_list_option("--na-values", metavar="CELLS", help="More cells that are missing values, such as ?.")
@click.option(
    "--keep-default-na/--no-keep-default-na", default=True, help="Whether NA and the like are missing."
)
@click.option(
    "--dtype", "dtypes", metavar="COLUMN=TYPE", multiple=True, callback=_by_column, help="A column's type."
)
@_list_option("--parse-dates", "dates", help="Columns that hold dates or times.")
@click.option("--date-format", help="Their format, such as %d/%m/%Y.  [default: as pandas finds it]")
@click.option("--zone", help="Their time zone, such as America/New_York.")
@_list_option("--names", help="The columns of a file that has no header.")
@click.option("--sep", help="The separator.  [default: by the extension]")
@click.option("--decimal", default=".", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--thousands", help="The mark between thousands.")
@click.option("--skipinitialspace", is_flag=True, help="Drop the spaces that start a cell.")
@click.option("--encoding", default="utf-8", help="The file's charset.")
def signature(model: Path, file: Path, drop: tuple[str, ...], **options: Any) -> None:
    """Declare the columns of the folder MODEL from FILE, on which it was trained, and prove them.

    FILE is CSV, JSON Lines or Parquet, and is read as pandas reads it. The options are those of read_csv.
    The exit status is 1 if a row gets another answer than the model's own.
    """
    from ..batch.files import BatchError

    try:
        from ..signature.job import declare
        from ..signature.proof import DifferenceError
        from ..signature.reading import ReadOptions, TrainingFile
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: install mimeserve[pandas]") from error
    clean_up_on_signals()
    try:
        with unlogged_load():
            declare(model, TrainingFile(file, ReadOptions(**options)), drop, click.echo)
    except (BatchError, DifferenceError) as error:
        raise click.ClickException(str(error)) from error
