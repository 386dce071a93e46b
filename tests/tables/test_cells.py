"""What a CSV cell is: missing, padded, a number or text."""

import io

import numpy as np
import pandas as pd
import pytest


class Echo:
    """Answers with each row as the model sees it."""

    def predict(self, frame):
        return [repr(row) for row in frame.astype(object).to_numpy().tolist()]


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize("copies", [1, 30])
def test_declared_markers_replace_the_usual_ones(answers, copies):
    columns = {
        "lane": {"dtype": "str", "missing": ["-"]},
        "area": {"dtype": "float64", "missing": ["", "?", -999]},
        "kids": {"dtype": "str", "missing": "pandas"},
    }
    served = answers(Echo(), input={"columns": columns})
    text = "lane,area,kids\n" + "NA,?,NA\n-,1.5,none\n,-999.0,\na,,2\n" * copies
    rows = [["NA", np.nan, np.nan], [np.nan, 1.5, "none"], ["", np.nan, np.nan], ["a", np.nan, "2"]]
    served.check(text, list(map(repr, rows)) * copies, head=1 if copies == 1 else None)
    served.check_refused(text + "a,NA,b\n", "expected a number, found 'NA'")
