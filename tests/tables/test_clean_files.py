import io

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

FILE = "lane,area\ngravel,1\npaved,2.5\ngravel,4\n"


def test_the_training_file(answers):
    frame = pd.read_csv(io.StringIO(FILE))
    columns = make_column_transformer((OneHotEncoder(), ["lane"]), remainder="passthrough")
    model = make_pipeline(columns, Ridge()).fit(frame, [1, 5, 2])
    served = answers(model)
    served.check(FILE, model.predict(frame))
    served.check(frame.to_parquet(), model.predict(frame), "application/vnd.apache.parquet")
    served.check_refused("lane\ngravel\n", "area")
