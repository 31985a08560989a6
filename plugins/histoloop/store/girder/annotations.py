"""Reading an item's layers, and storing a run so that nothing is lost, doubled or half there."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from histoloop.core.errors import InputError
from histoloop.core.layers import DOUBTS, HEATMAP_ENDING, Layer, Shape, name_key
from histoloop.core.progress import report
from histoloop.core.threads import prefetch
from histoloop.formats.context import Notes
from histoloop.formats.dsa import dump_layer
from histoloop.store.girder.attempts import (
    ATTEMPT,
    GOES_ON,
    REPLACES,
    attempts_in,
    stamp_of,
    without_cut_runs,
)
from histoloop.store.girder.connection import Record
from histoloop.store.girder.layer_records import as_sent_now, is_raw_output, left_on_server, stored
from histoloop.store.girder.resources import Resource, keep_private
from histoloop.store.girder.runs import SortedLayers, Stored, StoredRun
from histoloop.store.provenance import STAMP, digest, stamp_in, with_shapes, with_stamp
from histoloop.store.strays import may_hold_strays

# Girder 3 refuses a request over 100 MB, and the viewer stops editing a layer well before that.
_POINTS_PER_LAYER = 400_000
_POINTS_PER_SHAPE = 15
# The viewer loads every visible layer as it opens the slide, and a million outlines freeze it.
_MOST_PARTS_SHOWN = 3

log = logging.getLogger(__name__)


class ItemAnnotations:
    def __init__(self, item: Resource) -> None:
        self._item = item
        self._connection = item.connection
        self._reading = f"read the annotations of {item.name!r}"
        self._saving = f"add annotations to {item.name!r}"

    def listing(self) -> list[Record]:
        return without_cut_runs(self._listing(), self._item.name)

    def read(self, records: Sequence[Record] | None = None) -> list[Stored]:
        """These layers of the listing, or all. The server sends one while another is parsed."""
        identifiers = [r["_id"] for r in (self.listing() if records is None else records)]
        return list(prefetch(self._read, identifiers, threads=2))

    def read_work(self, records: Sequence[Record]) -> list[Stored]:
        """Raw output, which can be most of a slide's outlines, comes without them."""
        fetched = {e.id: e for e in self.read([r for r in records if not is_raw_output(r)])}
        entries = [
            fetched.get(r["_id"]) or left_on_server(r, partial(self._read, r["_id"]))
            for r in records
        ]
        needs_all = any(may_hold_strays(entry.layer) for entry in entries)
        return [entry.whole() for entry in entries] if needs_all else entries

    def records_without(self, key: str) -> list[Record]:
        """What the server lists of the layers that lack this attribute."""
        return [record for record in self._listing() if not stamp_of(record, key)]

    def is_writable(self) -> bool:
        folder = self._item.record["folderId"]
        return bool(self._connection.get(f"annotation/folder/{folder}/create", self._saving))

    def check_writable(self) -> None:
        if not self.is_writable():
            raise InputError(
                f"Cannot {self._saving}: you may only view its folder. Ask the owner for the "
                "right to edit it, or copy the slide to a folder of yours."
            )

    def has_run_of(self, job: str) -> bool:
        """If it has, this also removes what a job that was killed just after storing it left."""
        return self._settle(job, [])

    def counts_of(self, job: str) -> Counter[str]:
        """How many outlines each class of this job's result has."""
        counts = Counter[str]()
        for attempt in [own for own in attempts_in(self._listing(), job) if own.is_whole][-1:]:
            for record in attempt.records:
                counts[record["annotation"]["name"]] += record.get("_elementCount", 0)
        return counts

    def add_run(self, layers: Sequence[Layer]) -> None:
        """Store the layers, and only then remove the earlier ones that they make needless.

        Of jobs that store the same result at once, all succeed and one's layers stay.
        """
        job, listing = stamp_in(layers[0].attributes)["job"], self._listing()
        attempts, before = attempts_in(listing, job), []
        if attempts and attempts[-1].is_whole and self.has_run_of(job):
            return
        try:
            before = self._read_before(listing, layers)
            number = attempts[-1].number + 1 if attempts else 1
            parts = _marked_parts(layers, SortedLayers(before), number)
            if not any(map(stamp_of, self.add_all(parts, STAMP, Notes()))):
                return
        except InputError:
            # A job that outranks this one may have taken its layers for the remains of a dead one.
            if not any(own.is_whole for own in attempts_in(self._listing(), job)):
                raise
        self._settle(job, before)

    def remove_untouched(self, records: Sequence[Record]) -> None:
        for record in records:
            # Another user's layer may not be ours to remove. Then both stay.
            with suppress(InputError):
                self._remove_unless_changed(record)

    def add_all(
        self, layers: Sequence[Layer], key: str, notes: Notes, *, private: bool = False
    ) -> list[Record]:
        """Store all or none, and return the slide's other layers.

        Under `key`, each layer's attributes give the `run` that they share and its own `part`.
        """
        run, stage = stamp_in(layers[0].attributes, key)["run"], f"Saving to {self._item.name}"
        try:
            counts = []
            for number, layer in enumerate(layers):
                report(stage, number / len(layers))
                start, *elements, end = dump_layer(
                    as_sent_now(layer) if key == STAMP else layer, notes
                )
                self._post(b"".join([start, *elements, end]), key, layer.attributes[key])
                counts.append(len(elements))
                for record in self._listing() if private else ():
                    mark = stamp_of(record, key)
                    if (mark.get("run"), mark.get("part")) == (run, number):
                        keep_private(self._connection, "annotation", record)
            others = self._confirm(key, run, counts)
        except BaseException:
            with suppress(InputError):
                ours = [own for own in self._listing() if stamp_of(own, key).get("run") == run]
                self.remove_untouched(ours)
            raise
        report(stage, 1)
        return others

    def _read_before(self, listing: Sequence[Record], layers: Sequence[Layer]) -> list[Stored]:
        """Raw output is read only if it may be removed, which the listing alone must not decide."""
        entries = self.read_work(listing)
        replaced = [entry.layer for entry in _superseded(SortedLayers(entries), layers)]
        jobs = [_job_of(layer) for layer in (*layers, *replaced)]
        return [entry.whole() if _job_of(entry.layer) in jobs else entry for entry in entries]

    def _settle(self, job: str, known: Sequence[Stored]) -> bool:
        """Whether the best try at a job's result is whole. If so, what it replaces is removed."""
        attempts = attempts_in(listing := self._listing(), job)
        if not attempts or not (best := attempts.pop()).is_whole:
            return False
        needless = {*best.replaces, *(own["_id"] for lower in attempts for own in lower.records)}
        others = [own for own in listing if stamp_of(own).get("run") != best.stamp.get("run")]
        if needless.isdisjoint(record["_id"] for record in others):
            return True
        read = {(entry.id, entry.version): entry for entry in known}
        # A layer that cannot be read has just been removed by another job, which does the rest.
        with suppress(InputError):
            # Whatever people have saved up to now may be work on one of those runs.
            now = [read.get((r["_id"], r["_version"])) or self._read(r["_id"]) for r in others]
            needless &= {e.id for run in _untouched(SortedLayers(now)) for e in run.own}
            self.remove_untouched([record for record in others if record["_id"] in needless])
        return True

    def _listing(self) -> list[Record]:
        return list(self._connection.pages("annotation", self._reading, itemId=self._item.id))

    def _read(self, identifier: str) -> Stored:
        record = self._connection.get(f"annotation/{identifier}", self._reading)
        try:
            return stored(record)
        except ValueError as error:
            raise InputError(f"Cannot {self._reading}: {error}.") from error

    def _post(self, body: bytes, key: str, mark: Mapping[str, Any]) -> None:
        client, target = self._connection.client, {"itemId": self._item.id}
        headers = {"Content-Type": "application/json"}

        def send() -> Record:
            # Unlike the route for many layers, this one also serves those who may only annotate.
            client.post("annotation", target, data=body, headers=headers, jsonResp=False)
            return target

        def landed() -> Record | None:
            marks = ((record, stamp_of(record, key)) for record in self._listing())
            ours = (mark["run"], mark["part"])
            return next((r for r, m in marks if (m.get("run"), m.get("part")) == ours), None)

        self._connection.create(self._saving, send, landed)

    def _confirm(self, key: str, run: str, counts: Sequence[int]) -> list[Record]:
        """Check that each part is there once and whole. Returns the slide's other layers."""
        others: list[Record] = []
        found: dict[int, Record] = {}
        for record in self._listing():
            mark = stamp_of(record, key)
            if mark.get("run") != run:
                others.append(record)
            elif found.setdefault(mark["part"], record) is not record:
                # A request that seemed lost arrived after its retry.
                self._remove_unless_changed(record)
        for part, count in enumerate(counts):
            record = found.get(part, {})
            is_edited = record.get("created") != record.get("updated")
            if not record or (record.get("_elementCount", count) != count and not is_edited):
                raise InputError(f"Cannot {self._saving}: the server did not keep them all.")
        return others

    def _remove_unless_changed(self, record: Record) -> None:
        """Girder has no conditional delete, but it keeps what is deleted: undo if someone saved."""
        if record["created"] != record["updated"]:
            return
        client, path = self._connection.client, f"annotation/{record['_id']}"
        self._connection.persist(self._saving, lambda: client.delete(path))
        latest = self._connection.get(f"{path}/history", self._saving, limit=1)
        if latest and latest[0]["_version"] != record["_version"]:
            undo = {"version": latest[0]["_version"]}
            self._connection.persist(
                self._saving, lambda: client.put(f"{path}/history/revert", undo)
            )


