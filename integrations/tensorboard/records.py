"""The TFRecord framing of an event file.

TensorBoard's own writer computes its checksums in pure Python, which would be most of the cost
of a point, and its readers import TensorFlow wherever that is installed.
"""

import functools
import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import google_crc32c

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_HEADER_SIZE = _LENGTH.size + _CHECKSUM.size


def frame(records: Sequence[bytes]) -> bytes:
    headers, checksums = map(_header, map(len, records)), _checksums(records)
    return b"".join(itertools.chain.from_iterable(zip(headers, records, checksums, strict=True)))


def unframe(file: IO[bytes]) -> Iterator[bytes]:
    """The records of a file up to the first torn one, as TensorBoard reads it."""
    while len(header := file.read(_HEADER_SIZE)) == _HEADER_SIZE:
        (length,) = _LENGTH.unpack_from(header)
        if header != _header(length):
            return
        data = file.read(length)
        if file.read(_CHECKSUM.size) != _checksums([data])[0]:
            return
        yield data


@functools.lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksums([packed])[0]


def _checksums(records: Iterable[bytes]) -> list[bytes]:
    return [
        _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
        for crc in map(google_crc32c.value, records)
    ]
