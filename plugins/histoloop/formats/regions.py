"""What Aperio's and HALO's files share: layers of regions, some of them negative."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from histoloop.core.arrays import Coordinates
from histoloop.core.layers import Layer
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
        whole = replace(layer, shapes=finished(self._positive))
        return with_holes(whole, finished(self._negative), notes)


def with_negatives(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, bool]]:
    """Each piece and then its holes, with whether it is one."""
    for piece in pieces:
        yield piece, False
        for hole in piece.holes:
            yield Piece("area", hole, (), piece.shape), True


def corners(piece: Piece, kinds: Sequence[str]) -> Coordinates:
    """The piece's points; of these kinds of figure, only two opposite corners."""
    return piece.points[:3:2] if piece.kind in kinds else piece.points
