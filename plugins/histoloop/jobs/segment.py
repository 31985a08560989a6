"""Outline structures on whole slides with a trained model."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from histoloop.core.errors import InputError, failures
from histoloop.core.grid import Window
from histoloop.core.layers import Layer
from histoloop.core.scope import Scope
from histoloop.inference.doubts import Doubts
from histoloop.inference.finds import Filters
from histoloop.inference.flow import check_scale, find_layers
from histoloop.inference.ground import Ground
from histoloop.inference.heatmaps import Heatmaps
from histoloop.inference.tiles import Engine
from histoloop.jobs.arguments import job
from histoloop.jobs.asks import Ask
from histoloop.jobs.engines import start_engine
from histoloop.jobs.limits import Everywhere, Limits, MissingLayer, Outside, Within
from histoloop.jobs.options import (
    Location,
    MinArea,
    MinConfidence,
    ModelFile,
    Mpp,
    OverrideMpp,
    Scale,
    Source,
    Threads,
    cases_in,
    load_model,
)
from histoloop.models.card import ALIGNMENT_PX
from histoloop.models.runtime import Device
from histoloop.slides.slide import Slide
from histoloop.slides.tissue import tissue_to_search
from histoloop.store.case import Case
from histoloop.store.provenance import Run, stamped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one slide."""

    slide: str
    status: Literal["segmented", "already done", "failed"]
    detail: str = ""
    """Where the result is, or what went wrong."""
    counts: dict[str, int] = field(default_factory=dict)


