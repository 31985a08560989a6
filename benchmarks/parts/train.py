"""Training: for a fixed number of steps, and how well patches keep up with the network."""

import json
import shutil
import sys
import time
from contextlib import suppress
from itertools import chain, cycle, islice
from pathlib import Path
from unittest import mock

import histoloop
from histoloop.training.descent import Descent
from parts.bench import Bench, clocked
from parts.interfaces import Job, Other, some_slides
from parts.tables import Row, seconds
from timing import timed

_TIMED_STEPS = 12


def rows(bench: Bench):
    for count, steps in bench.size(((2, 5), (16, 50)), ((2, 2),)):
        slides = some_slides(bench, "kidney/train", count)
        job = Job("train", "TrainNetwork", slides, {"steps": steps}, "new.model")
        loop = bench.peer("timm", "torch_loop", slides, bench.model, steps, bench.scratch() / "new")
        ceiling = Other("network", _steps_alone(bench, slides, steps))
        peer = Other.of("a DataLoader loop", loop)
        yield job.row(bench, f"{steps} steps on {count} slides", peer, ceiling)


_WATCHED = """
import json, sys, time
from histoloop import Recipe, train
from histoloop.training.supply import Supply
take, calls = Supply.take, []
def watched(supply):
    asked = time.time()
    batch = take(supply)
    calls.append((asked, time.time(), batch.turn, batch.slide.tolist()))
    return batch
Supply.take = watched
source, output, minutes, processes = sys.argv[1:]
train(source, output=output, minutes=float(minutes), recipe=Recipe(processes=int(processes)))
print(json.dumps(calls))
"""


def feeding(bench: Bench):
    for processes in (1, 2):
        slides, label = bench.data / "kidney/train", f"32 slides, `--processes {processes}`"
        yield _watched(bench, label, slides, bench.size(0.6, 0.3), processes)


def many_slides(bench: Bench):
    for count in bench.size((100, 1000), (80,)):
        yield _watched(bench, f"{count:,} slides", _copies(bench, count), bench.size(1, 0.3), 1)


def _watched(bench: Bench, label: str, slides: Path, minutes: float, processes: int) -> Row:
    started = time.time()
    run = timed(
        sys.executable, "-c", _WATCHED, slides, bench.scratch() / "new.model", minutes, processes
    )
    asked, given, turns, drawn = zip(*json.loads(run.output), strict=True)
    # The first steps load kernels and wait for the team.
    first = min(5, len(asked) - 2)
    span, waited = given[-1] - asked[first], sum(given[first:]) - sum(asked[first:])
    return {
        "Training": label,
        "First step after": seconds(given[0] - started),
        "Patches a second": f"{sum(map(len, drawn[first + 1 :])) / span:.0f}",
        "Waiting for them": f"{waited / span:.1%}",
        "Echoed": f"{sum(map(bool, turns)) / len(turns):.0%}",
        "Slides seen": str(len(set(chain(*drawn)))),
        "Whole run": str(run),
    }


def _copies(bench: Bench, count: int) -> Path:
    """The training biopsies over and over. Some bytes at its end make each another slide."""

    def make(folder: Path) -> None:
        folder.mkdir()
        originals = cycle(sorted((bench.data / "kidney/train").glob("*.tif")))
        for number, slide in enumerate(islice(originals, count)):
            (folder / f"{number}.tif").write_bytes(slide.read_bytes() + b"%8d" % number)
            shutil.copyfile(slide.with_suffix(".xml"), folder / f"{number}.xml")

    return bench.kept(f"kidney-copies-{count}", make)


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

    with mock.patch.multiple(Descent, step=record, close=lambda _: None), suppress(_Recorded):
        histoloop.train(slides, output=bench.scratch() / "new.model", steps=steps, device="cpu")
    chosen = calls[:: max(1, steps // _TIMED_STEPS)]
    return clocked(lambda: [step(*call) for call in chosen]).seconds * steps / len(chosen)
