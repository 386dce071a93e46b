"""One run: find the model's columns in the file, declare them, and prove the declaration."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

from ..archives.outputs import writing_whole
from ..handler.common.errors import LoadError
from ..handler.config.folder import Folder
from ..handler.hosts.local import LocalModel
from ..handler.service import Overrides
from ..serializers.errors import last_line, quote_all
from ..serializers.formats.csv.cells import PANDAS_MISSING
from ..serializers.values.names import match_names
from .columns import Column
from .config_file import with_columns
from .proof import Proof
from .reading import TrainingFile
from .reference import Reference

_TRIAL_ROWS = 200
_ADVICE = (
    "Give the options that training read the file with, such as --parse-dates, --dtype or --na-values. "
    "Leave out the target with --drop"
)


def declare(folder: Path, file: TrainingFile, dropped: Sequence[str], say: Callable[[str], None]) -> None:
    """Raises a `DifferenceError` if the proof fails. The columns stay written, so that they can be mended."""
    model = LocalModel(folder, Overrides(ignores_input=True))
    with closing(model.service):
        reference = Reference(model)
        with _reading(file):
            sent = file.names()
            columns = _survey(file, sent, reference)
            names = _choose(reference, file, columns, dropped)
            frame = next(_frames(file, columns, names))[:_TRIAL_ROWS]
        with _predicting():
            unrecorded = [
                name for name in frame if name not in reference.features or not reference.features[name].dtype
            ]
            needless = reference.needless(frame, unrecorded)
        taken = {own: name for own, name in names.items() if own not in needless}
        path = _write(model.info.folder, {own: columns[name].declaration() for own, name in taken.items()})
        say(f"Wrote {len(taken)} columns to {path}")
        if left_out := [name for name in sent if name not in taken.values()]:
            say(f"The model does not take {quote_all(left_out)}")
    if model.info.hooks.writes or model.info.hooks.postprocess:
        raise LoadError("the columns are not proved, since the model's own code writes the reply")

    proof = Proof(folder, file.options.decimal)
    with closing(proof.model.service):
        reference = Reference(proof.model)
        for frame, cells in zip(
            _frames(file, columns, names), file.cells() if file.is_csv else repeat(None), strict=False
        ):
            with _predicting():
                expected = reference.answers(frame)
            frame = frame[list(taken)]
            proof.check(frame, frame if cells is None else cells, expected)
    say(
        f"{proof.rows:,} rows together, and {proof.rows_alone} of them alone, get the model's own answers "
        f"in {', '.join(sorted(proof.formats))}"
    )


def _survey(file: TrainingFile, names: list[str], reference: Reference) -> dict[str, Column]:
    """Each column is what the options say, else what the fitted steps record, else what pandas infers."""
    options = file.options
    _require(names, [*options.dtypes, *options.dates])
    markers = sorted({*options.na_values, *(PANDAS_MISSING if options.keep_default_na else ())})
    recorded = {sent: reference.features[own] for own, sent in match_names(reference.features, names).items()}
    columns = {}
    for name in names:
        fitted, categories = (
            (recorded[name].dtype, recorded[name].categories) if name in recorded else (None, ())
        )
        dtype = options.dtypes.get(name) or ("datetime" if name in options.dates else fitted)
        column = Column(
            [each for each in markers if each not in categories], dtype, strips=options.skipinitialspace
        )
        if column.is_time:
            column.format, column.zone = options.date_format, options.zone
        columns[name] = column
    for part in file.parts(columns):
        for name, cells in part.items():
            columns.setdefault(str(name), Column(markers)).observe(cells)
    for column in columns.values():
        column.settle()
    return columns


def _choose(
    reference: Reference, file: TrainingFile, columns: dict[str, Column], dropped: Sequence[str]
) -> dict[str, str]:
    """The file's name for each column to give the model, by the model's name for it."""
    _require(list(columns), dropped)
    sent = [name for name in columns if name not in dropped]
    if reference.names:
        found = match_names(reference.names, sent)
        _require(list(found), [name for name in reference.names if name not in dropped])
        return found
    # A hook may pass the estimator's columns on, or compute them from the file's.
    found = match_names(reference.features, sent)
    if found and len(found) == len(reference.features):
        try:
            reference.answers(next(_frames(file, columns, found))[:_TRIAL_ROWS])
        except Exception:
            return dict(zip(sent, sent, strict=True))
        return found
    return dict(zip(sent, sent, strict=True))


def _frames(file: TrainingFile, columns: dict[str, Column], names: dict[str, str]) -> Iterator[Any]:
    for part in file.parts(columns):
        part = part.rename(columns=str).reindex(columns=list(names.values())).set_axis(list(names), axis=1)
        for own, name in names.items():
            part[own] = columns[name].as_trained(part[own])
        yield part


def _write(folder: Folder, columns: dict[str, Any]) -> Path:
    """A column keeps the default that it was given before."""
    earlier = ((folder.config().get("handler") or {}).get("input") or {}).get("columns") or {}
    for name, spec in earlier.items():
        kept = {key: spec[key] for key in ("default", "optional") if isinstance(spec, dict) and key in spec}
        if kept and name in columns:
            columns[name] = (
                columns[name] if isinstance(columns[name], dict) else {"dtype": columns[name]}
            ) | kept
    path = folder.config_path.resolve()
    text = with_columns(path.read_text("utf-8") if path.is_file() else "", columns)
    with writing_whole(path) as partial:
        partial.write_text(text, "utf-8")
    return folder.config_path


def _require(names: list[str], wanted: Sequence[str]) -> None:
    if missing := [name for name in wanted if name not in names]:
        raise LoadError(f"the file has no column {quote_all(missing)}; found {quote_all(names)}")


@contextmanager
def _reading(file: TrainingFile) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, StopIteration) as error:
        raise LoadError(f"pandas cannot read {file.path}: {last_line(error)}. {_ADVICE}") from None


@contextmanager
def _predicting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        problem = f"{type(error).__name__}: {last_line(error)}"
        raise LoadError(f"the model's own predict fails on the file's rows: {problem}. {_ADVICE}") from None
