"""The TFRecord framing of an event file.

A record is a length, the length's checksum, the data, and the data's checksum. TensorBoard's own
writer computes the checksums in pure Python, which would be most of the cost of a point, and its
readers import TensorFlow wherever that is installed.
"""

import functools
import struct
from collections.abc import Iterable, Iterator
from typing import IO

import google_crc32c

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = _LENGTH.size + _CHECKSUM.size
_MASK_DELTA = 0xA282EAD8  # The format adds this to each checksum.
_MAX_RECORD_BYTES = 2**31 - 1  # No protobuf message, and so no event, can be longer.


def frame(records: Iterable[bytes]) -> bytes:
    """Return the bytes that an event file holds for `records`."""
    return b"".join([_header(len(record)) + record + _checksum(record) for record in records])


def unframe(file: IO[bytes], file_size: int) -> Iterator[bytes]:
    """Yield the records of a file up to the first torn one, as TensorBoard reads it.

    Raises:
        ValueError: If a record claims a length that no event can have.
    """
    unread = file_size
    while True:
        length = read_length(file)
        if length is None:
            return
        if length > _MAX_RECORD_BYTES:
            raise ValueError(
                f"A record claims {length / 1e9:,.1f} GB, but an event can have at most 2 GB."
            )
        unread -= _HEADER_BYTES + length + _CHECKSUM.size
        if unread < 0:  # Reading would reserve the whole length, only to find less.
            return
        record = file.read(length)
        if file.read(_CHECKSUM.size) != _checksum(record):
            return
        yield record


def read_length(file: IO[bytes]) -> int | None:
    """Read the header of the next record, and return its length, or None if it is not valid."""
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return None
    length: int = _LENGTH.unpack_from(header)[0]
    return length if header == _header(length) else None


@functools.lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksum(packed)


def _checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C of `data`: rotated right by 15 bits, and then offset."""
    crc = google_crc32c.value(data)
    rotated = (crc >> 15) | (crc << 17)
    return _CHECKSUM.pack((rotated + _MASK_DELTA) & 0xFFFFFFFF)
