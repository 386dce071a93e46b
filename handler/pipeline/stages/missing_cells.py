"""Which CSV cells are missing in each column: those declared, else those that the fitted steps show."""

from ....serializers.base import Options
from ....serializers.formats.csv.cells import PANDAS_MISSING
from ...models.base import Model
from ...models.estimators.estimator import Estimator
from ...models.estimators.features import Feature
from ...models.huggingface.texts import TextPipeline
from ...signatures import Columns, Signature


def with_missing_cells(
    options: Options, model: Model, estimator: Estimator | None, declared: Signature | None
) -> Options:
    missing: dict[str | int, frozenset[str]] = {}
    if isinstance(declared, Columns) and not _takes_only_text(model, estimator):
        for name, spec in declared.specs.items():
            if spec.dtype == "str":
                markers = PANDAS_MISSING if spec.categories else frozenset([""])
                missing[name] = markers.difference(spec.categories or ())
    known: dict[str | int, Feature] = {}
    if estimator and estimator.names:
        known = {name: each for name, each in estimator.by_name.items() if name in options.columns}
    elif estimator and len(options.columns) == len(estimator.features):
        known = dict(zip(options.columns, estimator.features, strict=True))
    elif estimator and not options.columns and options.wants in ("any", "text"):
        known = dict(enumerate(estimator.features))
        if options.wants == "any":
            options = options._replace(unnamed=tuple(each.dtype for each in estimator.features))
        else:
            options = options._replace(unnamed=("str",) * len(known))
    missing |= {key: each.missing_cells for key, each in known.items() if each.dtype == "str"}
    return options._replace(missing={**missing, **options.missing})


def _takes_only_text(model: Model, estimator: Estimator | None) -> bool:
    """Whether it reads documents or tensors of strings, which have no missing value."""
    if estimator:
        return estimator.reads_documents
    own = model.signature
    has_strings = own is not None and any(spec.dtype == "str" for spec in own.inputs.values())
    return isinstance(model, TextPipeline) or (has_strings and not isinstance(own, Columns))
