"""Training for a fixed number of steps."""

from contextlib import suppress
from pathlib import Path
from unittest import mock

import histoloop
from histoloop.training.descent import Descent
from parts.bench import Bench, clocked
from parts.interfaces import Job, Other, some_slides

_TIMED_STEPS = 12


def rows(bench: Bench):
    for count, steps in bench.size(((2, 5), (16, 50)), ((2, 2),)):
        slides = some_slides(bench, "kidney/train", count)
        job = Job("train", "TrainNetwork", slides, {"steps": steps}, "new.model")
        loop = bench.peer("timm", "torch_loop", slides, bench.model, steps, bench.scratch() / "new")
        ceiling = Other("network", _steps_alone(bench, slides, steps))
        peer = Other.of("a DataLoader loop", loop)
        yield job.row(bench, f"{steps} steps on {count} slides", peer, ceiling)


class _Recorded(Exception):
    pass


def _steps_alone(bench: Bench, slides: Path, steps: int) -> float:
    """Gather a training's batches without learning from them, and then step on some in memory."""
    step, calls, results = Descent.step, [], []

    def record(*call):
        calls.append(call)
        # The first step warms the network up, and its result stands in for the others'.
        results.append(results[0] if results else step(*call))
        if len(calls) == steps:
            raise _Recorded
        return results[-1]

    with mock.patch.object(Descent, "step", record), suppress(_Recorded):
        histoloop.train(slides, output=bench.scratch() / "new.model", steps=steps, device="cpu")
    chosen = calls[:: max(1, steps // _TIMED_STEPS)]
    return clocked(lambda: [step(*call) for call in chosen]).seconds * steps / len(chosen)
