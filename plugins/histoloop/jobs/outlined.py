"""Gathering the slides that people have outlined, with every check made before the long work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from histoloop.core.errors import InputError, quoted
from histoloop.core.grid import PixelSize
from histoloop.core.layers import name_key
from histoloop.core.progress import report
from histoloop.core.truth import Truth
from histoloop.jobs.options import Scale
from histoloop.store.case import Case
from histoloop.store.drawing import REVIEWED, read_drawing, with_names
from histoloop.store.trust import Annotations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutlinedSlide:
    case: Case
    pixel_size: PixelSize
    truth: Truth


@dataclass(frozen=True)
class Outlined:
    classes: list[str]
    slides: list[OutlinedSlide]
    left_out: dict[str, str]


def gather(
    cases: Sequence[Case],
    *,
    layers: Sequence[str],
    names: Sequence[str],
    ignore: str,
    scale: Scale,
    need_every_layer: bool = True,
) -> Outlined:
    """Read what is trusted on each slide. Without `layers`, every layer with areas is a class."""
    if special := [name for name in layers if name_key(name) in (REVIEWED, name_key(ignore))]:
        raise InputError(f"The layer {quoted(special)} marks regions, and cannot be a class.")
    annotations = [_annotations(case, names, ignore) for case in cases]
    classes = list(layers) or _spellings([n for slide in annotations for n in slide.class_names()])
    reasons = [slide.why_unusable(classes) for slide in annotations]
    if layers:
        _check_layers_exist(classes, annotations, every=need_every_layer)

    slides, left_out = [], {}
    for done, (case, found, reason) in enumerate(zip(cases, annotations, reasons, strict=True), 1):
        if not reason:
            slide = scale.open(case)
            scale.warn_if_unused(slide)
            truth = found.truth(classes, slide.extent())
            if truth.region.area:
                slides.append(OutlinedSlide(case, slide.pixel_size, truth))
            else:
                reason = f"its {REVIEWED!r} and {ignore!r} layers leave no area to use"
        if reason:
            left_out[case.name] = reason
        report("Checking slides", done / len(cases))
    if not slides:
        name, reason = next(iter(left_out.items()))
        raise InputError(
            f"No slide has usable outlines. {name}: {reason}. Annotations are read from the "
            ".xml or .json file that has the slide's name and lies beside it."
        )
    _tell_gaps(classes, slides, left_out)
    return Outlined(classes, slides, left_out)


def _annotations(case: Case, names: Sequence[str], ignore: str) -> Annotations:
    drawings = [
        read_drawing(place, with_names(place, layers, names), ignore=ignore)
        for place, layers in case.annotation_sets().items()
    ]
    return Annotations(case.name, drawings)


def _spellings(names: Sequence[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())


def _check_layers_exist(
    classes: Sequence[str], annotations: Sequence[Annotations], *, every: bool
) -> None:
    layers = [layer for slide in annotations for layer in slide.layers]
    groups = {shape.group for layer in layers for shape in layer.shapes} - {""}
    present = _spellings([layer.name for layer in layers] + sorted(groups))
    missing = [name for name in classes if name_key(name) not in set(map(name_key, present))]
    if present and missing and (every or len(missing) == len(classes)):
        hint = " Nameless layers need --names." if "" in present else ""
        raise InputError(
            f"No slide has a layer called {quoted(missing)}. "
            f"The slides' layers are: {quoted(filter(None, present))}.{hint}"
        )


def _tell_gaps(
    classes: Sequence[str], slides: Sequence[OutlinedSlide], left_out: dict[str, str]
) -> None:
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name, why in left_out.items() if why == reason]
        log.warning("Left out %s: %s.", quoted(names), reason)
    for name in classes:
        if lacking := [slide.case.name for slide in slides if name not in slide.truth.outlines]:
            log.warning(
                "%r is unknown on %s: no trusted layer outlines it. An empty layer says 'none'.",
                name,
                quoted(lacking),
            )
