"""Noticing work that a consensus has not seen. Digests survive copying, and times do not."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from histoloop.core.layers import HINTS, Layer, Shape, name_key
from histoloop.formats.naming import is_numbered
from histoloop.store.drawing import as_outlines, class_keys, class_of, take_reviews
from histoloop.store.provenance import (
    are_untouched,
    digest,
    is_model_output,
    removed_finds,
    shape_digests,
)
from histoloop.store.raters.consensus_layers import CONSENSUS, class_and_role, listed, stamp_of
from histoloop.store.raters.names import without_rater

CHANGED_IN = "changed_in"
"""The key in a consensus's stamp that says where the later work is. It is never stored."""
_MOST_NAMED = 4


def work_digests(layers: Iterable[Layer]) -> list[str]:
    return [_digest(layer) for layer in map(as_outlines, layers) if _is_work(layer)]


def noting_changes(layers: Sequence[Layer], work: Mapping[str, Sequence[Layer]]) -> list[Layer]:
    """The layers, with each consensus among them told where `work` has changed since.

    A layer that is gone is no change: it may only be hidden from this user.
    """
    known = {stamp_of(layer).get("run"): layer for layer in layers if "seen" in stamp_of(layer)}
    if not known:
        return list(layers)
    present = [
        (p, _digest(la), la) for p in work for la in map(as_outlines, work[p]) if _is_work(la)
    ]
    unseen = {run: _unseen(present, listed(layer, "seen")) for run, layer in known.items()}

    def noted(layer: Layer) -> Layer:
        later = unseen.get(stamp_of(layer).get("run"), ())
        # Of equal layers, any may be the new one.
        places = dict.fromkeys(place for place, own in later if _may_bear_on(layer, own))
        place = " or ".join(list(places)[:_MOST_NAMED])
        stamp = {**stamp_of(layer), CHANGED_IN: place}
        return replace(layer, attributes={**layer.attributes, CONSENSUS: stamp}) if place else layer

    return list(map(noted, layers))


def _unseen(present: Sequence[tuple[str, str, Layer]], seen: list[str]) -> list[tuple[str, Layer]]:
    """All empty layers have one digest, so the number of each counts."""
    extra = Counter(mark for _, mark, _ in present) - Counter(seen)
    return [(place, layer) for place, mark, layer in present if mark in extra]


def _is_work(layer: Layer) -> bool:
    if is_model_output(layer):
        with suppress(ValueError):
            return not all(are_untouched(layer.shapes)) or bool(removed_finds(layer))
    return not class_and_role(layer)[1] and name_key(layer.name) not in HINTS


def _digest(layer: Layer) -> str:
    """Formats differ in whether a shape's group repeats its layer's name."""
    groups = {s.group: class_of(s, layer) for s in {s.group: s for s in layer.shapes}.values()}
    own = {group: name if name == group != layer.name else "" for group, name in groups.items()}
    return digest(sorted(shape_digests([Shape(s.geometry, own[s.group]) for s in layer.shapes])))


def _may_bear_on(consensus: Layer, layer: Layer) -> bool:
    names = (str(stamp_of(consensus).get("class")), *listed(consensus, "from"))
    plain, _ = without_rater(layer)
    return bool(
        {*class_keys(plain), name_key(layer.name)} & set(map(name_key, names))
        or take_reviews([plain])[0] is not None
        or is_numbered(layer.name)
        or layer.is_bare_value
    )
