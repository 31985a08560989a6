"""The result of scoring models on a set of slides: what `scores.json` holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from histoloop.analysis.scores import Scores, Tally, pooled


@dataclass(frozen=True)
class ScoreSet:
    """Scores pooled over some slides."""

    merged: Scores
    """All classes taken as one."""
    classes: dict[str, Scores]
    """A class is scored only on slides that have a layer for it."""


@dataclass(frozen=True)
class ModelScores:
    name: str
    sha256: str
    overall: ScoreSet
    groups: dict[str, ScoreSet]
    slides: dict[str, ScoreSet]
    trained_on: list[str]
    """Scored slides that the model learned from; its scores on them are too good."""


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    group_by: str | None
    models: list[ModelScores]
    left_out: dict[str, str]
    """The reason for each slide that was not scored."""
    format: int = 1


@dataclass(frozen=True)
class SlideTallies:
    merged: Tally
    classes: Mapping[str, Tally]


def pool(slides: Sequence[SlideTallies]) -> ScoreSet:
    names = dict.fromkeys(name for slide in slides for name in slide.classes)
    return ScoreSet(
        pooled(slide.merged for slide in slides).scores(),
        {
            name: pooled(slide.classes[name] for slide in slides if name in slide.classes).scores()
            for name in names
        },
    )
