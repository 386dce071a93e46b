"""Pays at load for what a first request would otherwise wait for, without calling the model or a hook.

Optional packages are imported on first use, so this imports only those that the model's stages will use.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module

from ...serializers.formats.arrow.gate import may_use_arrow
from ..media.huggingface.base import Medium
from ..models.base import Model, innermost
from ..models.estimators.estimator import estimator_in
from ..signatures import Columns
from .stages.setup import Setup

_ARROW_READERS = ("...serializers.formats.csv.arrow_sheet", "...serializers.formats.json.arrow_records")
_MEDIA = {
    "picture": [f"PIL.{kind}ImagePlugin" for kind in ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff")],
    "sound": ["soundfile", "soxr"],
}


def import_ahead(names: Iterable[str]) -> None:
    for name in names:
        with suppress(Exception):  # the request that needs a missing or broken package will say so
            import_module(name, __package__)


def prepare_libraries(setup: Setup, medium: Medium) -> None:
    with setup.import_lock:
        import_ahead(_modules(setup, medium))
    if "sklearn" in sys.modules and "pandas" in sys.modules and estimator_in(setup.model):
        # What scikit-learn imports for its first DataFrame differs with its version.
        with suppress(Exception):
            import_module("sklearn.utils").check_array(sys.modules["pandas"].DataFrame({"x": [0.0]}))


def _modules(setup: Setup, medium: Medium) -> Iterator[str]:
    """Each is imported before the next is chosen, since one package may bring another."""
    yield from ("numpy.ma", "numpy.rec")  # NumPy 2 puts these off, and the encoders use them
    if setup.hooks.reads:
        return
    yield from _MEDIA.get(medium, ())
    if setup.hooks.predicts and setup.hook_input.kind in ("tensor", "object") and _may_get_arrays(setup):
        yield "..models.tensors"
    if _gets_frames(setup):
        yield "pandas"
    if "pandas" in sys.modules and "pyarrow" in sys.modules:
        yield "pyarrow.pandas_compat"
    if may_use_arrow(setup.decoder_options._replace(keep=setup.settings.keep)):
        yield from _ARROW_READERS


def _may_get_arrays(setup: Setup) -> bool:
    is_table = isinstance(setup.signature, Columns)
    return not is_table and setup.decoder_options.wants not in ("bytes", "text", "json")


def _gets_frames(setup: Setup) -> bool:
    """Whether the input is known to be a table, which the model or its hook gets as a DataFrame."""
    model = innermost(setup.model)
    has_columns = isinstance(setup.signature or setup.model.signature, Columns)
    is_frame_for_hook = setup.hooks.predicts and type(model).to_native is Model.to_native
    return has_columns and (model.takes_frames or is_frame_for_hook)
