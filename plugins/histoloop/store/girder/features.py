"""Measurements on a server's slide: a file of all objects, and metadata for the viewer's plot."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson
import pandas as pd

from histoloop.core.columns import BOX, LAYER
from histoloop.core.errors import InputError
from histoloop.formats.tables.frames import records
from histoloop.formats.tables.writing import write_table
from histoloop.store.girder.connection import Record
from histoloop.store.girder.metadata import mark_of, safe_key
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.slide_files import FEATURES_FILE
from histoloop.store.girder.transfer import read_range, upload
from histoloop.store.provenance import STAMP, stamp_in

SUMMARY_KEY, _RECORD_KEY = "features", "histoloop_features"

_FORMAT = 1
_MOST_LISTED, _SAMPLED = 1000, 300
# Every listing of a folder carries its slides' metadata, and MongoDB allows an item 16 MiB in all.
_OUR_BYTES, _ITEM_BYTES = 1 << 20, 12 << 20


@dataclass(frozen=True)
class StoredFeatures:
    objects: pd.DataFrame | None
    summary: Mapping[str, Any]
    settings: Mapping[str, Any]
    outlines_as_of: str
    """Tells whether the slide's layers have changed since."""


def save_features(item: Resource, features: StoredFeatures) -> None:
    """Replace our earlier values. A key that someone else made or changed stays as it is."""
    connection, doing = item.connection, f"save the measurements of {item.name!r}"
    objects = features.objects
    assert objects is not None
    write_table(content := io.BytesIO(), ".parquet", objects)
    upload(item, FEATURES_FILE, content.getvalue(), beside_others=True)

    meta = connection.get(f"item/{item.id}", doing).get("meta", {})
    earlier = _record(meta).get("keys", {})
    ours = {key for key, mark in earlier.items() if key in meta and mark_of(meta[key]) == mark}
    theirs = {key: value for key, value in meta.items() if key not in ours}
    values = {SUMMARY_KEY: {safe_key(name): value for name, value in features.summary.items()}}
    room = min(_OUR_BYTES, _ITEM_BYTES - 2 * len(orjson.dumps(theirs)))
    new: dict[str, Any] = {}
    for key, value in (values | _listed(objects, room, taken=set(values))).items():
        while key in theirs or key in new or key == _RECORD_KEY:
            key += f" ({STAMP})"
        new[key] = value
    record = {
        "format": _FORMAT,
        "keys": {key: mark_of(value) for key, value in new.items()},
        "summary": next(iter(new)),
        "settings": features.settings,
        "outlines_as_of": features.outlines_as_of,
    }
    # One request, so that the record and the values never disagree. A null removes a key.
    body = orjson.dumps({**dict.fromkeys(ours), **new, _RECORD_KEY: record})
    path = f"item/{item.id}/metadata"
    connection.persist(doing, lambda: connection.client.put(path, data=body))


def stored_features(item: Resource, *, with_objects: bool) -> StoredFeatures | None:
    meta = item.record.get("meta", {})
    if not (record := _record(meta)):
        return None
    files = (
        [file for file in item.children("file") if file.name == FEATURES_FILE]
        if with_objects
        else []
    )
    summary = meta.get(record.get("summary"))
    if (
        record.get("format") != _FORMAT
        or not isinstance(summary, dict)
        or (with_objects and not files)
    ):
        raise InputError(
            f"The measurements of {item.name!r} are incomplete or newer. Measure it again."
        )
    objects = None
    if files:
        try:
            objects = pd.read_parquet(io.BytesIO(read_range(files[0], 0, files[0].record["size"])))
        except (ValueError, OSError) as error:
            raise InputError(
                f"{FEATURES_FILE} of {item.name!r} is damaged. Measure it again."
            ) from error
    return StoredFeatures(
        objects, summary, record.get("settings", {}), str(record.get("outlines_as_of"))
    )


def _listed(objects: pd.DataFrame, room: int, *, taken: set[str]) -> dict[str, list[Record]]:
    """Each layer's rows under its name, as Histo-Cloud has them, or a sample under another name."""
    layers = dict(list(objects.groupby(LAYER, sort=False))) if len(objects) else {}
    listed: dict[str, list[Record]] = {}
    for done, (name, rows) in enumerate(sorted(layers.items(), key=lambda own: len(own[1]))):
        rows = (
            rows.drop(columns=list(BOX), errors="ignore")
            .rename(columns=safe_key)
            .loc[:, lambda frame: ~frame.columns.duplicated()]
        )
        row_bytes = len(orjson.dumps(records(rows[:1]))) + 8 * len(rows.columns)
        fitting, key = room // (len(layers) - done) // row_bytes, safe_key(name)
        if len(rows) > min(_MOST_LISTED, fitting):
            rows = rows.sample(max(0, min(_SAMPLED, fitting)), random_state=0).sort_index()
            key += " (sample)"
        while key in taken or key in listed:
            key += " (layer)"
        if len(rows):
            listed[key] = records(rows)
        room -= len(rows) * row_bytes
    return listed


def _record(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    return stamp_in(meta, _RECORD_KEY)
