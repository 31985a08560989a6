"""Giving users' names to the layers that a file only numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace

from histoloop.core.errors import InputError
from histoloop.core.layers import Layer, name_key
from histoloop.formats.masks.meaning import mask_classes, value_name

_BY_PLACE = re.compile(r"(layer ?\d+)?")


def is_numbered(name: str) -> bool:
    """Whether a layer is called only by its place, or nothing at all."""
    return bool(_BY_PLACE.fullmatch(name_key(name)))


def with_names(
    place: str, layers: Sequence[Layer], names: Sequence[str], *, spare: bool = False
) -> list[Layer]:
    """Name layers by position, among the nameless or among all, or a mask's by their values.

    With `spare`, a file of only nameless layers may have fewer than there are names.
    """
    if names and (classes := mask_classes(layers)):
        return _by_value(place, layers, classes, names)
    numbered = [index for index, layer in enumerate(layers) if is_numbered(layer.name)]
    nameless = [index for index in numbered if not layers[index].name]
    if not names or not numbered:
        return list(layers)
    if len(names) == len(layers) or (spare and len(names) > len(layers) == len(numbered)):
        given = {index: names[index] for index in numbered}
    elif len(names) in (len(nameless), len(numbered)):
        given = dict(zip(nameless if len(names) == len(nameless) else numbered, names, strict=True))
    elif not nameless:
        return list(layers)
    else:
        raise InputError(
            f"--names gives {len(names)} names, but {place} has {len(nameless)} nameless layers. "
            "Give one name for each, empty layers too, in the file's order."
        )
    return [replace(layer, name=given.get(index, layer.name)) for index, layer in enumerate(layers)]


def _by_value(
    place: str, layers: Sequence[Layer], classes: Sequence[str], names: Sequence[str]
) -> list[Layer]:
    """The first name is for the value 1. A value that the mask lacks gets an empty layer."""
    own = [value_name(value) for value in range(1, len(names) + 1)]
    if not set(classes) <= set(own):
        # Grey levels and colours have no rank of their own, so all of them have to be there.
        if len(classes) != len(names):
            raise InputError(
                f"--names gives {len(names)} names, for the values from 1, but {place} holds "
                f"{', '.join(classes[:12])}."
            )
        own = list(classes)
    found = {layer.name: layer for layer in layers}
    renamed = [replace(found.pop(o, Layer(o)), name=n) for o, n in zip(own, names, strict=True)]
    return renamed + list(found.values())
