"""As much of Thrift's compact protocol as Parquet uses."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

from ...limits import check_count

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
_BITS = {I16: 16, I32: 32, I64: 64}
_SIZED = {*_BITS, BINARY}
_MAX_VALUES = 1_000_000

Struct = dict[tuple[int, int], Any]
"""Values by their field's number and type, since Thrift passes over a field of another type."""


@dataclass
class Thrift:
    body: bytes
    position: int
    values: int = 0

    def struct(self) -> Struct:
        """A footer has fifty fields for each column, so the usual ones are read here, without a call."""
        found: Struct = {}
        body, at, number = self.body, self.position, 0
        try:
            while tag := body[at if at >= 0 else len(body)]:
                kind, step = tag & 15, tag >> 4
                number += step
                if step and kind in _SIZED and (byte := body[at + 1]) < 128 and self.values < _MAX_VALUES:
                    self.values += 1
                    if kind == BINARY:
                        found[number, kind], at = None, at + 2 + byte
                    else:
                        found[number, kind], at = (byte >> 1) ^ -(byte & 1), at + 2
                    continue
                self.position = at + 1
                if not step:
                    previous, number = number, self._value(I16)
                    if number <= previous:
                        raise ValueError(f"a field is out of order at byte {self.position}")
                found[number, kind] = self._value(kind)
                at = self.position
        except IndexError:  # from here, or from any value inside
            place = at if at < 0 else max(at, self.position, len(body))
            raise ValueError(f"the metadata leads outside the file, to byte {place}") from None
        self.position = at + 1
        return found

    def _value(self, kind: int) -> Any:
        self.values += 1
        if self.values > _MAX_VALUES:
            check_count(self.values, _MAX_VALUES, "values of metadata")
        if kind == STRUCT:
            return self.struct()
        if kind in _BITS:
            zigzag = self._varint(_BITS[kind])
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == LIST:
            tag = self.body[self.position]
            self.position += 1
            length, kind = self._varint(31) if tag >> 4 == 15 else tag >> 4, tag & 15
            return list(map(self._value, repeat(BYTE if kind in (TRUE, FALSE) else kind, length)))
        if kind not in (TRUE, FALSE, BYTE, DOUBLE, BINARY):
            raise ValueError(f"a field has an unknown type at byte {self.position}")
        skipped = self._varint(31) if kind == BINARY else {BYTE: 1, DOUBLE: 8}.get(kind, 0)
        self.position += skipped
        return None

    def _varint(self, bits: int) -> int:
        number = shift = 0
        while shift < bits:
            byte = self.body[self.position]
            self.position += 1
            number |= (byte & 127) << shift
            if byte < 128:
                if number >> bits:
                    break
                return number
            shift += 7
        raise ValueError(f"a number is too large at byte {self.position}")
