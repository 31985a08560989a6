"""Our own keys in a slide's metadata. A key that someone else made or changed stays as it is."""

import re
from collections.abc import Mapping

import orjson

from histoloop.store.girder.resources import Resource
from histoloop.store.provenance import STAMP, digest, stamp_in

_FORMAT = 1
# MongoDB forbids dots and a leading dollar, and the plot separates its keys with commas.
_NOT_IN_KEYS = re.compile(r"[.,\0]|^\$|^$")


def safe_key(name: object) -> str:
    return _NOT_IN_KEYS.sub("_", str(name))


def mark_of(value: object) -> str:
    """The same for a value as it is sent, where infinity is null, and as it comes back."""
    return digest(orjson.loads(orjson.dumps(value)))


def save_summary(item: Resource, name: str, values: Mapping[str, object]) -> None:
    """Replace our earlier values under this name."""
    connection, doing = item.connection, f"save the metadata of {item.name!r}"
    meta = connection.get(f"item/{item.id}", doing).get("meta", {})
    record_key, key = f"{STAMP}_{name}", name
    earlier = stamp_in(meta, record_key).get("keys", {})
    ours = {own for own, mark in earlier.items() if own in meta and mark_of(meta[own]) == mark}
    while key in meta and key not in ours:
        key += f" ({STAMP})"
    summary = {safe_key(own): value for own, value in values.items()}
    record = {"format": _FORMAT, "keys": {key: mark_of(summary)}}
    # One request, so that the record and the values never disagree. A null removes a key.
    body = orjson.dumps({**dict.fromkeys(ours), key: summary, record_key: record})
    connection.persist(doing, lambda: connection.client.put(f"item/{item.id}/metadata", data=body))
