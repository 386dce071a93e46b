"""An estimator's own arithmetic, without the checks and set-up that it repeats at every call."""

from collections.abc import Callable
from typing import Any

from . import boosters, boosting, linear, trees
from .base import Shortcut, stock_name

__all__ = ["Shortcut", "shortcuts_for"]

_FAMILIES: dict[str, Callable[[Any], dict[str, Shortcut]]] = {
    name: family
    for family, names in {
        trees.tree: "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor",
        trees.forest: "RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor",
        boosting.gradient_boosting: "GradientBoostingClassifier GradientBoostingRegressor",
        boosting.histogram_boosting: "HistGradientBoostingClassifier HistGradientBoostingRegressor",
        linear.logistic: "LogisticRegression",
        linear.regressor: "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV",
        boosters.xgboost: "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
        boosters.lightgbm: "LGBMClassifier LGBMRegressor",
    }.items()
    for name in names.split()
}


def shortcuts_for(final: Any) -> dict[str, Shortcut]:
    """By method, a function that returns the same bits for a matrix, or None to leave it to the estimator."""
    family = _FAMILIES.get(stock_name(final))
    if family is None or not hasattr(final, "n_features_in_"):
        return {}
    has_own_encoder = getattr(final, "is_categorical_", None) is not None
    return {} if has_own_encoder else family(final)
