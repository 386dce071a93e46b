"""JSON Lines: one row on each line."""

from ...base import Options, Serializer
from ...errors import Misfit, RequestError, json_path
from ...limits import check_brackets, check_separators
from ...values import value_of
from ...values.arrays import to_array
from ..arrow.gate import suits_arrow
from ..numerals import fast_read
from .array_rows import array_rows, may_be_array
from .document import SPELLED, has_lines, json_text, parse_lines, place_of_line, scan_lines
from .writer import dump_lines, dump_lines_at_once, refuse_bytes


class JsonLines(Serializer):
    media_type = "application/jsonlines"
    aliases = (
        "application/jsonl",
        "application/x-ndjson",
        "application/ndjson",
        "application/x-jsonlines",
        "application/json-lines",
    )
    is_text = takes_values = True

    def recognises(self, body: bytes) -> bool:
        return has_lines(body)

    def decode(self, body: bytes, options: Options) -> object:
        check_separators(body, [b",", b"\n"], options.limits)
        body, options = _as_lines(body, options)
        if suits_arrow(body, b"{", options):
            from .arrow_records import read_lines

            if records := read_lines(body, options):
                return records
        check_brackets(body, options.limits)
        numbers = None if options.wants == "json" else fast_read.read_rows(body, options, bracketed=True)
        if numbers is not None:
            return numbers
        rows = parse_lines(_text(body, options), options)
        if options.wants == "json" or isinstance(rows[0], (dict, str)):
            return rows
        try:
            array = to_array(rows)
        except Misfit:
            return rows
        if array.ndim > 1:
            return rows if array.dtype.kind == "O" else array
        # A lone number is a row of one, or the lines would be taken for one flat row.
        column = array[:, None]
        return column.tolist() if array.dtype.kind == "O" and options.wants != "numbers" else column

    def decode_spelled(self, body: bytes, options: Options) -> object:
        """A body that `decode` has read, with each number as its text."""
        return scan_lines(_text(*_as_lines(body, options)), options.limits, SPELLED)

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        if not misfit.path or not isinstance(index := misfit.path[0], int):
            return misfit
        try:
            rows = array_rows(body, options)
            line = rows[index][0] if rows else place_of_line(_text(body, options).split("\n"), index) + 1
        except (StopIteration, IndexError):
            return misfit
        path = json_path(misfit.path[1:])
        message = f"line {line}, {path}: {misfit.problem}"
        return RequestError(message, misfit.status, type=misfit.type, location={"line": line, "path": path})

    def encode(self, value: object, options: Options) -> bytes:
        refuse_bytes(held := value_of(value))
        if options.rows != 1 and (body := dump_lines_at_once(held, options)):
            options.require_line_per_row(held.shape[0])
            return body
        rows, whole = held.split_rows(), held.data
        if rows is None or (options.rows == 1 and len(rows) != 1):
            rows = [whole]
        options.require_line_per_row(len(rows))
        return dump_lines(rows, whole, options)


def _as_lines(body: bytes, options: Options) -> tuple[bytes, Options]:
    if may_be_array(body, options):
        check_brackets(body, options.limits)
        if rows := array_rows(body, options):
            params = {**options.params, "charset": "utf-8"}
            return b"".join(row for _, row in rows), options._replace(params=params)
    return body, options


def _text(body: bytes, options: Options) -> str:
    return json_text(body, options).replace("\r\n", "\n").replace("\r", "\n")
