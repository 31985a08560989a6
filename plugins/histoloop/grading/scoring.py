"""From a biopsy's measurements to its grades and its adequacy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from histoloop.grading import columns
from histoloop.grading.columns import SCORES, Score
from histoloop.grading.cutoffs import BANFF, BANFF_STRICT, Cutoffs
from histoloop.grading.measuring import Measurement

LEAST_SEARCHED = 90
"""Banff grades all of the cortex, so a grade needs this percentage of it."""


@dataclass(frozen=True)
class Grade:
    grade: int | None
    reason: str | None
    """Why there is no grade."""
    measurement: str
    value: float | None
    cutoffs: str
    """The name of the set."""
    thresholds: list[str]
    """Where grades 1, 2 and 3 begin."""
    ungated_grade: int | None = None
    """What it would be without the rule's second condition, such as ptc's tenth of capillaries."""
    note: str | None = None


@dataclass(frozen=True)
class Adequacy:
    verdict: Literal["adequate", "marginal", "unsatisfactory"] | None
    reason: str


def grades(values: Mapping[str, Measurement], sets: Sequence[Cutoffs]) -> dict[Score, Grade]:
    """Each score by the first set that has a rule for it, or else by the default set."""
    return {
        score: _grade(score, values, next((own for own in sets if score in own.scores), BANFF))
        for score in SCORES
    }


def _grade(score: Score, values: Mapping[str, Measurement], cutoffs: Cutoffs) -> Grade:
    rule = cutoffs.scores[score]
    # The default's longer name is about ct alone.
    is_plain = cutoffs == BANFF and rule == BANFF_STRICT.scores[score]
    name = BANFF_STRICT.name if is_plain else cutoffs.name
    own, thresholds = values[rule.measurement], list(map(str, rule.thresholds))
    result = Grade(None, None, rule.measurement, own.value, name, thresholds)
    needed = [own, *([values[rule.gate.measurement]] if rule.gate else [])]
    if reason := next(filter(None, map(_obstacle, needed)), None):
        return replace(result, reason=reason)
    numbers = {column: measured.value for column, measured in values.items()}
    grade, ungated = rule.grade(numbers), rule.ungated_grade(numbers)
    note = None
    if rule.gate and grade != ungated:
        gate = rule.gate
        note = (
            f"It would be {score}{ungated}, but {gate.measurement} is "
            f"{numbers[gate.measurement]:.3g} and has to be {gate.threshold}."
        )
    elif cutoffs == BANFF and grade != BANFF_STRICT.scores[score].grade(numbers):
        note = "To the letter of Banff, any atrophic tubule makes ct1."
    elif grade == len(thresholds) < 3:
        note = f"This or higher: the cut-offs do not say where grade {len(thresholds) + 1} begins."
    elif own.is_estimate:
        note = "The territory is estimated from where leukocytes crowd. Check it in the picture."
    return replace(result, grade=grade, ungated_grade=ungated, note=note)


def _obstacle(measured: Measurement) -> str | None:
    if measured.searched is not None and measured.searched < LEAST_SEARCHED:
        return (
            f"only {int(measured.searched)}% of the cortex was searched or reviewed for it, and a "
            f"grade needs {LEAST_SEARCHED}%"
        )
    return measured.reason


def adequacy(values: Mapping[str, Measurement]) -> Adequacy:
    """Banff asks for 10 glomeruli and 2 arteries, and for 7 and 1 at the least."""
    glomeruli, arteries = values[columns.GLOMERULI], values[columns.ARTERIES]
    if glomeruli.value is None or arteries.value is None:
        return Adequacy(None, glomeruli.reason or arteries.reason or "")
    counts = f"glomeruli: {glomeruli.value:.0f}, arteries: {arteries.value:.0f}"
    if glomeruli.value >= 10 and arteries.value >= 2:
        return Adequacy("adequate", counts)
    if obstacle := _obstacle(glomeruli) or _obstacle(arteries):
        return Adequacy(None, obstacle)
    is_marginal = glomeruli.value >= 7 and arteries.value >= 1
    return Adequacy("marginal" if is_marginal else "unsatisfactory", counts)
