"""Looking for XGBoost inside another object, such as an ensemble or the dict that a `model_fn` returns."""

import gc
import sys
from types import FunctionType, ModuleType

_MOST_OBJECTS = 50_000


def holds_xgboost(native: object) -> bool:
    if (booster := getattr(sys.modules.get("xgboost"), "Booster", None)) is None:
        return False
    found, seen = [native], {id(native)}
    for each in found:
        if issubclass(type(each), booster):
            return True
        # Classes, modules and a function's globals lead to every object in the process.
        if issubclass(type(each), (type, ModuleType)):
            continue
        parts = (each.__closure__ or ()) if type(each) is FunctionType else gc.get_referents(each)
        for part in parts if len(found) < _MOST_OBJECTS else ():
            if gc.is_tracked(part) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return False
