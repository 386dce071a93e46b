"""What is Parquet's alone. test_arrow.py has the rest."""

import io

import pyarrow as pa
import pytest
from pyarrow import parquet

from mimeserve import RequestError
from tests.support.bodies import SMALL, read, refusal

PARQUET = "application/x-parquet"
DELTA = {"use_dictionary": False, "column_encoding": {"s": "DELTA_BYTE_ARRAY"}}


def write(columns, **settings):
    sink = io.BytesIO()
    parquet.write_table(pa.table(columns), sink, **settings)
    return sink.getvalue()


@pytest.mark.parametrize(
    "settings",
    [
        *({"compression": codec} for codec in ("none", "snappy", "gzip", "zstd")),
        {"data_page_version": "2.0", "write_page_checksum": True, "write_page_index": True},
        {"data_page_size": 100, "write_batch_size": 10, "dictionary_pagesize_limit": 100},
        {"use_dictionary": False, "store_schema": False},
        {"use_dictionary": False, "column_encoding": {"s": "DELTA_LENGTH_BYTE_ARRAY"}},
        DELTA,
    ],
    ids=str,
)
def test_ways_of_writing(settings):
    columns = {"n": list(range(500)), "s": [f"row {n}" for n in range(500)]}
    table = read(write(columns, **settings), PARQUET)
    assert dict(zip(table.names, (each.tolist() for each in table.columns), strict=True)) == columns


@pytest.mark.parametrize("settings", [{"store_schema": False}, DELTA], ids=["dictionary", "delta"])
def test_repeated_text_is_measured(settings):
    body = write({"s": ["x" * 10_000] * 1000}, **settings)
    assert refusal(read, body, PARQUET, limits=SMALL) == (413, "limit.decompressed_bytes")


def test_a_page_is_not_taken_at_the_footers_word():
    body = write({"s": ["x" * 2**20]}, use_dictionary=False, compression="zstd")
    assert body[4:7] in (
        b"\x15\0\x15",
        b"\x15\x06\x15",
    )  # a data page of either version, and then its size in four bytes
    lying = body[:7] + b"\xfe\xff\xff\x7f" + body[11:]
    limits = SMALL._replace(decompressed_bytes=2**24)
    assert len(read(body, PARQUET, limits=limits)) == 1
    assert refusal(read, lying, PARQUET, limits=limits) == (413, "limit.decompressed_bytes")


def test_no_damaged_byte_takes_the_process_down():
    body, statuses = write({"s": ["a", None, "b"]}, store_schema=False), set()
    for position in range(len(body)):
        for byte in (0, 255):
            try:
                read(body[:position] + bytes([byte]) + body[position + 1 :], PARQUET)
            except RequestError as error:
                statuses.add(error.status)
    assert {400} <= statuses <= {400, 413}
