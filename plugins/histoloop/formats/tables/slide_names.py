"""Which slide a person means by a name in a table."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from histoloop.core.layers import name_key

_ANY_ENDING = re.compile(r"(\.ome)?\.[a-z][a-z0-9]{1,5}$")
# Stricter, because what follows a dot in a cell may be part of the name, as in `m1.left`.
_IMAGE_ENDING = re.compile(r"(\.ome)?\.(svs|tiff?|ndpi|scn|mrxs|czi|vsi|bif|dcm|png|jpe?g)$")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


class Match(NamedTuple):
    looseness: int
    """0 for the very name, and more for each liberty that was taken."""
    slides: list[str]

    @property
    def has_ending(self) -> bool:
        return self.looseness <= 1

    @property
    def is_loose(self) -> bool:
        return self.looseness == len(_FORMS)


def _bare(name: str, ending: re.Pattern[str]) -> str:
    """A spreadsheet turns 007 into 7, and a converted slide has another ending."""
    stem = ending.sub("", name)
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(stem)) else stem


# How a slide's file name and a cell's are written to be compared, from strict to loose.
_FORMS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (lambda slide: _ANY_ENDING.sub("", slide), str),
    (lambda slide: _bare(slide, _ANY_ENDING), lambda cell: _bare(cell, _IMAGE_ENDING)),
]


class SlideNames:
    """Finds slides named in any letter case, with or without their endings and folders."""

    def __init__(self, slides: Sequence[str]) -> None:
        self._parts = {slide: _parts(slide) for slide in slides}
        self._known: dict[tuple[int, str], list[str]] = {}
        for slide, parts in self._parts.items():
            for looseness, (form, _) in enumerate(_FORMS, 1):
                self._known.setdefault((looseness, form(parts[0])), []).append(slide)

    def match(self, cell: str) -> Match | None:
        """The slides that fit best. More than one means that the name is ambiguous."""
        if cell in self._parts:
            return Match(0, [cell])
        name, *folders = _parts(cell)
        for looseness, (_, form) in enumerate(_FORMS, 1) if name else ():
            named = self._known.get((looseness, form(name)), [])
            # Either side may have more folders, but `week 4/a` is never `week 8/a`.
            if fitting := [s for s in named if _agree(folders, self._parts[s][1:])]:
                return Match(looseness, _closest(fitting, folders, self._parts))
        return None


def _closest(slides: list[str], folders: list[str], parts: dict[str, list[str]]) -> list[str]:
    """Of `a` and `left/a`, the cell `left/a` means the second."""
    shared = {slide: min(len(folders), len(parts[slide]) - 1) for slide in slides}
    most = max(shared.values())
    return [slide for slide in slides if shared[slide] == most]


def _agree(folders: Sequence[str], others: Sequence[str]) -> bool:
    return all(one == other for one, other in zip(folders, others, strict=False))


def _parts(name: str) -> list[str]:
    """The file's name, and then its folders from the innermost."""
    parts = name_key(name).replace("\\", "/").split("/")
    return [part for part in reversed(parts) if part != "."] or [""]
