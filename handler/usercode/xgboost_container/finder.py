"""Answers imports of the container's package. It is asked last, so a real copy of the package wins."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from . import encoder

_PACKAGE = "sagemaker_xgboost_container"
_MODULES: dict[str, dict[str, object]] = {
    _PACKAGE: {},
    f"{_PACKAGE}.encoder": {name: item for name, item in vars(encoder).items() if name[0] != "_"},
    f"{_PACKAGE}.constants": {},
    f"{_PACKAGE}.constants.xgb_content_types": {
        "LIBSVM": "text/libsvm",
        "X_LIBSVM": "text/x-libsvm",
        "X_PARQUET": "application/x-parquet",
        "X_RECORDIO_PROTOBUF": "application/x-recordio-protobuf",
    },
}
# One script often both trains and serves, so it imports these and never calls them.
_FOR_TRAINING = {f"{_PACKAGE}.{name}" for name in ("callback", "checkpointing", "data_utils", "distributed")}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_ours = not path and (name in _MODULES or name in _FOR_TRAINING)
        return ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes its usual module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MODULES.get(module.__name__, {"__getattr__": partial(_absent, module.__name__)}))


def _absent(module: str, name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*arguments: object, **named: object) -> NoReturn:
        raise NotImplementedError(f"{module}.{name} exists only in SageMaker's XGBoost container")

    return refuse


_FINDER = _Finder()


def stand_in_for_container() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
