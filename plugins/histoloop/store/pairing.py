"""Which annotation file belongs to which slide, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from histoloop.core.files import portable_name
from histoloop.core.layers import name_key
from histoloop.formats.annotations import MASK_ENDINGS, TEXT_ENDINGS
from histoloop.slides.companions import PICTURE_SUFFIXES, SLIDE_SUFFIXES, suffix_of

Trail: TypeAlias = tuple[str, ...]
"""A name with the folders that lead to it. On a server, each may hold any letter."""

SLIDE_FOLDERS = ("images", "imgs", "slides")
ANNOTATION_FOLDERS = ("masks", "labels", "annotations")

_LATER_RUN = re.compile(r"(.+)\.run-(\d+)")
_MASK_ENDING = re.compile(r"[._ -]masks?$", re.IGNORECASE)
# HuBMAP keeps cortex and medulla in a second file.
_SECOND_FILE = "-anatomical-structure"


def slide_stem(name: str) -> str:
    """A server's item need not have an ending, and a dot may be part of its name."""
    ending = suffix_of(name)
    return name[: -len(ending)] if ending in SLIDE_SUFFIXES | PICTURE_SUFFIXES else name


def slide_keys(name: str) -> list[str]:
    stem = slide_stem(name)
    return list(dict.fromkeys(map(_key, (stem, name, stem.removesuffix(".ome")))))


def file_key(name: str) -> tuple[str, int]:
    """The key of the slide that an annotation file is for, and the number of its run."""
    stem = name[: -len(suffix_of(name)) or None]
    if suffix_of(name) in MASK_ENDINGS:
        return _key(_MASK_ENDING.sub("", stem.removesuffix(".ome"))), 0
    if run := _LATER_RUN.fullmatch(stem):
        return _key(run[1]), int(run[2])
    return _key(stem.removesuffix(_SECOND_FILE)), 1


def _key(name: str) -> str:
    return name_key(portable_name(name))


def is_text(name: str) -> bool:
    return suffix_of(name) in TEXT_ENDINGS


def is_named_as_mask(trail: Trail) -> bool:
    *folders, name = trail
    is_marked = _MASK_ENDING.search(PurePosixPath(name).stem.removesuffix(".ome"))
    is_apart = any(name_key(folder) in ANNOTATION_FOLDERS for folder in folders)
    return suffix_of(name) in MASK_ENDINGS and bool(is_marked or is_apart)


def twin_folders(folder: Path, own: Sequence[str], others: Sequence[str]) -> Iterator[Path]:
    """The folders such as `masks/train` that mirror one such as `images/train`."""
    folder = folder.absolute()
    marked = next((f for f in (folder, *folder.parents[:2]) if name_key(f.name) in own), None)
    if marked:
        spellings = {form for name in others for form in (name, name.title(), name.upper())}
        twins = (marked.parent / name / folder.relative_to(marked) for name in sorted(spellings))
        # A file system that ignores letter case finds each folder three times.
        yield from {twin.stat().st_ino: twin for twin in twins if twin.is_dir()}.values()


def match(files: Sequence[Trail], slides: Sequence[Trail]) -> list[list[int]]:
    """For each file, the indices of the slides that it may be for. It takes exactly one.

    Folders count only to choose between namesakes, among the slides and among the files.
    """
    by_key: dict[str, list[int]] = defaultdict(list)
    for index, slide in enumerate(slides):
        for key in slide_keys(slide[-1]):
            by_key[key].append(index)
    matches: list[list[int]] = []
    claims: dict[int, dict[Trail, float]] = defaultdict(dict)
    for file in files:
        scores = {i: _nearness(file, slides[i]) for i in by_key.get(file_key(file[-1])[0], ())}
        matches.append([index for index, score in scores.items() if score == max(scores.values())])
        if len(matches[-1]) == 1:
            claims[matches[-1][0]][_home(file)] = max(scores.values())

    def is_best(file: Trail, slide: int) -> bool:
        own = claims[slide][_home(file)]
        return all(score < own for home, score in claims[slide].items() if home != _home(file))

    return [
        own if len(own) != 1 or is_best(f, own[0]) else []
        for f, own in zip(files, matches, strict=True)
    ]


def _home(trail: Trail) -> Trail:
    keys = map(_key, trail[:-1])
    return tuple(key for key in keys if key not in (*SLIDE_FOLDERS, *ANNOTATION_FOLDERS))


def _nearness(file: Trail, slide: Trail) -> float:
    """How many folders agree, from the innermost outwards."""
    ours, theirs = _home(file), _home(slide)
    if ours == theirs:
        return float("inf")
    agree = [a == b for a, b in zip(reversed(ours), reversed(theirs), strict=False)]
    return [*agree, False].index(False)