class SlidesFailed(InputError):
    """Some slides failed. The others were finished; `outcomes` has them all."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        self.outcomes = outcomes
        causes = [outcome.detail for outcome in outcomes if outcome.status == "failed"]
        super().__init__(failures(causes, len(outcomes), "slides"))


@dataclass(frozen=True)
class _Settings:
    """Everything but the model and the slide that decides the result."""

    scale: Scale
    filters: Filters
    region: tuple[float, float, float, float] | None
    heatmaps: bool
    doubtful_places: int
    skip_glass: bool
    limits: Limits


@job
def segment(
    source: Annotated[
        Source,
        Ask(
            "Slide",
            "Use the second button to choose a whole folder.",
            True,
            "slide",
            "inputImageFile",
        ),
    ],
    *,
    model: ModelFile,
    output: Annotated[Location | None, Ask(None, kind="folder")] = None,
    region: Annotated[
        tuple[float, float, float, float] | None,
        Ask("Region", "Draw a box, or leave this as it is for the whole slide.", kind="region"),
    ] = None,
    within: Within = "",
    outside: Outside = "",
    everywhere: Everywhere = False,
    heatmaps: Annotated[bool, Ask("Heatmaps", everyday=False, alias="save_heatmap")] = False,
    doubtful_places: Annotated[int, Field(ge=0, le=1000)] = 10,
    mpp: Mpp = None,
    override_mpp: OverrideMpp = False,
    min_area_um2: MinArea = None,
    min_confidence: MinConfidence = None,
    simplify_um: Annotated[
        Annotated[float, Field(ge=0)] | None, Ask("Smoothing, µm", everyday=False)
    ] = None,
    skip_glass: bool = True,
    tile_size: Annotated[int, Field(ge=64, le=4096, multiple_of=ALIGNMENT_PX)] | None = None,
    device: Device = "auto",
    threads: Threads = None,
) -> list[Outcome]:
    """Outline a model's classes on a slide, or on every slide in a folder.

    Each class becomes a layer: on the slide if that is on a server, and else in `<stem>.json`.
    What a person has changed or reviewed is never replaced. Slides that are already done are
    skipped, and one bad slide does not stop the others.

    Args:
        source: A slide, or a folder of slides.
        model: A model file made by `train`.
        output: The folder for the results of local slides. By default they go beside them.
        region: Only this box: left, top, width and height in the slide's pixels.
        within: Look only inside these layers, drawn or found, such as the cortex. The default is
            as the model was trained.
        outside: Look only outside these layers. The default is as the model was trained.
        everywhere: Do not keep to the layers that the model was trained within or outside.
        heatmaps: Also write each class's probability as a layer `<class>-heatmap`.
        doubtful_places: How many boxes to put where the model was least sure.
        mpp: The pixel size in µm, for slides that do not state one.
        override_mpp: Use --mpp even for slides that state a pixel size.
        min_area_um2: Drop smaller outlines. The default is the model's, for each class.
        min_confidence: Drop outlines with a lower mean probability. The default is the model's.
        simplify_um: How far an outline may move to save points. The default suits its size.
        skip_glass: Leave plain glass unread.
        tile_size: The side of a tile in working pixels. It changes speed and memory.
        device: Where the network runs.
        threads: How many processor cores to use. The default is all.

    Raises:
        SlidesFailed: After the other slides are done, if any slide failed.
    """
    if region and min(region[2:]) <= 0:
        raise InputError(
            "--region takes left, top, width and height; the last two must be positive."
        )
    filters = Filters(min_area_um2, min_confidence, simplify_um)
    scale, loaded = Scale(mpp, override_mpp), load_model(model)
    limits = Limits.of(within, outside, [] if everywhere else [loaded.card])
    limits.check_apart_from(loaded.card.class_names)
    settings = _Settings(scale, filters, region, heatmaps, doubtful_places, skip_glass, limits)
    cases = cases_in(source, output)
    engine = start_engine(loaded, device=device, threads=threads, tile_size=tile_size)

    run = Run(loaded.sha256, loaded.name, asdict(settings))
    log.info("Run %s, with %s.", run.id, loaded.name)

    outcomes = []
    for number, case in enumerate(cases, 1):
        outcome = _attempt(case, run, engine, settings)
        found = ", ".join(f"{count} {name}" for name, count in outcome.counts.items())
        log.info("[%d/%d] %s: %s", number, len(cases), case.name, found or outcome.status)
        outcomes.append(outcome)
    if any(outcome.status == "failed" for outcome in outcomes):
        raise SlidesFailed(outcomes)
    return outcomes


def _attempt(case: Case, run: Run, engine: Engine, settings: _Settings) -> Outcome:
    try:
        scope = settings.limits.scope(case.annotation_sets()) if settings.limits.names else None
        # A corrected cortex calls for a new run.
        key = run.key(case.fingerprint() + (scope.digest if scope else ""))
        if place := case.finished(key):
            return Outcome(case.name, "already done", place)
        slide = settings.scale.open(case)
        settings.scale.warn_if_unused(slide)
        check_scale(slide.name, slide.pixel_size, engine.card.mpp)
        area = _area(slide, settings.region)
        layers = _segment_slide(slide, area, scope, engine, settings)
        within = scope.within if scope else None
        place = case.save_results(stamped(layers, run, job=key, area=area, within=within))
    except MissingLayer as error:
        return Outcome(case.name, "failed", f"{case.name}: {error}. --everywhere lifts the limit.")
    except InputError as error:
        return Outcome(case.name, "failed", str(error))
    except Exception as error:
        # Not the user's to fix, so the traceback is kept; the other slides still get their turn.
        log.exception("%s failed unexpectedly.", case.name)
        return Outcome(case.name, "failed", f"{case.name}: {error!r}")
    finally:
        case.release()
    counts = {layer.name: len(layer.shapes) for layer in layers[: len(engine.card.classes)]}
    return Outcome(case.name, "segmented", place, counts)


def _segment_slide(
    slide: Slide, area: Window, scope: Scope | None, engine: Engine, settings: _Settings
) -> list[Layer]:
    """The classes' layers come first."""
    tissue = tissue_to_search(slide, area, skip_glass=settings.skip_glass, threads=engine.threads)
    extras: list[Heatmaps | Doubts] = []
    if settings.heatmaps:
        extras.append(Heatmaps(engine.card, slide.pixel_size, area))
    if settings.doubtful_places:
        extras.append(Doubts(engine.card, slide.pixel_size, area, settings.doubtful_places))
    ground = Ground(area, tissue, scope)
    layers = find_layers(slide, engine, ground, settings.filters, [e.add for e in extras])
    return layers + [layer for extra in extras for layer in extra.layers()]


def _area(slide: Slide, region: tuple[float, float, float, float] | None) -> Window:
    extent = slide.extent()
    if region is None:
        return extent
    left, top, width, height = region
    area = Window.around(left, top, left + width, top + height).within(extent)
    if area.is_empty:
        raise InputError(
            f"--region lies outside {slide.name} ({extent.width} by {extent.height} pixels)."
        )
    return area
