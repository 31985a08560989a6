"""Where the frames of a DICOM file lie: in the file (PS3.5, annex A.4), and on the slide."""

import re
import struct

import numpy as np
from numpy.typing import NDArray

from histoloop.slides.slide_file import SlideFile

Index = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Each frame's offset and length."""

_ITEM = struct.Struct("<4sI")
_ITEM_TAG, _END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_UNDEFINED_LENGTH = 0xFFFFFFFF
# Tags as explicit little-endian encoding writes them. Sparse slides describe every frame in nested
# sequences, which pydicom takes far longer to parse than these take to find.
_PIXEL_DATA = re.compile(rb"\xe0\x7f\x10\x00O[BW]\x00\x00(....)", re.DOTALL)
_POSITION = re.compile(
    rb"\x48\x00\x1e\x02SL\x04\x00(....)\x48\x00\x1f\x02SL\x04\x00(....)", re.DOTALL
)
_EXTENDED_TABLE = re.compile(rb"\xe0\x7f\x01\x00OV\x00\x00(....)", re.DOTALL)
_FIRST_LOOK_BYTES, _MOST_DESCRIPTION_BYTES = 1 << 12, 1 << 29


def frame_descriptions(file: SlideFile, start: int) -> tuple[bytes, int] | None:
    """The elements from `start` up to the pixels, and the length that the pixels claim."""
    count = _FIRST_LOOK_BYTES
    while count <= _MOST_DESCRIPTION_BYTES:
        data = file.read(start, min(count, file.size - start))
        if found := _PIXEL_DATA.search(data):
            return data[: found.end()], int.from_bytes(found[1], "little")
        if len(data) < count:
            raise file.truncated()
        count *= 2
    return None


def positions_in(descriptions: bytes) -> NDArray[np.int64]:
    """The (x, y) of each frame that states its place, from 0."""
    pairs = b"".join(x + y for x, y in _POSITION.findall(descriptions))
    return np.frombuffer(pairs, "<i4").reshape(-1, 2).astype(np.int64) - 1


def native_frames(file: SlideFile, start: int, length: int, count: int, size: int) -> Index | None:
    if length == _UNDEFINED_LENGTH or length < count * size:
        return None
    if start + count * size > file.size:
        raise file.truncated()
    return start + size * np.arange(count), np.full(count, size)


def encapsulated_frames(
    file: SlideFile, start: int, descriptions: bytes, count: int
) -> Index | None:
    """Each frame's run of items, with their headers. None if the runs cannot be told apart."""
    tag, length = _ITEM.unpack(file.read(start, _ITEM.size))
    if tag != _ITEM_TAG:
        return None
    first = start + _ITEM.size + length
    table, kind = file.read(start + _ITEM.size, length) if length == 4 * count else b"", "<u4"
    if found := _EXTENDED_TABLE.search(descriptions):
        table, kind = descriptions[found.end() :][: int.from_bytes(found[1], "little")], "<u8"
    if len(table) == count * np.dtype(kind).itemsize:
        starts = first + np.frombuffer(table, kind).astype(np.int64)
        # Some writers let the offsets of a file over 4 GiB wrap around.
        if starts.min() == starts[0] == first and (np.diff(starts) > 0).all():
            end = _item_starts(file, int(starts[-1]), most=1 << 16)[-1]
            return starts, np.diff(starts, append=end)
    bounds = np.array(_item_starts(file, first, most=count + 1))
    return (bounds[:-1], np.diff(bounds)) if len(bounds) == count + 1 else None


def _item_starts(file: SlideFile, at: int, *, most: int) -> list[int]:
    """Up to and with the end marker, or until there are more than `most`."""
    starts = [at]
    while len(starts) <= most:
        tag, length = _ITEM.unpack(file.read(at, _ITEM.size))
        if tag == _END_TAG:
            break
        if tag != _ITEM_TAG:
            raise file.damaged(f"its list of frames is broken at byte {at:,}")
        starts.append(at := at + _ITEM.size + length)
    return starts


def unwrapped(items: bytes | memoryview) -> bytes | memoryview:
    """A frame's compressed bytes, from its run of items."""
    parts, at = [], 0
    while at < len(items):
        tag, length = _ITEM.unpack_from(items, at)
        at += _ITEM.size + length
        if tag != _ITEM_TAG or at > len(items):
            raise ValueError("it is not where the table of frames says")
        parts.append(items[at - length : at])
    return parts[0] if len(parts) == 1 else b"".join(parts)
