"""The training loop: spend a budget, and save each set of weights that is the best so far."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch

from histoloop.core.errors import InputError
from histoloop.core.progress import report
from histoloop.core.threads import prefetch
from histoloop.models.card import ModelCard
from histoloop.models.export import save_network
from histoloop.models.file import Model, keep_previous
from histoloop.models.networks import Network, build_network
from histoloop.models.weights import continued_network, pretrained_network
from histoloop.training.example import Example
from histoloop.training.gaps import Gaps
from histoloop.training.learner import Learner
from histoloop.training.patches import Batch, Patches
from histoloop.training.reading import SlideCache
from histoloop.training.recipe import Recipe

_CHECKS = (0.05, 0.25, 0.5, 0.7, 0.85)
_LONGEST_UNSAVED_S, _LONGEST_UNSAVED_STEPS = 300, 1000
_CHECK_PATCHES = 192
# A few held-out slides cannot resolve less than this, and later weights have learned longer.
_TIE = 0.015
# More threads than this only queue for Python's lock.
_MOST_READERS = 4
_STAGE = "Training"


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever of the two comes first."""

    steps: int | None
    deadline: float | None
    """On the clock of `time.monotonic`."""

    def spent(self, steps: int, started: float) -> float:
        shares = [steps / self.steps] if self.steps else []
        if self.deadline is not None:
            shares.append((time.monotonic() - started) / max(1e-3, self.deadline - started))
        return min(1.0, max(shares))


@dataclass
class _Keeper:
    """Without held-out slides, the latest weights are the best that can be known."""

    learner: Learner
    card: ModelCard
    output: Path
    on_save: Callable[[], None]
    batches: Sequence[Batch]
    best: float = -1.0
    checked_step: int = 0
    checked_at: float = field(default_factory=time.monotonic)

    def check(self) -> None:
        if self.learner.steps == self.checked_step:
            return
        quality = self.learner.quality(self.batches) if self.batches else 0.0
        if quality >= self.best - _TIE:
            card = self.card.with_training({"steps": self.learner.steps})
            save_network(self.output, card, self.learner.network)
            self.best = max(self.best, quality)
            self.on_save()
        self.checked_step, self.checked_at = self.learner.steps, time.monotonic()


def first_network(
    card: ModelCard, recipe: Recipe, *, parent: Model | None, weights: Path | None
) -> Network:
    assert card.training
    torch.manual_seed(card.training.seed)
    if parent:
        return continued_network(card, parent, reset_last_layer=recipe.init_last_layer)
    if card.training.start == "imagenet":
        return pretrained_network(card, weights)
    return build_network(card.network, card.channel_count, card.stride)


def fit(
    network: Network,
    card: ModelCard,
    recipe: Recipe,
    *,
    training: Sequence[Example],
    held_out: Sequence[Example],
    budget: Budget,
    device: str,
    threads: int,
    output: Path,
    on_save: Callable[[], None],
) -> dict[str, float]:
    """Train, writing each new best to `output`. An interrupt gets a last check.

    Returns the share that seems to be outlined, for each slide that is only partly so.
    """
    assert card.training
    torch.set_num_threads(threads)
    keep_previous(output)
    size = recipe.batch_size or (32 if device == "cuda" else 8)
    slides = SlideCache(card.mpp)
    patches = Patches(training, slides, card, recipe, card.training.seed)
    checks: list[Batch] = []
    if held_out:
        held = Patches(held_out, slides, card, recipe, card.training.seed)
        # A run of a few steps should not spend longer on its checks than on learning.
        count = max(1, min(_CHECK_PATCHES // size, (budget.steps or _CHECK_PATCHES) // 8))
        checks = [held.batch(number, size, augment=False) for number in range(count)]
    gaps = Gaps(training, card, recipe.patch_px(card))
    keeper = _Keeper(Learner(network, card, recipe, gaps, device), card, output, on_save, checks)
    readers = min(threads, _MOST_READERS) if device == "cuda" else 1 + threads // 8
    batches = prefetch(partial(patches.batch, size=size), itertools.count(), threads=readers)
    try:
        with closing(batches):
            _spend(budget, keeper, partial(next, batches))
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU ran out of memory. Lower --batch-size or --patch-size."
        ) from error
    except KeyboardInterrupt:
        keeper.check()
        raise
    shares = zip(training, np.fmin.reduce(gaps.shares(), axis=1).tolist(), strict=True)
    return {example.name: round(share, 2) for example, share in shares if not math.isnan(share)}


def _spend(budget: Budget, keeper: _Keeper, next_batch: Callable[[], Batch]) -> None:
    started, spent = time.monotonic(), 0.0
    due = list(_CHECKS)
    while spent < 1:
        report(_STAGE, spent)
        keeper.learner.step(next_batch(), spent)
        spent = budget.spent(keeper.learner.steps, started)
        # A budget in steps must not depend on the clock, or a seed would not fix the result.
        is_overdue = (
            keeper.learner.steps - keeper.checked_step >= _LONGEST_UNSAVED_STEPS
            if budget.deadline is None
            else time.monotonic() - keeper.checked_at > _LONGEST_UNSAVED_S
        )
        if (due and spent >= due[0]) or is_overdue:
            due = [share for share in due if share > spent]
            keeper.check()
    keeper.check()
    report(_STAGE, 1)
