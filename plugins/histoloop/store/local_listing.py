"""Finding the slides in a local folder and its subfolders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.files import explaining, printable_name
from histoloop.core.layers import name_key
from histoloop.formats.annotations import PARSERS
from histoloop.slides.companions import (
    DICOM_HEADER_BYTES,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    companion_folder,
    dicom_part,
    suffix_of,
)
from histoloop.store.local import LocalCase

_LATER_RUN = re.compile(r"(.+)\.run-(\d+)")


def local_cases(source: Path, results: Path | None = None) -> list[LocalCase]:
    """One slide, or the slides in a folder tree. Results go in `results`, or beside them."""
    with explaining(source, "read"):
        source.stat()
    if not source.is_dir():
        return [_Listing(source.parent).case(source, source.parent, results)]
    listings = list(_walk(source, set()))
    has_scans = any(listing.scans for listing in listings)
    cases = [
        listing.case(slide, source, results)
        for listing in listings
        for slide in listing.slides(every_picture=not has_scans)
    ]
    if not cases:
        raise InputError(f"{source} holds no slides.")
    return cases


class _Listing:
    """One folder's files."""

    def __init__(self, folder: Path) -> None:
        with explaining(folder, "read"):
            # Hidden files include the "._slide.svs" that macOS leaves on shared drives.
            self.paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        self.scans = [path for path in self.paths if suffix_of(path.name) in SLIDE_SUFFIXES]
        self._annotations: dict[str, list[tuple[int, Path]]] = defaultdict(list)
        for path in self.paths:
            if suffix_of(path.name) in PARSERS and path.is_file():
                run = _LATER_RUN.fullmatch(path.stem)
                stem, number = (run[1], int(run[2])) if run else (path.stem, 1)
                self._annotations[name_key(stem)].append((-number, path))
        self._stems: dict[str, list[Path]] = defaultdict(list)
        for scan in self.scans:
            self._stems[name_key(scan.stem)].append(scan)
        # A picture with a scan's name is its thumbnail.
        self._pictures = [
            path
            for path in self.paths
            if suffix_of(path.name) in PICTURE_SUFFIXES and name_key(path.stem) not in self._stems
        ]
        for picture in self._pictures:
            self._stems[name_key(picture.stem)].append(picture)
        self._series: dict[Path, list[Path]] = {}

    def slides(self, *, every_picture: bool) -> list[Path]:
        """Beside real slides, a picture without annotations of its own is a thumbnail or a mask."""
        pictures = [path for path in self._pictures if every_picture or self._annotations_of(path)]
        self._series = _dicom_series([s for s in self.scans if suffix_of(s.name) == ".dcm"])
        scans = [scan for scan in self.scans if suffix_of(scan.name) != ".dcm"]
        return sorted([*scans, *self._series, *pictures])

    def case(self, slide: Path, root: Path, results: Path | None) -> LocalCase:
        inside = slide.relative_to(root)
        parts = self._series.get(slide, [slide])
        return LocalCase(
            "/".join(printable_name(Path(part)) for part in inside.parts),
            slide,
            tuple(path for part in parts for path in self._annotations_of(part)),
            (results or root) / inside.parent,
            tuple(other.name for other in self._stems[name_key(slide.stem)] if other != slide),
        )

    def _annotations_of(self, slide: Path) -> list[Path]:
        forms = dict.fromkeys((slide.stem, slide.name, slide.stem.removesuffix(".ome")))
        found = [entry for form in forms for entry in self._annotations.get(name_key(form), ())]
        return [path for _, path in sorted(found)]


def _walk(folder: Path, seen: set[Path]) -> Iterator[_Listing]:
    """Links are followed, but no folder is listed twice."""
    seen.add(folder.resolve())
    yield (listing := _Listing(folder))
    companions = {companion_folder(scan.name) for scan in listing.scans}
    for path in listing.paths:
        if path.name not in companions and path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)


def _dicom_series(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each slide's files, under that of its finest level."""
    series = defaultdict(list)
    for path in files:
        with explaining(path, "read"), path.open("rb") as file:
            name, width = dicom_part(file.read(DICOM_HEADER_BYTES)) or (str(path), 0)
        series[name].append((-width, path))
    return {min(parts)[1]: [path for _, path in parts] for parts in series.values()}
