"""The interface that jobs work on. A folder, local or on a server, is a list of cases."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from histoloop.core.grid import Scan
from histoloop.core.layers import Layer
from histoloop.slides.slide import Slide

if TYPE_CHECKING:
    import pandas as pd

    from histoloop.store.girder.numbers import NumberLayer


@runtime_checkable
class Case(Protocol):
    """One slide, with its annotations and a place for results."""

    @property
    def name(self) -> str:
        """What messages and reports call the slide. No two cases of one job share it."""

    def fingerprint(self) -> str:
        """Equal for two copies of a slide, and different for different slides."""

    def open_slide(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        """It may fetch the whole slide."""

    def open_uncopied(self, *, mpp: float | None, override_mpp: bool) -> Slide:
        """The slide with no copy made, if that can be done. Its pixels may then come slowly."""

    def bytes_to_fetch(self) -> int:
        """The size of the copy that `open_slide` needs."""

    def scan(self) -> Scan:
        """Its size and its place on the glass, which some annotation formats count from."""

    def release(self) -> None:
        """Give up any copy of the pixels. The slide can be opened again."""

    def annotation_sets(self) -> dict[str, list[Layer]]:
        """Every layer, by where it is kept.

        A model's run is one set, with what people added to it and the reviews that apply to it.
        Of two runs, the earlier in this order is the one that people worked on last.
        """

    def worked_sets(self, also: str) -> dict[str, list[Layer]]:
        """The same, but a run that nobody has touched may lack its outlines, save layer `also`."""

    def metadata(self, key: str) -> str | None:
        """A fact that the store keeps about the slide, such as its patient."""

    def all_metadata(self) -> Mapping[str, object]:
        """Every such fact, by its key as it was typed."""

    def number_layer(self, study: str) -> "NumberLayer | None":
        """The layer in which people correct a study's numbers, if there can be one."""

    def viewer_link(self, bounds: Sequence[float]) -> str | None:
        """An address that shows a level-0 box (left, top, right, bottom), if there is a viewer."""

    def finished(self, job: str) -> str | None:
        """Where this job's results already are. Refuses, ahead of the work, if none can be kept."""

    def save_results(self, layers: Sequence[Layer]) -> str:
        """Store a run's layers, all or none, and say where. Never replaces a person's work."""

    def save_features(
        self, objects: "pd.DataFrame", summary: Mapping[str, object], settings: Mapping[str, object]
    ) -> None:
        """Replace the slide's measurements, if the store keeps any."""

    def save_summary(self, name: str, values: Mapping[str, object]) -> None:
        """Replace our own metadata of this name, if the store keeps any."""
