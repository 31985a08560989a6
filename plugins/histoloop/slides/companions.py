"""Which files are slides, and which belong together as one."""

import io
from pathlib import PurePath
from typing import NamedTuple

SLIDE_SUFFIXES = {
    *(".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"),
    *(".dcm", ".czi", ".qptiff", ".ptif", ".btf", ".vsi", ".nd2", ".jp2"),
}
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
DICOM_HEADER_BYTES = 1 << 16

_COLUMNS_TAG = 0x00480006


class DicomPart(NamedTuple):
    """One file of a DICOM slide: a level, the label or an overview."""

    series: str
    width: int


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def companion_folder(name: str) -> str | None:
    """The folder beside a slide's file that holds its pixels."""
    stem = PurePath(name).stem
    return {".mrxs": stem, ".vsi": f"_{stem}_"}.get(suffix_of(name))


def dicom_part(header: bytes) -> DicomPart | None:
    """Read the start of a file. None leaves the file to be judged when it is opened."""
    from pydicom.filereader import read_partial

    try:
        tags = read_partial(io.BytesIO(header), lambda tag, *_: tag > _COLUMNS_TAG)
        return DicomPart(str(tags.SeriesInstanceUID), int(tags.TotalPixelMatrixColumns))
    # pydicom has no one exception for a file that it cannot parse.
    except Exception:  # noqa: BLE001
        return None
