"""What a model is, how to run it, where it came from and how well it did."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from histoloop.core.layers import name_key

FORMAT = 1
MAX_CLASSES = 64
ALIGNMENT_PX = 32
"""Windows start and end on multiples of this, the coarsest stride of any network."""

NetworkName: TypeAlias = Literal["small", "large", "deeplab"]
Channel: TypeAlias = Annotated[int, Field(ge=0, le=255)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ModelClass(_Record):
    name: Annotated[str, Field(min_length=1)]
    colour: tuple[Channel, Channel, Channel]
    min_area_um2: Annotated[float, Field(ge=0)]
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.0


class Head(_Record):
    """Classes that exclude each other. Nested or overlapping classes sit in different heads."""

    classes: Annotated[tuple[int, ...], Field(min_length=1)]
    whole_objects: bool = False
    """The classes are kinds of separate object, so each find gets one class throughout."""


class SlideRecord(_Record):
    name: str
    fingerprint: str
    role: Literal["training", "held out", "earlier training"]
    outlines: dict[str, int] = {}


class ClassScore(_Record):
    dice: float | None
    object_f1: float | None


class Training(_Record):
    histoloop: str
    start: str
    """One of "imagenet" and "random", or the SHA-256 of the model that this one continues."""
    seed: int
    settings: dict[str, Any]
    slides: tuple[SlideRecord, ...]
    steps: int = 0
    """The step at which the kept weights were reached."""
    finished: bool = False
    scored_on: Literal["held-out slides", "training slides"] | None = None
    scores: dict[str, ClassScore] = {}


class ModelCard(_Record):
    format: int = FORMAT
    network: NetworkName
    classes: Annotated[tuple[ModelClass, ...], Field(min_length=1, max_length=MAX_CLASSES)]
    heads: tuple[Head, ...]
    mpp: Annotated[float, Field(ge=0.01, le=1000)]
    """The working scale, in µm per pixel of the network's input."""
    stride: Literal[1, 2, 4, 8] = 4
    """Input pixels per output sample, each way."""
    halo_px: Annotated[int, Field(ge=0, le=1024, multiple_of=ALIGNMENT_PX)]
    colour: Literal["as scanned"] = "as scanned"
    training: Training | None = None

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        listed = sorted(index for head in self.heads for index in head.classes)
        if listed != list(range(len(self.classes))):
            raise ValueError("each class must be in exactly one head")
        if len({name_key(name) for name in self.class_names}) < len(self.classes):
            raise ValueError("two classes have the same name")
        return self

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    @property
    def channel_count(self) -> int:
        return len(self.classes) + len(self.heads)

    def head_channels(self) -> Iterator[tuple[Head, slice]]:
        """Each head with its output channels: its own background, then its classes."""
        start = 0
        for head in self.heads:
            stop = start + 1 + len(head.classes)
            yield head, slice(start, stop)
            start = stop

    def with_training(self, changes: dict[str, Any]) -> "ModelCard":
        assert self.training
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})

    def has_trained_on(self, fingerprint: str) -> bool:
        slides = self.training.slides if self.training else ()
        return any(s.fingerprint == fingerprint and s.role != "held out" for s in slides)
