"""Reading a slide's consensus. Where a class has one, it stands in for all other outlines."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import shapely
from shapely import Geometry

from histoloop.core.errors import quoted
from histoloop.core.geometry import as_area, merged
from histoloop.core.layers import IGNORE, MARKS, Layer, Shape, has_group, name_key
from histoloop.formats.naming import with_names
from histoloop.store.drawing import EVERYWHERE, Drawing, areas_of, class_keys, class_of
from histoloop.store.provenance import is_model_output
from histoloop.store.raters import consensus_layers as stored
from histoloop.store.raters.consensus_layers import AGREED, DISPUTED, class_and_role, stamp_of
from histoloop.store.raters.names import without_rater

CLUSTER = "cluster"

# For a consensus of points that has lost its attributes.
_REACH_PX = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Consensus:
    name: str
    shapes: list[Shape]
    area: Geometry
    """Where these are all: enough people looked, and nothing is disputed."""
    reach_px: float

    def drawing(self, slide: str) -> Drawing:
        """For training and scoring. An object that has only a point is no background."""
        points = [shape.geometry for shape in self.shapes if not shape.geometry.area]
        outlines = tuple(shape for shape in self.shapes if shape.geometry.area)
        agreed = _less(self.area, _grown(points, self.reach_px), areas_of(outlines))
        layer = Layer(self.name, outlines or tuple(self.shapes))
        return Drawing(f"{slide} (consensus)", [layer], [], None, [], False, [], False, agreed)


def take_consensus(
    slide: str, sets: Mapping[str, Sequence[Layer]], classes: Sequence[str], names: Sequence[str]
) -> tuple[list[Consensus], dict[str, list[Layer]]]:
    """Split off each class's consensus, and drop the raters' outlines that it stands for."""
    layers = [layer for own in sets.values() for layer in own]
    indices = stored.by_class(layers)
    chosen = set(map(name_key, classes))
    found, covered = [], set[str]()
    for own in ([layers[index] for index in own] for own in indices.values()):
        if consensus := _read(slide, own):
            title = f"{consensus.name} {AGREED}"
            found.append(replace(consensus, name=title) if name_key(title) in chosen else consensus)
            covered |= {name_key(str(name)) for la in own for name in _listed(la, "from")}
            covered.add(name_key(consensus.name))
    ours = {id(layers[index]) for own in indices.values() for index in own}
    rest = {place: [la for la in own if id(la) not in ours] for place, own in sets.items()}
    rivals = _rivals(slide, [la for own in rest.values() for la in own], covered, chosen)
    rest = {
        place: [left for la in own if (left := _unsettled(la, covered, rivals, chosen))]
        for place, own in rest.items()
    }
    return _named(slide, found, names), rest


def _read(slide: str, layers: Sequence[Layer]) -> Consensus | None:
    """Of several runs, one that a person corrected, or else the latest."""
    runs: dict[str, list[Layer]] = {}
    for layer in layers:
        runs.setdefault(str(stamp_of(layer).get("run", "")), []).append(layer)
    # A layer that a person named so adds to ours, or is a consensus by itself.
    by_hand = runs.pop("", [])
    whole = [run for run in runs.values() if any(class_and_role(la)[1] == AGREED for la in run)]
    own = by_hand + max(
        whole, key=lambda run: (_is_corrected(run), str(stamp_of(run[0]).get("made"))), default=[]
    )
    name = next((name for name, role in map(class_and_role, own) if role == AGREED), None)
    if name is None:
        return None
    stamp = stamp_of(own[-1])
    reach = stamp["reach_px"] if isinstance(stamp.get("reach_px"), int | float) else _REACH_PX
    if not _is_corrected(own) and len(own) != stamp.get("parts"):
        message = "%s: the consensus on %r has lost a layer, and is not used. Compare raters again."
        log.warning(message, slide, name)
        return Consensus(name, [], shapely.Polygon(), reach)
    agreed: list[Shape] = []
    unknown: list[Geometry] = []
    for layer in own:
        for shape in layer.shapes:
            if _is_agreed(shape, layer, name_key(name)):
                agreed.append(replace(shape, group=""))
            else:
                unknown.append(shape.geometry)
    return Consensus(
        name, agreed, _less(EVERYWHERE, _grown(unknown, reach), areas_of(agreed)), reach
    )


def _is_corrected(layers: Sequence[Layer]) -> bool:
    return not all(map(stored.is_untouched, layers))


def _is_agreed(shape: Shape, layer: Layer, key: str) -> bool:
    """People settle a dispute by moving the shape to the other group."""
    group = name_key(shape.group)
    if group in (key, f"{key} {AGREED}"):
        return True
    return class_and_role(layer)[1] == AGREED and group not in (IGNORE, f"{key} {DISPUTED}")


def _grown(geometries: Sequence[Geometry], reach_px: float) -> list[Geometry]:
    return [own if own.area else own.buffer(reach_px, quad_segs=4) for own in geometries]


def _less(area: Geometry, unknown: Sequence[Geometry], agreed: Sequence[Geometry]) -> Geometry:
    if not unknown:
        return area
    near = set(shapely.STRtree(agreed).query(unknown)[1].tolist())
    return as_area(area - (merged(unknown) - merged([agreed[index] for index in near])))


def _listed(layer: Layer, key: str) -> list[object]:
    return own if isinstance(own := stamp_of(layer).get(key), list) else []


def _rivals(slide: str, layers: Sequence[Layer], covered: set[str], chosen: set[str]) -> set[str]:
    """The layers of several named raters that have no consensus. None of them is the truth."""
    by_class: dict[str, dict[str, str]] = {}
    for layer in layers:
        plain, _ = without_rater(replace(layer, shapes=()))
        if plain.name != layer.name:
            by_class.setdefault(name_key(plain.name), {})[name_key(layer.name)] = layer.name
    rivals = {key: own for key, own in by_class.items() if len(own) > 1}
    for key, own in rivals.items():
        if key not in (*covered, *MARKS, IGNORE) and not chosen & own.keys():
            message = "%s: %s were passed over. Compare the raters first, to get their consensus."
            log.warning(message, slide, quoted(own.values()))
    return {name for own in rivals.values() for name in own}


def _unsettled(layer: Layer, covered: set[str], rivals: set[str], chosen: set[str]) -> Layer | None:
    """What a layer says of the classes that have no consensus."""
    key = name_key(layer.name)
    if is_model_output(layer) or (key in chosen and without_rater(layer)[0].name != layer.name):
        return layer
    if key in rivals:
        return None
    layer, _ = without_rater(layer)
    if not covered or not covered & {key, *class_keys(layer)}:
        return layer

    def is_settled(shape: Shape) -> bool:
        is_plain = not has_group(shape) or name_key(shape.group) == CLUSTER
        return name_key(class_of(replace(shape, group="") if is_plain else shape, layer)) in covered

    settled = {group for group, s in {s.group: s for s in layer.shapes}.items() if is_settled(s)}
    shapes = tuple(shape for shape in layer.shapes if shape.group not in settled)
    return replace(layer, shapes=shapes) if shapes else None


def _named(slide: str, found: Sequence[Consensus], names: Sequence[str]) -> list[Consensus]:
    """Raters' masks and nameless layers may have been compared without names."""
    layers = [Layer(own.name, description=str(index)) for index, own in enumerate(found)]
    renamed = (layer for layer in with_names(slide, layers, names) if layer.description)
    return [replace(found[int(layer.description)], name=layer.name) for layer in renamed]
