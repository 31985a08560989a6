"""Colours as files spell them. What cannot be read is no colour."""

import re
from functools import lru_cache

from histoloop.core.colours import Colour


@lru_cache(maxsize=1024)
def from_css(text: str) -> Colour | None:
    """`#rgb`, `#rrggbb` or `rgb(r, g, b)`, each with or without an opacity."""
    if re.fullmatch(r"#[0-9a-fA-F]{3,4}", text):
        red, green, blue = (17 * int(digit, 16) for digit in text[1:4])
    elif re.fullmatch(r"#([0-9a-fA-F]{2}){3,4}", text):
        red, green, blue = bytes.fromhex(text[1:7])
    elif match := re.match(r"rgba?\(\s*(\d{1,9})\s*,\s*(\d{1,9})\s*,\s*(\d{1,9})", text):
        red, green, blue = (min(255, int(part)) for part in match.groups())
    else:
        return None
    return red, green, blue


def to_hex(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


def from_packed(value: int) -> Colour:
    """Java's order, in which red is the high byte."""
    return value >> 16 & 255, value >> 8 & 255, value & 255


def from_windows(text: str) -> Colour | None:
    """Red + 256 green + 65536 blue."""
    return from_packed(int(text))[::-1] if re.fullmatch(r"-?[0-9]{1,10}", text) else None


def to_windows(colour: Colour) -> int:
    return int.from_bytes(bytes(colour), "little")
