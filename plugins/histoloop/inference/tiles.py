"""Reading tissue and running the network on it, a few tiles ahead of the consumer."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from histoloop.core.arrays import Floats, Mask
from histoloop.core.grid import Window
from histoloop.core.progress import report
from histoloop.core.threads import prefetch
from histoloop.inference.ground import Ground, samples_of
from histoloop.models.card import ALIGNMENT_PX, Head, ModelCard
from histoloop.models.runtime import Predictor
from histoloop.outlines.depth import partition
from histoloop.slides.slide import Slide

_GLASS_LOGIT = 12
# Each new input shape costs the runtime a set-up, so tiles shrink in coarse steps.
_HUG_PX = 128


@dataclass(frozen=True)
class Tile:
    """The network's answer on part of the slide's grid of samples."""

    window: Window
    logits: Floats
    """[channel, row, column], in the card's order."""
    probabilities: Floats
    """[class, row, column]."""
    objects: Mapping[Head, Mask] = field(default_factory=dict)
    """For each head whose objects touch, their samples, without the walls between them."""


@dataclass(frozen=True)
class Engine:
    """A loaded model, and how to spread its work."""

    card: ModelCard
    predictor: Predictor
    threads: int
    tile_px: int

    @property
    def sample_um(self) -> float:
        return self.card.mpp * self.card.stride


def sample_windows(slide: Slide, engine: Engine, area: Window) -> list[Window]:
    """The tiles of a level-0 area in row order, on the grid of samples."""
    side = engine.tile_px // engine.card.stride
    return list(samples_of(area, slide.pixel_size.span(engine.sample_um)).tiles(side, side))


def predict_tiles(slide: Slide, engine: Engine, ground: Ground) -> Generator[Tile, None, None]:
    """Yield, in row order, the tiles that hold any of the ground. The rest reads as background."""
    wanted = partial(ground.wanted, span=slide.pixel_size.span(engine.sample_um))

    def predict(window: Window) -> Tile:
        return _predict(slide, engine, window, wanted(window))

    windows = [own for own in sample_windows(slide, engine, ground.area) if wanted(own).any()]
    report(slide.name, 0)
    # One thread more reads the next tile while the others wait for the network.
    with closing(prefetch(predict, windows, threads=engine.threads + 1)) as tiles:
        for done, tile in enumerate(tiles, 1):
            yield tile
            report(slide.name, done / len(windows))
    report(slide.name, 1)


def _predict(slide: Slide, engine: Engine, window: Window, wanted: Mask) -> Tile:
    card = engine.card
    core = _hug(window, wanted, card.stride)
    seen = core.grown(card.halo_px // card.stride)
    answer = engine.predictor(slide.read(seen.scaled(card.stride, card.stride), card.mpp))

    objects = {head: np.zeros(wanted.shape, bool) for head in card.depth_channels}
    for head, channels in card.head_channels():
        if head.touching:
            inside = margin(answer, range(channels.start + 1, channels.stop), [channels.start]) > 0
            depth = (1 + np.tanh(answer[card.depth_channels[head]] / 2)) / 2
            objects[head][core.slices(window)] = partition(inside, depth)[core.slices(seen)]

    logits = np.zeros((card.channel_count, *wanted.shape), np.float32)
    logits[:, *core.slices(window)] = answer[:, *core.slices(seen)]
    logits *= wanted
    probabilities = np.empty((len(card.classes), *wanted.shape), np.float32)
    for head, channels in card.head_channels():
        logits[channels.start, ~wanted] = _GLASS_LOGIT
        odds = np.exp(logits[channels] - logits[channels].max(axis=0))
        probabilities[list(head.classes)] = odds[1:] / odds.sum(axis=0)
    return Tile(window, logits, probabilities, objects)


def margin(logits: Floats, own: Iterable[int], rivals: Iterable[int]) -> Floats:
    """The log-odds of some channels together, against the best of their rivals."""
    together = reduce(np.logaddexp, (logits[channel] for channel in own))
    best = reduce(np.maximum, (logits[channel] for channel in rivals))
    return np.asarray(together - best, np.float32)


def _hug(window: Window, wanted: Mask, stride: int) -> Window:
    """The aligned part of a tile that covers its wanted samples."""
    alignment, step = ALIGNMENT_PX // stride, _HUG_PX // stride

    def cover(axis: int) -> tuple[int, int]:
        used = np.asarray(wanted.any(axis=axis))
        places = np.flatnonzero(used)
        start = int(places[0]) // alignment * alignment
        length = min(len(used), -(-(int(places[-1]) + 1 - start) // step) * step)
        start = min(start, len(used) - length)
        return start, start + length

    (left, right), (top, bottom) = cover(axis=0), cover(axis=1)
    return Window(window.left + left, window.top + top, window.left + right, window.top + bottom)
