"""Annotation files in any format that Histoloop reads."""

from collections.abc import Callable
from pathlib import Path

from histoloop.core.errors import InputError
from histoloop.core.files import read_bytes
from histoloop.core.layers import Layer
from histoloop.formats.aperio import parse_aperio
from histoloop.formats.dsa import parse_documents, to_layer

LIMIT_MIB = 1024


def _parse_dsa(content: bytes) -> list[Layer]:
    return [to_layer(document) for document in parse_documents(content)]


PARSERS: dict[str, Callable[[bytes], list[Layer]]] = {
    ".xml": parse_aperio,
    ".json": _parse_dsa,
    ".anot": _parse_dsa,
}


def read_layers(path: Path) -> list[Layer]:
    try:
        return PARSERS[path.suffix.lower()](read_bytes(path, limit_mib=LIMIT_MIB))
    except ValueError as error:
        raise InputError(f"Cannot read the annotations in {path}: {error}.") from error
