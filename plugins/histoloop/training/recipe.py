"""The advanced settings of training. The defaults need no tuning."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from histoloop.core.validation import option_error
from histoloop.models.card import ALIGNMENT_PX, ModelCard
from histoloop.models.designs import DESIGNS

Share = Annotated[float, Field(ge=0, le=1)]


def _aligned(side: int) -> int:
    return -(-side // ALIGNMENT_PX) * ALIGNMENT_PX


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Recipe:
    """Advanced settings of training.

    Attributes:
        working_mpp: The scale that the network works at, in µm per pixel. By default it is
            chosen from the size of the outlines.
        touching: Whether objects are kept apart where they touch. With `auto`, the outlines
            decide.
        patch_size: The side of a training patch, in working pixels. It is rounded up to 32.
            The default is 224, or 128 for cells.
        batch_size: Patches per step. The default is 8 on a processor and 32 on a GPU, where it
            is halved until it fits.
        processes: How many GPUs share the training, each with a batch of its own at every step.
            Without a GPU, so many processes share the cores.
        learning_rate: The peak rate of the AdamW optimiser. The default depends on the network.
        learning_rate_start: The rate at the first step.
        end_learning_rate: The rate at the last step.
        warmup: The share of the budget over which the rate rises to its peak.
        decay: The last share of the budget, over which the rate falls.
        learning_power: The shape of the fall; 1 is a straight line.
        last_layer_gradient_multiplier: How much faster the decoder learns than the encoder.
        weight_decay: AdamW's pull of the weights towards zero.
        augment: How far the stain colours are varied; 0 leaves them alone. The default is
            0.15, or 0.3 for cells.
        scale_jitter: How far the scale is varied, as a share each way.
        batch_norm: Let the encoder's batch statistics follow the slides.
        train_all_layers: Also train the light networks' depthwise filters and first layers,
            which makes a step on a processor much slower.
        init_last_layer: With --start-from, forget the earlier model's classes.
        object_share: The share of patches placed on an outline, split evenly over the classes.
        glass_share: The share of patches placed on glass. The rest lie anywhere in the tissue.
        held_out: The share of slides (or patients) kept out of training, to choose and score
            the weights.
    """

    working_mpp: Annotated[float, Field(ge=0.05, le=100)] | None = None
    touching: Literal["auto", "yes", "no"] = "auto"
    patch_size: Annotated[int, Field(ge=64, le=2048), AfterValidator(_aligned)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=1024)] | None = None
    processes: Annotated[int, Field(ge=1, le=64)] = 1
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    learning_rate_start: Share = 1e-5
    end_learning_rate: Share = 0.0
    warmup: Share = 0.05
    decay: Share = 0.7
    learning_power: Annotated[float, Field(gt=0, le=10)] = 1.0
    last_layer_gradient_multiplier: Annotated[float, Field(gt=0, le=100)] = 1.0
    weight_decay: Share = 0.01
    augment: Share | None = None
    scale_jitter: Annotated[float, Field(ge=0, le=0.7)] = 0.2
    batch_norm: bool = True
    train_all_layers: bool = False
    init_last_layer: bool = False
    object_share: Share = 0.6
    glass_share: Share = 0.03
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.15

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, values: object, validate: Callable[[object], Self]) -> Self:
        try:
            return validate(values)
        except ValidationError as error:
            raise option_error(error) from None

    def patch_px(self, card: ModelCard) -> int:
        return self.patch_size or DESIGNS[card.network].patch_px

    def stain_change(self, card: ModelCard) -> float:
        return DESIGNS[card.network].augment if self.augment is None else self.augment

    def rate_at(self, progress: float, peak: float) -> float:
        """The learning rate when this share of the budget is spent."""
        if progress < self.warmup:
            return (
                self.learning_rate_start
                + (peak - self.learning_rate_start) * progress / self.warmup
            )
        left = min(1.0, max(0.0, 1 - progress) / self.decay) if self.decay else 1.0
        return float(
            self.end_learning_rate + (peak - self.end_learning_rate) * left**self.learning_power
        )
