"""Which annotation file belongs to which slide, by their names."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TypeAlias

from histoloop.core.errors import quoted
from histoloop.core.files import portable_name
from histoloop.core.layers import name_key
from histoloop.formats.annotations import MASK_ENDINGS, TEXT_ENDINGS
from histoloop.slides.companions import PICTURE_SUFFIXES, SLIDE_SUFFIXES, suffix_of

Trail: TypeAlias = tuple[str, ...]
"""A name with the folders that lead to it. On a server, each may hold any letter."""

SLIDE_FOLDERS = ("images", "imgs", "slides")
ANNOTATION_FOLDERS = ("masks", "labels", "annotations")
CONSENSUS_FILE = ".consensus"

_KINDS_OF_FOLDER = {
    *SLIDE_FOLDERS,
    *ANNOTATION_FOLDERS,
    "svs",
    "wsi",
    "wsis",
    "xml",
    "xmls",
    "json",
}
_SCAN, _PICTURE, _MASK = range(3)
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
    return _key(stem.removesuffix(_SECOND_FILE).removesuffix(CONSENSUS_FILE)), 1


def _key(name: str) -> str:
    return name_key(portable_name(name))


def is_text(name: str) -> bool:
    return suffix_of(name) in TEXT_ENDINGS


def is_named_as_mask(trail: Trail) -> bool:
    *folders, name = trail
    is_marked = _MASK_ENDING.search(PurePosixPath(name).stem.removesuffix(".ome"))
    is_apart = any(name_key(folder) in ANNOTATION_FOLDERS for folder in folders)
    return suffix_of(name) in MASK_ENDINGS and bool(is_marked or is_apart)


def true_slides(trails: Sequence[Trail]) -> list[int]:
    """The indices of the images that are neither a mask nor a thumbnail of another."""
    kinds = [
        _MASK
        if is_named_as_mask(t)
        else _PICTURE
        if suffix_of(t[-1]) in PICTURE_SUFFIXES
        else _SCAN
        for t in trails
    ]
    keys = [
        (own_folders(t), file_key(t[-1])[0] if k == _MASK else _key(slide_stem(t[-1])))
        for t, k in zip(trails, kinds, strict=True)
    ]
    best: dict[tuple[Trail, str], int] = {}
    for key, kind in zip(keys, kinds, strict=True):
        best[key] = min(kind, best.get(key, kind))
    # A folder called `annotations` may well hold slides, but one called `masks` does not.
    return [i for i, t in enumerate(trails) if kinds[i] == best[keys[i]] and not is_surely_mask(t)]


def is_surely_mask(trail: Trail) -> bool:
    return is_named_as_mask(trail) and ANNOTATION_FOLDERS[0] in map(name_key, trail[:-1])


def match(files: Sequence[Trail], slides: Sequence[Trail]) -> list[int | str]:
    """For each file, the index of its slide, or why it has none.

    Their folders have to agree as far as both have any. Of namesakes, the nearest pair is taken.
    """
    by_key: dict[str, list[int]] = defaultdict(list)
    for index, slide in enumerate(slides):
        for key in slide_keys(slide[-1]):
            by_key[key].append(index)
    chosen = [_nearest(file, by_key.get(file_key(file[-1])[0], ()), slides) for file in files]
    claims: dict[int, dict[Trail, float]] = defaultdict(dict)
    for file, own in zip(files, chosen, strict=True):
        if isinstance(own, int):
            claims[own][own_folders(file)] = _nearness(file, slides[own])

    def checked(file: Trail, own: int | str) -> int | str:
        rivals = claims[own] if isinstance(own, int) else {}
        if any(
            home != own_folders(file) and near >= rivals[own_folders(file)]
            for home, near in rivals.items()
        ):
            return "a file in another folder has its name too; give only one folder"
        return own

    return list(map(checked, files, chosen))


def _nearest(file: Trail, namesakes: Sequence[int], slides: Sequence[Trail]) -> int | str:
    if not namesakes:
        return "no slide has its name"
    scores = {index: _nearness(file, slides[index]) for index in namesakes}
    best = [index for index, score in scores.items() if score == max(scores.values())]
    names = quoted("/".join(slides[index]) for index in best)
    if scores[best[0]] < 0:
        return f"its folder is not that of {names}, so it may be another case's"
    return best[0] if len(best) == 1 else f"it could be for {names}"


def own_folders(trail: Trail) -> Trail:
    """The keys of the folders that say more than what kind of file is in them."""
    return tuple(key for key in map(_key, trail[:-1]) if key not in _KINDS_OF_FOLDER)


def _nearness(file: Trail, slide: Trail) -> float:
    """How many folders agree, from the innermost outwards. It is negative if any two differ."""
    ours, theirs = own_folders(file), own_folders(slide)
    if ours == theirs:
        return math.inf
    agree = [a == b for a, b in zip(reversed(ours), reversed(theirs), strict=False)]
    return len(agree) if all(agree) else -1
