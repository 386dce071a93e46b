"""A kept number comes back as it was sent."""

import io
import json

import numpy as np
import pytest
from click.testing import CliRunner

from mimeserve.cli import main
from mimeserve.serializers.formats.json.document import Json
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, NPY, make_folder

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

LINES, PARQUET, ARROW = (
    f"application/{name}" for name in ("jsonlines", "x-parquet", "vnd.apache.arrow.stream")
)
CODE = """
import json
from mimeserve import Serializer, registry

class Plain(Serializer):
    media_type = "text/x-plain-objects"
    def encode(self, value, options):
        return json.dumps(value.to_records())

registry.register(Plain())
def model_fn(_): return lambda frame: frame.x * 2
"""
CONFIG = {"handler": {"keep": ["id"], "input": {"columns": {"x": "int64"}}}}
LONG = "1234567890123456.78"
NUMBERS = [
    LONG,
    "1.10",
    "1e3",
    "1E+16",
    "1e-400",
    "-0",
    "-0.0",
    "5",
    "5.0",
    "0.5",
    str(2**53 + 1),
    str(2**70),
]


def records(ids):
    return [f'{{"id": {each}, "x": 1}}' for each in ids]


def listed(items):
    return f"[{','.join(items)}]"


def split(ids):
    return f'{{"columns": ["id", "x"], "data": {listed(f"[{each},1]" for each in ids)}}}'


def columns(ids):
    return f'{{"id": {listed(ids)}, "x": {listed("1" * len(ids))}}}'


BODIES = {
    "records": lambda ids: (listed(records(ids)), JSON),
    "columns": lambda ids: (columns(ids), JSON),
    "lines": lambda ids: ("\n".join(records(ids)), LINES),
    "instances": lambda ids: (f'{{"instances": {listed(records(ids))}}}', JSON),
    "tfserving": lambda ids: (f'{{"signature_name": "", "instances": {listed(records(ids))}}}', JSON),
    "inputs": lambda ids: (f'{{"inputs": {columns(ids)}}}', JSON),
    "dataframe_records": lambda ids: (f'{{"dataframe_records": {listed(records(ids))}}}', JSON),
    "dataframe_split": lambda ids: (f'{{"dataframe_split": {split(ids)}}}', JSON),
    "azureml": lambda ids: (f'{{"input_data": {split(ids)}}}', JSON),
    "cortex": lambda ids: (f'{{"samples": {listed(records(ids))}}}', JSON),
    "csv": lambda ids: ("id,x\n" + "".join(f"{each},1\n" for each in ids), CSV),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("keeps"), inference=CODE, config=CONFIG)


@pytest.fixture(scope="module")
def client(folder):
    return Client(folder)


def ids_in(body, content_type):
    """Each as its text."""
    lines = body.decode().splitlines()
    if content_type == CSV:
        return [line.split(",")[0] for line in lines[1:]]
    rows = [json.loads(line, parse_float=str, parse_int=str) for line in lines]
    if content_type == JSON:
        rows = rows[0]["predictions"] if isinstance(rows[0], dict) else rows[0]
    return [row["id"] for row in rows]


# 420 rows take the fast paths, which a long number makes decline.
@pytest.mark.parametrize(
    "ids",
    [NUMBERS, [*NUMBERS, "1e400", "-1e400"], ["-0", "7"], ["1.10", "2", "0.1234567890123456789"] * 140],
    ids=["plain", "overflow", "integers", "fast"],
)
@pytest.mark.parametrize("form", BODIES)
def test_text_formats_repeat_the_digits(client, form, ids):
    for accept in [JSON] if form == "cortex" else [JSON, LINES, CSV]:
        reply = client.post(*BODIES[form](ids), accept)
        assert (reply.status, ids_in(reply.body, accept)) == (200, ids)


def test_numbers_stay_numbers_beside_text_and_nulls(client):
    reply = client.post(*BODIES["records"]([LONG, '"1.10"', "null", "true"]), JSON)
    expected = [f'{{"id":{each},"prediction":2}}' for each in (LONG, '"1.10"', "null", "true")]
    assert reply.body.decode() == listed(expected)
    assert client.post(records([LONG])[0], JSON).body.decode() == expected[0]
    assert client.post(records([LONG])[0], JSON, f'{CSV};decimal=","').body.endswith(b"456,78;2\n")


def test_json_in_a_string(client):
    reply = client.post(json.dumps({"input_data": split(NUMBERS)}), JSON)
    assert ids_in(reply.body, JSON) == NUMBERS


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        (NPY, lambda file: np.load(file)["id"].tolist()),
        ("application/x-npz", lambda file: np.load(file)["id"].tolist()),
        (PARQUET, lambda file: parquet.read_table(file)["id"].to_pylist()),
        (ARROW, lambda file: pa.ipc.open_stream(file).read_all()["id"].to_pylist()),
    ],
)
def test_a_binary_format_holds_the_number_or_refuses(client, accept, read):
    reply = client.post(*BODIES["records"](["1.10", "1e3", "0.10000000000000001"]), accept)
    assert read(io.BytesIO(reply.body)) == [1.1, 1000, 0.1]
    for number in (LONG, "1e400", "1e-400"):
        for body in (listed(records([number, "1.5"])), records([number])[0]):
            refusal = client.post(body, JSON, accept)
            assert (refusal.status, number in refusal.json()["message"]) == (406, True)


def test_a_user_s_format_gets_floats(client):
    reply = client.post(*BODIES["records"](["1.10"]), "text/x-plain-objects")
    assert reply.json() == [{"id": 1.1, "prediction": 2}]


@pytest.mark.parametrize("content_type", [JSON, LINES])
@pytest.mark.parametrize("keep", ["id", "x"])
def test_the_model_never_gets_an_overflowed_number(serve, content_type, keep):
    client = serve(inference=CODE, config={"handler": {"input": {"columns": {"x": "float64"}}}})
    reply = client.post('{"id": 1, "x": 1e400}', content_type, f"{JSON};keep={keep}")
    assert (reply.status, reply.json()["type"]) == (400, "json.out_of_range")


def test_only_kept_floats_cost_a_second_reading(client, monkeypatch):
    monkeypatch.setattr(Json, "decode_spelled", None, raising=False)
    for ids, accept in [(["1.10"], f"{JSON};keep="), (["0", "7"], JSON), (['"a"', "null"], JSON)]:
        assert client.post(*BODIES["records"](ids), accept).status == 200


@pytest.mark.parametrize(("name", "content_type"), [("out.jsonl", LINES), ("out.csv", CSV)])
def test_the_batch_command(folder, tmp_path, name, content_type):
    ids = [*NUMBERS, "1e400"]
    (tmp_path / "in.jsonl").write_text("\n".join(records(ids)))
    arguments = ["batch", folder, tmp_path / "in.jsonl", "-o", tmp_path / name, "--workers", 1]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    assert ids_in((tmp_path / name).read_bytes(), content_type) == ids
