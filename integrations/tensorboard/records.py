"""The TFRecord framing of an event file.

TensorBoard's own writer computes its checksums in pure Python, which would be most of the cost
of a point, and its readers import TensorFlow wherever that is installed.
"""

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any

import google_crc32c
import numpy as np

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_HEADER_SIZE = _LENGTH.size + _CHECKSUM.size


def frame(records: Sequence[bytes]) -> bytes:
    crcs = np.fromiter(map(google_crc32c.value, records), np.int64)
    parts = map(_header, map(len, records)), records, as_bytes(_masked(crcs).astype("<u4"))
    return b"".join(itertools.chain.from_iterable(zip(*parts, strict=True)))


def unframe(file: IO[bytes]) -> Iterator[bytes]:
    """The records of a file up to the first torn one, as TensorBoard reads it."""
    while len(header := file.read(_HEADER_SIZE)) == _HEADER_SIZE:
        (length,) = _LENGTH.unpack_from(header)
        if header != _header(length):
            return
        data = file.read(length)
        if file.read(_CHECKSUM.size) != _checksum(data):
            return
        yield data


def as_bytes(array: Any) -> list[bytes]:
    """Those of each item."""
    items: list[bytes] = array.view(f"V{array.itemsize}").tolist()
    return items


@functools.lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksum(packed)


def _checksum(data: bytes) -> bytes:
    return _CHECKSUM.pack(_masked(google_crc32c.value(data)))


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
