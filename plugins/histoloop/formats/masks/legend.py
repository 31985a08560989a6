"""What a mask of ours says about itself: its classes, its scale and its origin."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from histoloop.formats.context import MaskValues

KEY = "histoloop"
"""The PNG text chunk that holds the legend. In a TIFF it is the description."""

_Byte = Annotated[int, Field(ge=0, le=255)]
_Position = Annotated[float, Field(gt=-1e9, lt=1e9)]


class Entry(BaseModel):
    name: str
    colour: tuple[_Byte, _Byte, _Byte] | None
    first: int
    last: int
    """The layer's values run from `first` to `last`."""


class Legend(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    histoloop_mask: Literal[1] = 1
    values: MaskValues
    downsample: Annotated[float, Field(gt=0, le=1e6)]
    origin: tuple[_Position, _Position]
    """The top left corner, in level-0 pixels."""
    mpp: float | None
    """Of level 0 of the slide."""
    layers: list[Entry]


def legend_in(text: str) -> Legend | None:
    """None for any other description. Raises ValueError for a damaged or newer one."""
    if '"histoloop_mask"' not in text:
        return None
    try:
        return Legend.model_validate_json(text)
    except ValidationError:
        raise ValueError("its legend is damaged, or is from a newer Histoloop") from None
