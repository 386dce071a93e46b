"""Finding where a CSV record ends."""

import csv
import random

from mimeserve.batch.records import csv_records


def test_records_end_where_the_csv_module_ends_them():
    generator = random.Random(0)
    for _ in range(2000):
        lines = ("".join(generator.choices('""a ,\n', k=16)) + '\nx",\nx",\n').splitlines(keepends=True)
        reader = csv.reader(lines, skipinitialspace=True)
        starts = [1, *(reader.line_num + 1 for _ in reader)][:-1]
        assert [number for number, _ in csv_records(map(str.encode, lines), ",", 100, "f")] == starts
