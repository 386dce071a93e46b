"""What the steps of category_encoders and feature_engine record. They work on some columns, by name."""

from contextlib import suppress
from typing import Any

_LIBRARIES = ("category_encoders", "feature_engine")
# These fill or drop values, and pass the others on unchanged.
_PASSING = ("feature_engine.imputation", "feature_engine.selection")


def is_known(step: object) -> bool:
    """Whether its class is one of those libraries' own, and not a subclass, which may do anything."""
    return type(step).__module__.partition(".")[0] in _LIBRARIES


def changed_columns(step: Any) -> list[Any]:
    if type(step).__module__.startswith(_PASSING):
        return []
    return list(getattr(step, "variables_", None) or getattr(step, "cols", None) or ())


def output_names(step: Any) -> list[Any]:
    with suppress(AttributeError, ValueError):  # a wrapped step may not name its output
        return list(step.get_feature_names_out())
    return []


def categories(step: Any) -> dict[Any, list[Any]]:
    """The values of each encoded column, or the frequent ones. Missing values may be among them."""
    if hasattr(step, "encoder_dict_"):
        return {name: list(values) for name, values in step.encoder_dict_.items()}
    step = _first_encoder(step)
    mapping = getattr(getattr(step, "ordinal_encoder", None) or step, "mapping", None) or {}
    if isinstance(mapping, list):
        mapping = {each["col"]: each.get("mapping", {}) for each in mapping}
    return {name: list(getattr(values, "index", values)) for name, values in mapping.items()}


def dtypes(step: Any) -> dict[Any, Any]:
    """The dtype of each column, which only recent versions of category_encoders record."""
    recorded = getattr(_first_encoder(step), "feature_dtypes_in_", None) or ()
    return dict(zip(step.feature_names_in_, recorded, strict=False))


def _first_encoder(step: Any) -> Any:
    """A SummaryEncoder holds an encoder for each quantile."""
    return (getattr(step, "encoder_list", None) or [step])[0]
