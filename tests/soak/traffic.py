"""Numbered requests to the linear model of tests/support/models.py. No two have the same right answer."""

import gzip
import json
from random import Random

import numpy as np

from tests.support.cases import GZIP, LINES, Case
from tests.support.models import CSV, JSON, NPY, WEIGHTS, npy, write

MOST_REQUESTS = 10_000_000  # up to here, float32 holds every score exactly
ROW_COUNTS = (1, 1, 1, 1, 2, 2, 3, 5, 8, 13, 40, 200)


def case(number):
    """Every fifth request is bad. Half have header parameters that never repeat, to fill any cache."""
    random = Random(number)
    made = good(number, random) if number % 5 else bad(number, random)
    if random.random() < 0.5:
        parameter = f"; trace={number}{'x' * random.randrange(400)}"
        made.content_type += parameter
        made.accept += parameter
    if random.random() < 0.15:
        made.body, made.headers = gzip.compress(made.body, 1), GZIP
    return made


def good(number, random):
    rows = np.full((random.choice(ROW_COUNTS), 3), number, random.choice(("f4", "f8", "i8")))
    rows[:, 1] = np.arange(len(rows))
    rows[:, 2] = rows[:, 1] % 7
    scores, accept = (rows @ WEIGHTS.T).tolist(), random.choice((JSON, CSV, NPY))
    content_type = random.choice((JSON, CSV, NPY, LINES, "envelope"))
    if content_type == "envelope":
        body, content_type = json.dumps({"instances": rows.tolist()}).encode(), JSON
        scores = {"predictions": scores} if accept == JSON else scores
    elif content_type == LINES:
        body = "\n".join(map(json.dumps, rows.tolist())).encode()
    else:
        body = write(rows, content_type)
    return Case(body, content_type, accept, reply_type=accept, value=scores)


def bad(number, random):
    """Each error must repeat what only its own request held."""
    word, row = f"é{number}", b"[[%d,2,3]]" % number
    width = 4 + number // 5 % 500
    match random.randrange(9):
        case 0:
            return Case(f"1,2,3\n4,{word},6".encode(), CSV, error=(400, "csv.not_a_number", f"'{word}'"))
        case 1:
            body = json.dumps([[1, word, 3]]).encode()
            return Case(body, error=(422, "input.not_a_number", "$[0][1]", f"'{word}'"))
        case 2:
            body = f'[1,2,3]\n[4,"{word}",6]'.encode()
            return Case(body, LINES, error=(422, "input.not_a_number", "line 2", f"'{word}'"))
        case 3:
            body = b"[[1,2,3]," + b" " * width
            return Case(body, error=(400, "json.syntax", f"byte {len(body)}"))
        case 4:
            body = npy(np.ones((1, 3), "f4")).replace(b"(1, 3), }" + b" " * 8, b"(%9d, 3), }" % (number + 2))
            return Case(body, NPY, error=(400, "npy.wrong_size", f"[{number + 2}, 3]"))
        case 5:
            return Case(row, f"application/x-{number}", error=(415, "media.unsupported", f"x-{number}"))
        case 6:
            accept = f"application/x-{number}"
            return Case(row, accept=accept, error=(406, "media.not_acceptable", f"x-{number}"))
        case 7:
            error = (415, "media.unknown_charset", f"'x{number}'")
            return Case(row, f"{JSON}; charset=x{number}", error=error)
        case _:  # only the model can refuse this one, in the middle of a batch
            content_type = random.choice((JSON, CSV, NPY))
            body = write(np.ones((1, width), "i8"), content_type)
            return Case(body, content_type, error=(422, "model.refused", f"[1, {width}]"))
