"""What Aperio's and HALO's files share: layers of regions, some of them negative."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from histoloop.core.arrays import Coordinates
from histoloop.core.layers import IGNORE, Layer
from histoloop.formats.context import Notes
from histoloop.formats.shapes.holes import with_holes
from histoloop.formats.shapes.pieces import Piece
from histoloop.formats.shapes.sketches import Sketch, finished
from histoloop.formats.syntax.colours import from_windows
from histoloop.formats.syntax.xml_text import Element


class Regions:
    """One layer's regions, gathered until its element ends."""

    def __init__(self) -> None:
        self._positive: list[Sketch] = []
        self._negative: list[Sketch] = []

    def add(self, region: Element, sketch: Sketch) -> None:
        is_hole = region.get("NegativeROA", "").lower() in ("1", "true")
        (self._negative if is_hole else self._positive).append(sketch)

    def layer(self, annotation: Element, name: str, notes: Notes) -> Layer:
        layer = Layer(
            name,
            colour=from_windows(annotation.get("LineColor", "")),
            is_visible=annotation.get("Visible", "").lower() not in ("0", "false"),
        )
        layer = replace(layer, shapes=finished(self._positive))
        if not (holes := finished(self._negative)):
            return layer
        if not layer.shapes:
            notes.count(
                f"Put negative regions that are alone in a layer in the group {IGNORE!r}", layer
            )
            return replace(layer, shapes=tuple(replace(hole, group=IGNORE) for hole in holes))
        (layer,), unused = with_holes([layer], holes)
        for hole in unused:
            notes.count("Dropped negative regions that cut no outline of their layer", layer, hole)
        for hole in holes:
            if hole.label or hole.properties:
                notes.count("Dropped the labels and properties of holes", layer, hole)
        return layer


def with_negatives(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, bool]]:
    """Each piece and then its holes, with whether it is one."""
    for piece in pieces:
        yield piece, False
        for hole in piece.holes:
            yield Piece("area", hole, (), piece.shape), True


def corners(piece: Piece, kinds: Sequence[str]) -> Coordinates:
    """The piece's points; of these kinds of figure, only two opposite corners."""
    return piece.points[:3:2] if piece.kind in kinds else piece.points
