"""Finding the slide of each annotation file, for the formats that need to know it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.grid import Scan
from histoloop.core.layers import name_key
from histoloop.slides.companions import PICTURE_SUFFIXES, SLIDE_SUFFIXES, suffix_of
from histoloop.store.annotation_files import AnnotationFile
from histoloop.store.locations import Location, is_address
from histoloop.store.pairing import (
    ANNOTATION_FOLDERS,
    SLIDE_FOLDERS,
    file_key,
    is_named_as_mask,
    match,
    slide_keys,
)


def slides_of(
    files: Sequence[AnnotationFile], source: Location, slides: Location | None
) -> list[Callable[[], Scan | None]]:
    """For each file, a function that opens its slide: one of `slides`, or one that lies near."""
    if slides is not None:
        return _among(files, slides)
    if is_address(source) or suffix_of(str(source)) == ".zip":
        return [lambda: None for _ in files]
    root = Path(source) if Path(source).is_dir() else Path(source).parent
    listing = cache(_slides_by_key)
    return [partial(_near, root.joinpath(*file.trail), listing) for file in files]


def _among(files: Sequence[AnnotationFile], slides: Location) -> list[Callable[[], Scan | None]]:
    from histoloop.store.places import cases_at

    cases = cases_at(slides)
    if len(files) == 1 == len(cases):
        return [cases[0].scan]

    def scan(file: AnnotationFile, found: int | str) -> Scan:
        if isinstance(found, str):
            raise InputError(f"Cannot find the slide of {file.name} in --slide: {found}.")
        return cases[found].scan()

    matches = match([file.trail for file in files], [tuple(case.name.split("/")) for case in cases])
    return [partial(scan, file, found) for file, found in zip(files, matches, strict=True)]


def _near(file: Path, listing: Callable[[Path], dict[str, list[Path]]]) -> Scan | None:
    key, _ = file_key(file.name)
    twins = list(twin_folders(file.parent, ANNOTATION_FOLDERS, SLIDE_FOLDERS))
    found = [slide for folder in twins for slide in listing(folder).get(key, ())]
    is_apart = is_named_as_mask((file.absolute().parent.name, file.name))
    for folder in (file.parent, file.absolute().parent.parent)[: 1 + is_apart]:
        # Beside an annotation file, a picture of its name may as well be a thumbnail.
        beside = listing(folder).get(key, ())
        found += [
            s for s in beside if s != file and (is_apart or suffix_of(s.name) in SLIDE_SUFFIXES)
        ]
    if not found:
        return None
    from histoloop.formats.masks.images import has_legend
    from histoloop.slides.opening import scan_of

    slides = [slide for slide in found if not has_legend(slide)]
    return scan_of(slides[0]) if len(slides) == 1 else None


def twin_folders(folder: Path, own: Sequence[str], others: Sequence[str]) -> Iterator[Path]:
    """The folders such as `masks/train` that mirror one such as `images/train`."""
    folder = folder.absolute()
    marked = next((f for f in (folder, *folder.parents[:2]) if name_key(f.name) in own), None)
    if marked:
        spellings = {form for name in others for form in (name, name.title(), name.upper())}
        twins = (marked.parent / name / folder.relative_to(marked) for name in sorted(spellings))
        # A file system that ignores letter case finds each folder three times.
        yield from {twin.stat().st_ino: twin for twin in twins if twin.is_dir()}.values()


def _slides_by_key(folder: Path) -> dict[str, list[Path]]:
    slides: dict[str, list[Path]] = {}
    for path in folder.glob("*"):
        if suffix_of(path.name) in SLIDE_SUFFIXES | PICTURE_SUFFIXES:
            for key in slide_keys(path.name):
                slides.setdefault(key, []).append(path)
    return slides
