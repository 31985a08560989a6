"""The layer of glomeruli's numbers on a slide, and a copy of a slide that shows nothing else."""

from functools import partial

from histoloop.core.errors import InputError
from histoloop.core.layers import Layer
from histoloop.formats.dsa import to_document, to_layer
from histoloop.slides.companions import suffix_of
from histoloop.store.girder.connection import Record
from histoloop.store.girder.resources import Resource

STUDY_KEY = "histoloop_numbers"


class NumberLayer:
    """One study's layer on one slide, as it was when this was made."""

    def __init__(self, item: Resource, study: str) -> None:
        self._item, self._study, self._connection = item, study, item.connection
        self._doing = f"update the numbers on {item.name!r}"
        record = self._find()
        self._record = record and self._connection.get(f"annotation/{record['_id']}", self._doing)
        self.layer = to_layer(self._record["annotation"]) if self._record else None

    def _find(self) -> Record | None:
        for record in self._connection.pages("annotation", self._doing, itemId=self._item.id):
            stamp = (record["annotation"].get("attributes") or {}).get(STUDY_KEY)
            if isinstance(stamp, dict) and stamp.get("study") == self._study:
                return record
        return None

    def save(self, layer: Layer) -> None:
        """If someone has saved it meanwhile, it stays, and the next run reads their changes."""
        client, document = self._connection.client, to_document(layer)
        stamp = {"format": 1, "study": self._study}
        document["attributes"] = {STUDY_KEY: stamp}
        if not (latest := self._find()):
            send = partial(client.post, "annotation", {"itemId": self._item.id}, json=document)
            self._connection.create(self._doing, send, self._find)
        elif self._record and latest["_version"] == self._record["_version"]:
            send = partial(client.put, f"annotation/{latest['_id']}", json=document)
            self._connection.persist(self._doing, send)


def blind_copy(
    item: Resource, name: str, numbers: Layer, workshop: Resource, home: Resource
) -> Resource | None:
    """Without its name, metadata, layers and other files. The pixels are not stored again.

    None if the viewer cannot show the copy, as when the slide needs the items beside it.
    """
    connection, client, doing = item.connection, item.connection.client, f"copy {item.name!r}"
    values = {"folderId": workshop.id, "name": name, "copyAnnotations": "false"}
    record = connection.persist(doing, partial(client.post, f"item/{item.id}/copy", values))
    copy, path = Resource(connection, record), f"item/{record['_id']}"
    shown = connection.get(path, doing).get("largeImage", {}).get("fileId")
    for file in copy.children("file"):
        rename = partial(client.put, f"file/{file.id}", {"name": name + suffix_of(file.name)})
        remove = partial(client.delete, f"file/{file.id}")
        connection.persist(doing, rename if file.id == shown else remove)
    if keys := list(record.get("meta", {})):
        connection.persist(
            doing, partial(client.sendRestRequest, "DELETE", f"{path}/metadata", json=keys)
        )
    try:
        connection.get(f"{path}/tiles", doing)
    except InputError:
        connection.persist(doing, partial(client.delete, path))
        return None
    move = {"folderId": home.id, "description": "A copy for scoring."}
    connection.persist(doing, partial(client.put, path, move))
    NumberLayer(copy, "").save(numbers)
    return copy
