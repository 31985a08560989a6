"""A rater's name in a layer, as in `glomerulus @Anna`, and the round of a repeated reading."""

import re
from collections.abc import Sequence
from dataclasses import replace

from histoloop.core.layers import Layer, name_key

# `cells @ 40x` names nobody.
_SIGNED = re.compile(r"(.*?)\s*@\s*(?!\d+ ?[x×]\b)(\S.*)", re.DOTALL | re.IGNORECASE)
_ROUND_WORDS = r"(?:round|reading|session)[\s_#-]*"
_ROUND = re.compile(rf"(?<![^\W\d_]){_ROUND_WORDS}(\d{{1,3}})(?!\d)", re.IGNORECASE)
_AROUND_A_NAME = " ._-:,()[]"
_ATTRIBUTE = "rater"
_UNNAMED_CLASS = "structure"


def without_rater(layer: Layer, known: Sequence[str] = ()) -> tuple[Layer, str]:
    """The layer under its class's name, and the rater that it names, if any.

    A `known` name counts wherever it stands as a word, as in `glomeruli_Anna`.
    """
    name, rater = _split(layer.name, known)
    stated = (value for key, value in layer.attributes.items() if name_key(key) == _ATTRIBUTE)
    rater = rater or next((str(own).strip() for own in stated if isinstance(own, str | int)), "")
    if name == layer.name:
        return layer, rater
    shapes = (replace(s, group="") if s.group == layer.name else s for s in layer.shapes)
    return replace(layer, name=name, shapes=tuple(shapes)), rater


def split_round(rater: str) -> tuple[str, int]:
    """`Anna round 2` and `round 2 Anna` are Anna's second reading. The name may be empty."""
    match = _ROUND.search(rater)
    return (_around(match), int(match[1])) if match else (rater, 1)


def _around(match: re.Match[str]) -> str:
    parts = (match.string[: match.start()], match.string[match.end() :])
    return " ".join(part.strip(_AROUND_A_NAME) for part in parts).strip()


def _split(name: str, known: Sequence[str]) -> tuple[str, str]:
    if match := _SIGNED.fullmatch(name):
        return match[1] or _UNNAMED_CLASS, match[2]
    for rater in sorted(known, key=len, reverse=True):
        word = rf"(?<![^\W_]){re.escape(rater)}(?:[\s._,-]*{_ROUND_WORDS}\d+)?(?![^\W_])"
        if match := re.search(word, name, re.IGNORECASE):
            return _around(match) or _UNNAMED_CLASS, match[0]
    return name, ""
