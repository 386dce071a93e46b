"""LIBSVM: a row on each line, as `label qid:7 index:value index:value`, where only the pairs count."""

import math
import re
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..base import Options, Serializer
from ..charsets import to_text
from ..errors import Misfit, RequestError, quote, unreadable
from ..limits import check_separators
from ..values.sparse import SparseValue

_NUMBER = r"(?:[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf(?:inity)?))"
_FLAGS = re.ASCII | re.IGNORECASE
_PAIR = re.compile(rf"([0-9]{{1,18}}):({_NUMBER})", _FLAGS)
_LABEL = re.compile(_NUMBER, _FLAGS)
_MOST_COLUMNS = 2**31 - 1  # scikit-learn's trees take only 32-bit indices


class Libsvm(Serializer):
    media_type = "text/libsvm"
    aliases = ("text/x-libsvm",)
    is_text = True
    needs = ("scipy", "scipy")

    def decode(self, body: bytes, options: Options) -> SparseValue:
        from scipy.sparse import csr_matrix

        check_separators(body, (b":", b"\n", b"\r"), options.limits)
        first = int(options.choice("first_index", "0", "1") or 0)
        width = _declared_width(options)
        indices = range(first, first + (width or _MOST_COLUMNS))
        columns, values, ends = array("i"), array("d"), array("i", [0])
        for line, words in _rows(body, options):
            row = _read_pairs(words, indices, line)
            columns.extend(row)
            values.extend(row.values())
            ends.append(len(values))
        if len(ends) == 1:
            raise unreadable("libsvm.syntax", "expected at least one row, found none")
        shape = len(ends) - 1, width or int(np.max(columns, initial=0)) + 1
        matrix = csr_matrix((np.array(values), np.array(columns), np.array(ends)), shape=shape)
        matrix.sort_indices()
        return SparseValue(matrix, options.limits)

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        if not misfit.path or not isinstance(row := misfit.path[0], int):
            return misfit
        for line, _ in islice(_rows(body, options), row, None):
            return RequestError(f"line {line}: {misfit.problem}", type=misfit.type, location={"line": line})
        return misfit


def _declared_width(options: Options) -> int:
    """The number of columns that the model takes, or 0 if it is not known."""
    return max(options.shape[-1], 0) if options.shape else len(options.columns)


def _rows(body: bytes, options: Options) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its words after the label and the query id."""
    text = to_text(body, options).replace("\r\n", "\n").replace("\r", "\n")
    text = text.removesuffix("\n") if options.line_per_row else text.rstrip()
    for line, match in enumerate(re.finditer(r"^.*", text, re.MULTILINE), 1):
        content, is_commented, _ = match[0].partition("#")
        if words := content.split():
            start = int(all(map(_LABEL.fullmatch, words[0].split(","))))
            has_query = start < len(words) and words[start].startswith("qid:")
            yield line, words[start + has_query :]
        elif options.line_per_row or not is_commented:  # it may or may not be meant for a row
            problem = "expected a row, found none. For a row with no values, send a label alone"
            raise _fault("libsvm.syntax", problem, line)


def _read_pairs(words: list[str], indices: range, line: int) -> dict[int, float]:
    row: dict[int, float] = {}
    for word in words:
        if (pair := _PAIR.fullmatch(word)) is None:
            raise _fault("libsvm.syntax", f"expected index:number, found {quote(word)}", line)
        index, value = int(pair[1]), float(pair[2])
        if index not in indices:
            problem = f"expected an index from {indices[0]} to {indices[-1]}, found {index}"
            if index == (0 if indices.start else indices.stop):
                problem += (
                    f". If indices count from {1 - indices.start}, set the parameter first_index to that"
                )
            raise _fault("libsvm.bad_index", problem, line)
        if index - indices.start in row:
            raise _fault("libsvm.bad_index", f"expected the index {index} once, found it again", line)
        if math.isinf(value) and "inf" not in word.lower():
            raise _fault("libsvm.syntax", f"expected a number that float64 holds, found {quote(word)}", line)
        row[index - indices.start] = value
    return row


def _fault(type: str, problem: str, line: int) -> RequestError:
    return unreadable(type, f"line {line}: {problem}", line=line)
