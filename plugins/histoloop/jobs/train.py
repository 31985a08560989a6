"""Train a model on outlined slides."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from histoloop.core.errors import InputError, quoted
from histoloop.core.layers import name_key
from histoloop.core.threads import core_count
from histoloop.core.version import VERSION
from histoloop.inference.flow import check_scale
from histoloop.jobs.engines import start_engine
from histoloop.jobs.options import (
    Location,
    Mpp,
    Names,
    Scale,
    Source,
    Threads,
    cases_in,
    facts,
    job,
    name_list,
)
from histoloop.jobs.outlined import Outlined, gather
from histoloop.models.card import ModelCard, NetworkName, Training
from histoloop.models.file import Model, check_model_output, read_model
from histoloop.models.runtime import Device, resolve_device
from histoloop.slides.tissue import map_tissue
from histoloop.training.example import Example
from histoloop.training.planning import plan_model
from histoloop.training.recipe import Recipe
from histoloop.training.split import hold_out, slide_records

DEFAULT_MINUTES = 10
_DEFAULT_RECIPE = Recipe()
# Start-up of the interpreter, the last check and saving, then scoring per analysed megapixel.
_CLOSING_S, _SCORING_CORE_S_PER_MPX = 8, 0.5

log = logging.getLogger(__name__)


@job
def train(
    source: Source,
    *,
    output: Location,
    layers: Names = "",
    names: Names = "",
    minutes: Annotated[float, Field(gt=0)] | None = None,
    steps: Annotated[int, Field(ge=1)] | None = None,
    start_from: Location | None = None,
    network: NetworkName | None = None,
    table: Location | None = None,
    patient_key: str = "patient",
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    ignore_label: Annotated[str, Field(pattern=r"\S")] = "ignore",
    weights: Location | None = None,
    pretrained: bool = True,
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0,
    device: Device = "auto",
    threads: Threads | None = None,
    recipe: Recipe = _DEFAULT_RECIPE,
) -> ModelCard:
    """Learn to find the structures that are outlined on some slides.

    Some slides are held out, to choose the best weights and to score them. The model file is
    saved whenever it improves, so an interrupted run leaves its best model.

    Args:
        source: A folder of slides with their annotation files, or one slide.
        output: The model file to write.
        layers: The layers to learn, separated by commas. The default is all that hold areas.
        names: Names for nameless layers, in the order of the annotation files.
        minutes: The time for the whole job. The default is 10, unless --steps is given.
        steps: The number of training steps. On a processor, steps and seed fix the model.
        start_from: An earlier model to continue from. Its classes may differ.
        network: `small` (the default) suits any computer; `large` and `deeplab` need a GPU.
        table: A CSV file or workbook that gives each slide's patient.
        patient_key: The table's column, or the metadata key, that names the patient.
        mpp: The pixel size in µm, for slides that do not state one.
        override_mpp: Use --mpp even for slides that state a pixel size.
        ignore_label: The layer whose regions are left out of training.
        weights: A folder with the ImageNet weights, for computers without internet.
        pretrained: Start from ImageNet weights.
        seed: Fixes the held-out slides, the patches and the first weights.
        device: Where the network runs.
        threads: How many processor cores to use. The default is all.
    """
    started = time.monotonic()
    output, scale = Path(output), Scale(mpp, override_mpp)
    check_model_output(output)
    parent = _read_parent(start_from, output, network)
    earlier = parent.card if parent else None
    outlined = gather(
        cases_in(source),
        layers=name_list(layers, "--layers"),
        names=name_list(names, "--names"),
        ignore=ignore_label,
        scale=scale,
    )
    examples = _examples(outlined, scale, patient_key, table)
    training, held_out = hold_out(examples, outlined.classes, recipe.held_out, seed, earlier)
    record = Training(
        histoloop=VERSION,
        start=parent.sha256 if parent else "imagenet" if pretrained else "random",
        seed=seed,
        settings={"minutes": minutes, "steps": steps, **asdict(recipe)},
        slides=slide_records(training, held_out, earlier),
    )
    card = plan_model(training, outlined.classes, network, recipe.working_mpp, earlier, record)
    for example in examples:
        check_scale(example.name, example.pixel_size, card.mpp)
    log.info(
        "Learning %s at %.3g µm per pixel. Slides: %d to train on, %d held out.",
        *(quoted(card.class_names), card.mpp, len(training), len(held_out)),
    )

    device, threads = resolve_device(device), threads or core_count()
    scored = held_out or training[:3]
    deadline = None
    if minutes or not steps:
        deadline = _deadline(started, 60 * (minutes or DEFAULT_MINUTES), scored, card, threads)

    # torch takes seconds to load, so it waits until the input is known to be good.
    from histoloop.jobs.finishing import finish
    from histoloop.training.fitting import Budget, first_network, fit

    fit(
        first_network(card, recipe, parent=parent, weights=Path(weights) if weights else None),
        card,
        recipe,
        training=training,
        held_out=held_out,
        budget=Budget(steps, deadline),
        device=device,
        threads=threads,
        output=output,
    )
    model = read_model(output)
    engine = start_engine(model, device=device, threads=threads)
    return finish(model, engine, scored, held_out=bool(held_out))


def _read_parent(path: Location | None, output: Path, network: NetworkName | None) -> Model | None:
    if path is None:
        return None
    parent = read_model(path)
    if output.exists() and output.samefile(parent.path):
        raise InputError(
            f"Training would overwrite {path}, which it starts from. Choose another --output."
        )
    if network not in (None, parent.card.network):
        raise InputError(
            f"{path} has the {parent.card.network} network, so --network cannot be {network}."
        )
    return parent


def _examples(outlined: Outlined, scale: Scale, key: str, table: Location | None) -> list[Example]:
    cases = [slide.case for slide in outlined.slides]
    patients = facts(cases, key, table)
    # An unlisted slide could put one patient on both sides of the split.
    if (table or patients) and (unlisted := [c.name for c in cases if c.name not in patients]):
        raise InputError(f"{table or 'The metadata'} gives no {key!r} for {quoted(unlisted)}.")
    examples = [
        Example(
            slide.case.name,
            slide.case.fingerprint(),
            name_key(patients.get(slide.case.name, slide.case.name)),
            slide.pixel_size,
            slide.truth,
            partial(scale.open, slide.case),
        )
        for slide in outlined.slides
    ]
    if empty := [n for n in outlined.classes if not any(e.objects.get(n) for e in examples)]:
        raise InputError(
            f"The layer {quoted(empty)} has no outlined area to learn from. Points, lines, and "
            "outlines that are ignored or outside the reviewed regions do not count."
        )
    return examples


def _deadline(
    started: float, seconds: float, scored: Sequence[Example], card: ModelCard, threads: int
) -> float:
    """When to stop stepping, so that scoring fits in the budget too."""
    megapixels = 0.0
    for example in scored:
        tissue = map_tissue(example.open(), threads=threads)
        area = min(example.truth.region.area, tissue.possible.sum() * math.prod(tissue.cell))
        megapixels += area * example.pixel_size.area / card.mpp**2 / 1e6
    scoring = _SCORING_CORE_S_PER_MPX * megapixels / threads
    return started + seconds - min(seconds / 4, _CLOSING_S + scoring)
