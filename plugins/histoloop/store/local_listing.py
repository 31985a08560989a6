"""Finding the slides in a local folder and its subfolders."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.files import explaining, printable_name
from histoloop.core.layers import Layer, name_key
from histoloop.slides.companions import (
    DICOM_HEADER_BYTES,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    companion_folder,
    dicom_part,
    suffix_of,
)
from histoloop.store.local import LocalCase
from histoloop.store.pairing import (
    ANNOTATION_FOLDERS,
    SLIDE_FOLDERS,
    Trail,
    file_key,
    is_named_as_mask,
    is_surely_mask,
    is_text,
    slide_keys,
)
from histoloop.store.raters.desk import Signed
from histoloop.store.slide_search import twin_folders


def local_cases(source: Path, results: Path | None = None) -> list[LocalCase]:
    """One slide, or the slides in a folder tree. Results go in `results`, or beside them."""
    cases = _cases(source, results)
    readers = cache(partial(_raters_readers, source if source.is_dir() else source.parent))

    def raters_sets(slide: Path) -> dict[str, list[Layer]]:
        return {own.place: own.layers for own in readers().get(slide.absolute(), list)()}

    return [replace(case, raters_sets=partial(raters_sets, case.slide)) for case in cases]


def _raters_readers(folder: Path) -> dict[Path, Callable[[], list[Signed]]]:
    # That module lists slides with this one.
    from histoloop.store.raters.local import local_desks

    desks = local_desks(_cases(folder, None), folder)
    return {desk.case.slide.absolute(): desk.other_sets for desk in desks}


def _cases(source: Path, results: Path | None) -> list[LocalCase]:
    with explaining(source, "read"):
        source.stat()
    if not source.is_dir():
        return [_Listing(source.parent).case(source, source.parent, results)]
    listings = list(_walk(source, set()))
    every = [
        (listing.case(slide, source, results), slide in listing.pictures)
        for listing in listings
        for slide in listing.slides()
    ]
    masks = {mask.absolute() for case, _ in every for mask in case.masks}
    every = [
        (case, is_picture)
        for case, is_picture in every
        if case.slide.absolute() not in masks
        and (case.annotation_files or not is_surely_mask(case.slide.relative_to(source).parts))
    ]
    # Beside real slides, a picture without annotations of its own is a thumbnail or a figure.
    has_scans = not all(is_picture for _, is_picture in every)
    cases = [
        case
        for case, is_picture in every
        if not (is_picture and has_scans) or case.annotation_files or case.masks
    ]
    if not cases:
        raise InputError(f"{source} holds no slides.")
    return cases


class _Listing:
    """One folder's files."""

    def __init__(self, folder: Path) -> None:
        self.paths = _visible(folder)
        self.scans = [path for path in self.paths if suffix_of(path.name) in SLIDE_SUFFIXES]
        self._annotations: dict[str, list[tuple[int, Path]]] = defaultdict(list)
        for path, trail in _annotation_candidates(folder, self.paths):
            if (is_text(path.name) or is_named_as_mask(trail)) and path.is_file():
                key, run = file_key(path.name)
                self._annotations[key].append((-run, path))
        self._stems: dict[str, list[Path]] = defaultdict(list)
        for scan in self.scans:
            self._stems[name_key(scan.stem)].append(scan)
        # A picture with a scan's name is its thumbnail.
        self.pictures = {
            path
            for path in self.paths
            if suffix_of(path.name) in PICTURE_SUFFIXES and name_key(path.stem) not in self._stems
        }
        for picture in sorted(self.pictures):
            self._stems[name_key(picture.stem)].append(picture)
        self._series: dict[Path, list[Path]] = {}

    def slides(self) -> list[Path]:
        self._series = _dicom_series([s for s in self.scans if suffix_of(s.name) == ".dcm"])
        scans = [scan for scan in self.scans if suffix_of(scan.name) != ".dcm"]
        return sorted([*scans, *self._series, *self.pictures])

    def case(self, slide: Path, root: Path, results: Path | None) -> LocalCase:
        inside = slide.relative_to(root)
        files = [f for part in self._series.get(slide, [slide]) for f in self._annotations_of(part)]
        return LocalCase(
            "/".join(printable_name(Path(part)) for part in inside.parts),
            slide,
            tuple(file for file in files if is_text(file.name)),
            (results or root) / inside.parent,
            tuple(other.name for other in self._stems[name_key(slide.stem)] if other != slide),
            tuple(file for file in files if not is_text(file.name)),
        )

    def _annotations_of(self, slide: Path) -> list[Path]:
        found = [
            entry for key in slide_keys(slide.name) for entry in self._annotations.get(key, ())
        ]
        return [path for _, path in sorted(found)]


def _visible(folder: Path) -> list[Path]:
    with explaining(folder, "read"):
        # Hidden files include the "._slide.svs" that macOS leaves on shared drives.
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _annotation_candidates(folder: Path, paths: Sequence[Path]) -> Iterator[tuple[Path, Trail]]:
    """The folder's own files, and those of a folder such as `masks` within or beside it."""
    yield from ((path, (path.name,)) for path in paths)
    # Among slides, `labels` holds the photographs of their labels.
    names = set(ANNOTATION_FOLDERS) - {"labels"}
    within = [path for path in paths if name_key(path.name) in names and path.is_dir()]
    for other in (*within, *twin_folders(folder, SLIDE_FOLDERS, ANNOTATION_FOLDERS)):
        yield from ((path, (ANNOTATION_FOLDERS[0], path.name)) for path in _visible(other))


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
