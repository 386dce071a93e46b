"""The handlers that a user would write for a table, with pandas or with pyarrow. They check nothing."""

import io

import orjson
import pandas as pd
import pyarrow as pa
from pyarrow import csv, json, parquet

from benchmarks.mixed import CSV, ID, JSON, LINES, LOGISTIC, PARQUET, pipeline, write

_ID_AS_TEXT = csv.ConvertOptions(column_types={ID: pa.string()})
READERS = {
    "pandas": {
        CSV: lambda body: pd.read_csv(io.BytesIO(body), dtype={ID: str}),
        JSON: lambda body: pd.DataFrame(orjson.loads(body)),
        LINES: lambda body: pd.DataFrame(list(map(orjson.loads, body.splitlines()))),
        PARQUET: lambda body: pd.read_parquet(io.BytesIO(body)),
    },
    "pyarrow": {
        CSV: lambda body: csv.read_csv(pa.BufferReader(body), convert_options=_ID_AS_TEXT).to_pandas(),
        JSON: lambda body: pa.Table.from_pylist(orjson.loads(body)).to_pandas(),
        LINES: lambda body: json.read_json(pa.BufferReader(body)).to_pandas(),
        PARQUET: lambda body: parquet.ParquetFile(pa.BufferReader(body)).read().to_pandas(),
    },
}


def labels(library: str, body: bytes, content_type: str) -> bytes:
    found = pipeline(LOGISTIC).predict(READERS[library][content_type](body))
    if content_type == PARQUET:
        return _write(library, {"0": found}, content_type)
    text = orjson.dumps(found, option=orjson.OPT_SERIALIZE_NUMPY)
    return text if content_type == JSON else text[1:-1].replace(b",", b"\n") + b"\n"


def probabilities(library: str, body: bytes, content_type: str) -> bytes:
    table, model = READERS[library][content_type](body), pipeline(LOGISTIC)
    found = model.predict_proba(table)  # calling `predict` too would transform the rows twice
    columns = {ID: table[ID], "label": model.classes_[found.argmax(axis=1)]}
    columns |= {f"probability_{name}": each for name, each in zip(model.classes_, found.T, strict=True)}
    return _write(library, columns, content_type)


def _write(library: str, columns: dict[str, object], content_type: str) -> bytes:
    if library == "pandas":
        return write(pd.DataFrame(columns), content_type)
    table = pa.table(columns)
    if content_type == JSON:
        return orjson.dumps(table.to_pylist())
    if content_type == LINES:
        return b"\n".join(map(orjson.dumps, table.to_pylist())) + b"\n"
    (csv.write_csv if content_type == CSV else parquet.write_table)(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()
