"""Training for a fixed number of steps."""

from contextlib import suppress
from pathlib import Path
from unittest import mock

import histoloop
from histoloop.training.learner import Learner
from parts.bench import Bench, clocked
from parts.interfaces import Job, Other, some_slides

_TIMED_STEPS = 12


def rows(bench: Bench):
    for count, steps in bench.size(((3, 10), (32, 60)), ((2, 2),)):
        slides = some_slides(bench, "kidney/train", count)
        job = Job("train", "TrainNetwork", slides, {"steps": steps}, "new.model")
        loop = bench.peer("timm", "torch_loop", slides, bench.model, steps, bench.scratch() / "new")
        ceiling = Other("network", _steps_alone(bench, slides, steps))
        peer = Other.of("a DataLoader loop", loop)
        yield job.row(bench, f"{steps} steps on {count} slides", peer, ceiling)


class _Recorded(Exception):
    pass


def _steps_alone(bench: Bench, slides: Path, steps: int) -> float:
    """Record the steps of a training without taking them, and then take some on their own."""
    calls = []

    def record(learner, *arguments) -> None:
        calls.append((learner, *arguments))
        learner.steps += 1
        if len(calls) == steps:
            raise _Recorded

    with mock.patch.object(Learner, "step", record), suppress(_Recorded):
        histoloop.train(slides, output=bench.scratch() / "new.model", steps=steps, device="cpu")
    chosen = calls[:: max(1, steps // _TIMED_STEPS)]
    Learner.step(*chosen[0])
    return clocked(lambda: [Learner.step(*call) for call in chosen]).seconds * steps / len(chosen)
