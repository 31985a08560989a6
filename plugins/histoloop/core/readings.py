"""What raters marked, and what they agree on."""

from dataclasses import dataclass

from shapely import Geometry

from histoloop.core.arrays import Geometries, Mask


@dataclass(frozen=True)
class Reading:
    """One rater's marks of one class on one slide."""

    rater: str
    marks: Geometries
    """Areas and points, one for each object."""
    is_cluster: Mask
    """The outlines that hold several cells which the rater could not tell apart."""
    area: Geometry
    """Where the rater looked. Elsewhere they are missing, and not negative."""
    is_model: bool = False
    beyond: tuple[Geometry, ...] = ()
    """Outlines that do not count, as their centres lie outside the area."""


@dataclass(frozen=True)
class Voted:
    """An object, or a piece of a region, with the people who marked it and who could have."""

    geometry: Geometry
    votes: int
    readers: int


@dataclass(frozen=True)
class Verdict:
    """The people's vote on one class of one slide."""

    agreed: list[Voted]
    disputed: list[Voted]
    unread: Geometry
    """Where too few people looked for there to be a vote."""