def as_of(listing: Sequence[Record]) -> str:
    """It changes whenever a layer is added, saved or deleted."""
    return digest(sorted(record["updated"] for record in listing))


def _job_of(layer: Layer) -> object:
    return stamp_in(layer.attributes).get("job")


def in_portions(shapes: tuple[Shape, ...]) -> list[tuple[Shape, ...]]:
    """At least one portion, each small enough to send and to edit."""
    geometries = np.array([shape.geometry for shape in shapes], dtype=object)
    weights = shapely.get_num_coordinates(geometries) + _POINTS_PER_SHAPE
    starts = np.flatnonzero(np.diff(weights.cumsum() // _POINTS_PER_LAYER)) + 1
    return [shapes[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(shapes)])]


def _parts(layer: Layer) -> list[Layer]:
    if (count := len(portions := in_portions(layer.shapes))) == 1:
        return [layer]
    if count > _MOST_PARTS_SHOWN:
        layer = replace(layer, is_visible=False)
        log.info(
            "%r is too much for the viewer at once, so its %d layers start hidden. Each is a band "
            "across the slide; show a few at a time.",
            *(layer.name, count),
        )
    *bands, last = (
        with_shapes(replace(layer, description=f"{layer.description} Band {n} of {count}."), own)
        for n, own in enumerate(portions, 1)
    )
    return [*(with_stamp(band, **{GOES_ON: True}) for band in bands), last]


def _marked_parts(layers: Sequence[Layer], earlier: SortedLayers, attempt: int) -> list[Layer]:
    parts = [part for layer in layers for part in _parts(layer)]
    facts = {
        "parts": len(parts),
        ATTEMPT: attempt,
        REPLACES: [entry.id for entry in _superseded(earlier, layers)],
        **earlier.facts_for_a_new_run(),
    }
    return [with_stamp(part, part=number, **facts) for number, part in enumerate(parts)]


def _untouched(sorted_layers: SortedLayers) -> list[StoredRun]:
    return [run for run in sorted_layers.runs if not run.reviews and not run.is_edited()]


def _superseded(sorted_layers: SortedLayers, layers: Sequence[Layer]) -> Iterator[Stored]:
    """The layers of untouched runs whose classes the new run has found anew, over their area."""
    names = {name_key(layer.name) for layer in layers} - {DOUBTS}
    area = shapely.box(*stamp_in(layers[0].attributes)["area"])
    for run in _untouched(sorted_layers):
        earlier = stamp_in(run.own[0].layer.attributes).get("area")
        if not earlier or not area.covers(shapely.box(*earlier)):
            continue
        keys = [name_key(entry.layer.name).removesuffix(HEATMAP_ENDING) for entry in run.own]
        if names.intersection(keys):
            yield from (e for e, key in zip(run.own, keys, strict=True) if key in {*names, DOUBTS})
