"""The interface that jobs work on. A folder, local or on a server, is a list of cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from histoloop.core.layers import Layer
from histoloop.slides.slide import Slide


@dataclass(frozen=True)
class Earlier:
    """What already lies where a case's results go."""

    place: str
    job: str | None
    """The key of the job that made it, if a job did."""
    holds_work: bool
    """Whether a person made or changed any of it."""


@runtime_checkable
class Case(Protocol):
    """One slide, with its annotations and a place for results."""

    @property
    def name(self) -> str:
        """What messages and reports call the slide. No two cases of one job share it."""

    def fingerprint(self) -> str:
        """Equal for two copies of a slide, and different for different slides."""

    def open_slide(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        """The only method that may need the pixels."""

    def annotation_sets(self) -> dict[str, list[Layer]]:
        """Every layer, by where it is kept. A model's run, with its corrections, is one set."""

    def metadata(self, key: str) -> str | None:
        """A fact that the store keeps about the slide, such as its patient."""

    def earlier_results(self) -> Earlier | None:
        """Also refuses, ahead of the work, a place that cannot be written."""

    def save_results(self, layers: Sequence[Layer]) -> str:
        """Store a run's layers, all or none, and say where. Never replaces a person's work."""
