"""Cells as numbers, with either decimal mark."""

import re
from collections.abc import Iterable

from histoloop.core.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d{1,30}[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_numbers(cells: Iterable[str], where: str) -> dict[str, float]:
    """The value of each cell that is a number or a percentage. The cells share a decimal mark."""
    bare = {cell: cell.replace("\N{MINUS SIGN}", "-").rstrip("% \xa0") for cell in set(cells)}
    bare = {cell: text for cell, text in bare.items() if _NUMBER.fullmatch(text)}
    unsure = sorted(text for text in bare.values() if _THOUSANDS.fullmatch(text))
    has_commas = any("," in text for text in set(bare.values()).difference(unsure))
    if odd := [text for text in unsure if ("." if has_commas else ",") in text]:
        raise InputError(
            f"In {where}, the mark in {odd[0]!r} could separate thousands or decimals. "
            "Write numbers with a decimal point, and nothing between thousands."
        )
    return {cell: float(text.replace(",", ".")) for cell, text in bare.items()}
