"""The model file: a zip of a card, a graph and weights. Nothing in it is code or is extracted."""

import hashlib
import io
import json
import logging
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from histoloop.core.errors import InputError
from histoloop.core.files import check_writable, printable_name, read_bytes, write_whole
from histoloop.models.card import FORMAT, ModelCard

_CARD, _GRAPH, _WEIGHTS = "card.json", "model.onnx", "weights.safetensors"
_INTEGER_GRAPH = "model-int8.onnx"
_LIMITS_MIB = {_CARD: 64, _GRAPH: 1024, _WEIGHTS: 1024, _INTEGER_GRAPH: 1024}
_FILE_LIMIT_MIB = 2048

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    path: Path
    sha256: str
    card: ModelCard
    graph: bytes
    """ONNX: uint8 [1, height, width, 3] to logits [1, channel, height/stride, width/stride]."""
    weights: bytes
    integer_graph: bytes | None = None
    """A quicker copy of the graph, if training found it to be as good."""

    @property
    def name(self) -> str:
        return printable_name(self.path)


def read_model(path: Path | str) -> Model:
    """Read and check a model file."""
    path = Path(path)
    content = read_bytes(path, limit_mib=_FILE_LIMIT_MIB)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "args.txt" in archive.namelist():
                raise ValueError("it is a Histo-Cloud model; train a new one on the same outlines")
            card = _parse_card(path, _member(archive, _CARD))
            graph, weights = _member(archive, _GRAPH), _member(archive, _WEIGHTS)
            is_quantised = _INTEGER_GRAPH in archive.namelist()
            integers = _member(archive, _INTEGER_GRAPH) if is_quantised else None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a Histoloop model, or is damaged: {error}.") from error
    return Model(path, hashlib.sha256(content).hexdigest(), card, graph, weights, integers)


def check_model_output(path: Path) -> None:
    """A new model may replace an old one, and nothing else."""
    check_writable(path)
    if path.exists() and path.stat().st_size:
        try:
            read_model(path)
        except InputError as error:
            raise InputError(
                f"{path} exists and is not a model. Choose another --output."
            ) from error


def keep_previous(path: Path) -> None:
    """Copy a finished model to `<name>.previous`, before a new run's early weights replace it."""
    if path.exists() and path.stat().st_size:
        training = read_model(path).card.training
        if training is None or training.finished:
            previous = path.with_name(f"{path.name}.previous")
            write_whole(previous, read_bytes(path, limit_mib=_FILE_LIMIT_MIB))
            log.info("The model that was there is kept as %s.", previous)


def write_model(
    path: Path, card: ModelCard, graph: bytes, weights: bytes, integer_graph: bytes | None = None
) -> None:
    members = {_CARD: card.model_dump_json(indent=1).encode(), _GRAPH: graph, _WEIGHTS: weights}
    if integer_graph:
        members[_INTEGER_GRAPH] = integer_graph
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so equal models have equal checksums.
            archive.writestr(zipfile.ZipInfo(name), content)
    write_whole(path, buffer.getvalue())


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it has no {name}")
    size = archive.getinfo(name).file_size
    if size > _LIMITS_MIB[name] << 20:
        raise ValueError(f"its {name} is over the limit of {_LIMITS_MIB[name]} MiB")
    with archive.open(name) as member:
        return member.read(size + 1)


def _parse_card(path: Path, content: bytes) -> ModelCard:
    fields = json.loads(content)
    version = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise ValueError("its card states no format version")
    if version > FORMAT:
        raise InputError(
            f"{path} has model format {version}, and this Histoloop reads up to {FORMAT}. "
            "Upgrade Histoloop."
        )
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"card {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
