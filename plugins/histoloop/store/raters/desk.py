"""What comparing raters needs of a slide, beyond being a case."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from histoloop.core.layers import Layer
from histoloop.store.case import Case


class Signed(NamedTuple):
    """Layers that belong together, and who made them as far as the store knows."""

    author: str
    place: str
    layers: list[Layer]
    note: str = ""
    """For the report. With no layers, it says why there are none."""
    reviews_a_run: bool = False
    """Whether its review is of a model's outlines, and so does not mean that there is nothing."""


class Desk(Protocol):
    @property
    def case(self) -> Case: ...

    def signed_sets(self) -> list[Signed]:
        """Every layer that the user may see. A run is with the review that vouches for it."""

    def read(self) -> tuple[list[Signed], list[str]]:
        """The signed sets, and from the same moment the digests that will show later work."""

    def is_blinded(self, *, has_copies: bool) -> bool:
        """Whether a rater's layer may be hidden from someone who can see the slide."""

    def check_may_keep_private(self) -> None: ...

    def is_writable(self) -> bool: ...

    def save_consensus(self, layers: Sequence[Layer], *, private: bool) -> tuple[str, list[str]]:
        """Replace untouched ones. Says where, and which classes' corrected consensus was kept."""
