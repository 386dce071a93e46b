"""An XGBoost model: a Booster, or one of its scikit-learn wrappers."""

from typing import Any

import numpy as np

from ...serializers.errors import Misfit, quote_all
from ...serializers.values import Table
from ..signatures.categories import codes_of
from . import features
from .base import Device
from .estimator import Estimator
from .features import Feature


class Boosted(Estimator):
    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        self._booster = native.get_booster() if hasattr(native, "get_booster") else native
        # A Booster's predict takes only a DMatrix, which no request can hold.
        super().__init__(native, device, "inplace_predict" if native is self._booster else method)

    def _describe(self) -> tuple[list[str], list[Feature]]:
        booster = self._booster
        return list(booster.feature_names or ()), features.describe(booster, booster.num_features())

    def _from_table(self, table: Table) -> object:
        """Categories go in as their codes in training, which is quicker and needs no pandas."""
        if not self.has_categories:
            return super()._from_table(table)
        if table.names not in (None, self.names) or len(table.columns) != len(self.features):
            problem = f"expected the columns {quote_all(self.names)}, found {quote_all(table.labels)}"
            raise Misfit("input.names", problem)
        columns = self._with_missing_marked(table).columns
        for place, feature in enumerate(self.features):
            if feature.is_category:
                codes = codes_of(columns[place], feature.categories, table.labels[place])
                columns[place] = np.where(codes < 0, np.nan, codes)
        return Table(columns, table.names).to_matrix("float64")
