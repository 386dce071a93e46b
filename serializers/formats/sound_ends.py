"""Whether a sound file is whole. libsndfile reads what it can of one that is not, and reports no error."""

import re

from ..limits import MAX_PARTS, check_count

# An ID3 tag, or the header of a frame of layer III.
MP3_START = re.compile(rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_LONGEST_MP3_FRAME = 1441
# A program that writes to a pipe cannot know the length, and puts a huge one in its place.
_OPEN_LENGTH = 0x7FFF_0000
_OGG_HEADER, _OGG_LAST_PAGE = 27, 4


def check_wav(body: bytes) -> None:
    start, count = 12, 0
    while start + 8 <= len(body):
        check_count(count := count + 1, MAX_PARTS, "chunks")
        size, left = int.from_bytes(body[start + 4 : start + 8], "little"), len(body) - start - 8
        if body.startswith(b"data", start):
            if left < size < _OPEN_LENGTH:
                raise ValueError(f"it is cut short after {left:,} of its {size:,} bytes of samples")
            return
        start += 8 + size + size % 2
    raise ValueError("it is cut short before its samples")


def check_ogg(body: bytes) -> None:
    start, has_ended = 0, False
    while not has_ended and body.startswith(b"OggS", start) and (table := start + _OGG_HEADER) <= len(body):
        has_ended, lengths = bool(body[start + 5] & _OGG_LAST_PAGE), body[table - 1]
        start = table + lengths + sum(body[table : table + lengths])
    if not has_ended or start > len(body):
        raise ValueError(f"it is cut short or damaged at byte {min(start, len(body)):,}")
    if body.startswith(b"OggS", start):
        raise ValueError(f"a second stream begins at byte {start:,}: send each as a file of its own")


def check_mp3(body: bytes, read_to: int) -> bool:
    """Whether the file states its length. If it does not, the decoder guesses one and stops there."""
    start = 0
    if body.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(body[6:10]))
    has_length = any(tag in body[start : start + 48] for tag in (b"Xing", b"Info"))
    padding = 2 * _LONGEST_MP3_FRAME if has_length else 0
    if len(body) - read_to > padding and MP3_START.search(body, read_to, len(body) - 128):
        raise ValueError("it is longer than its first frame says: encode it again, with a Xing header")
    return has_length
