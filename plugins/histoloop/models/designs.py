"""What is known of each network without loading torch."""

from dataclasses import dataclass

from histoloop.models.card import NetworkName


@dataclass(frozen=True)
class Design:
    encoder: str
    """The timm name of its ImageNet weights."""
    halo_px: int
    """The context read around each tile."""


DESIGNS: dict[NetworkName, Design] = {
    # Context beyond 128 px moves a probability by under 0.005, less than half precision does.
    "small": Design("efficientnet_lite0.ra_in1k", halo_px=128),
    "large": Design("convnext_tiny.fb_in22k_ft_in1k", halo_px=256),
    "deeplab": Design("xception65.ra3_in1k", halo_px=128),
}
