"""Gathering the slides that people have outlined, with every check made before the long work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from histoloop.core.errors import InputError, quoted
from histoloop.core.grid import PixelSize
from histoloop.core.layers import MARKS, REVIEWED, Layer, name_key, spellings
from histoloop.core.progress import report
from histoloop.core.truth import Truth
from histoloop.formats.naming import mask_classes, with_names
from histoloop.jobs.options import Scale
from histoloop.store.case import Case
from histoloop.store.drawing import UNNAMED_CLASS, Drawing, read_drawing, with_labels_as_groups
from histoloop.store.local import LocalCase
from histoloop.store.trust import HOW_TO_REVIEW, Annotations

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
    for_scoring: bool = False,
) -> Outlined:
    """Read what is trusted on each slide. Without `layers`, all that people drew is a class."""
    special = (*MARKS, name_key(ignore))
    if marks := [name for name in layers if name_key(name) in special]:
        raise InputError(f"The layer {quoted(marks)} marks regions, and cannot be a class.")
    annotations, masks = [], list[Drawing]()
    for done, case in enumerate(cases, 1):
        annotations.append(_annotations(case, layers, names, ignore, masks))
        report("Reading annotations", done / len(cases))
    _complete_masks(masks)
    classes = list(layers) or spellings(n for slide in annotations for n in slide.class_names())
    if not classes and any(slide.has_unnamed for slide in annotations):
        classes = [UNNAMED_CLASS]
    if layers:
        _check_layers_exist(classes, annotations, every=need_every_layer)

    slides, left_out = [], {}
    for done, (case, found) in enumerate(zip(cases, annotations, strict=True), 1):
        claims = found.claims(classes)
        if not (reason := claims.why_unusable()):
            slide = scale.open(case)
            scale.warn_if_unused(slide)
            truth = claims.truth(slide.extent())
            if truth.region.area or (truth.lessons and not for_scoring):
                slides.append(OutlinedSlide(case, slide.pixel_size, truth))
            else:
                reason = _why_no_area(truth, ignore)
        if reason:
            left_out[case.name] = reason
        report("Checking slides", done / len(cases))
    if not slides:
        # The longest reason is the one that says what to do.
        name, reason = max(left_out.items(), key=lambda entry: len(entry[1]))
        where = " Annotations are read from a file of each slide's name, beside it or in masks/."
        hint = where * isinstance(cases[0], LocalCase)
        raise InputError(f"No slide has usable outlines. {name}: {reason}.{hint}")
    _tell_gaps(classes, slides, left_out)
    return Outlined(classes, slides, left_out)


def _why_no_area(truth: Truth, ignore: str) -> str:
    if truth.lessons:
        return f"it has corrections, but they alone cannot be scored; {HOW_TO_REVIEW}"
    return f"its {REVIEWED!r} and {ignore!r} layers leave no area to use; {HOW_TO_REVIEW}"


def _annotations(
    case: Case, classes: Sequence[str], names: Sequence[str], ignore: str, masks: list[Drawing]
) -> Annotations:
    """The drawings that come from masks are added to `masks`."""
    drawings = []
    for place, found in case.annotation_sets().items():
        layers = [
            with_labels_as_groups(layer, classes) for layer in with_names(place, found, names)
        ]
        drawings.append(drawing := read_drawing(place, layers, ignore=ignore))
        if not drawing.has_output and mask_classes(layers):
            masks.append(drawing)
    return Annotations(case.name, drawings)


def _complete_masks(masks: Sequence[Drawing]) -> None:
    """A mask that lacks a value says that the class is absent, as an empty layer does."""
    classes = spellings(layer.name for mask in masks for layer in mask.layers)
    for mask in masks:
        own = {layer.name for layer in mask.layers}
        mask.layers.extend(Layer(name) for name in classes if name not in own)


def _check_layers_exist(
    classes: Sequence[str], annotations: Sequence[Annotations], *, every: bool
) -> None:
    layers = [layer for slide in annotations for layer in slide.layers]
    groups = {shape.group for layer in layers for shape in layer.shapes} - {""}
    groups |= {UNNAMED_CLASS for slide in annotations if slide.has_unnamed}
    present = spellings([layer.name for layer in layers] + sorted(groups))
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
    scored = [slide for slide in slides if slide.truth.outlines]
    for name in classes:
        if lacking := [slide.case.name for slide in scored if name not in slide.truth.outlines]:
            log.warning(
                "%r is unknown on %s: no trusted layer outlines it. An empty layer says 'none'.",
                name,
                quoted(lacking),
            )
