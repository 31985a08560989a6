"""Raters' layers on a server: who made them, who may see them, and storing their consensus."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from histoloop.core.errors import InputError
from histoloop.core.layers import REVIEWED, Layer, Shape
from histoloop.formats.context import Notes
from histoloop.store.case import Case
from histoloop.store.drawing import class_keys
from histoloop.store.girder.annotations import ItemAnnotations, in_portions
from histoloop.store.girder.connection import Connection, Record
from histoloop.store.girder.layer_records import stored
from histoloop.store.girder.palette import offer_classes
from histoloop.store.girder.resources import Resource
from histoloop.store.girder.runs import SortedLayers, Stored, StoredRun
from histoloop.store.raters import consensus_layers as consensus
from histoloop.store.raters.changes import noting_changes, work_digests
from histoloop.store.raters.desk import Signed
from histoloop.store.raters.names import without_rater

_OWNER = 2


class GirderDesk:
    def __init__(self, case: Case, item: Resource, folder: Resource) -> None:
        self.case = case
        self._item, self._folder, self._connection = item, folder, item.connection
        self._annotations = ItemAnnotations(item)

    def signed_sets(self) -> list[Signed]:
        return self._signed(SortedLayers(self._read(of_consensus=False)))

    def read(self) -> tuple[list[Signed], list[str]]:
        entries = self._read(of_consensus=False)
        return self._signed(SortedLayers(entries)), work_digests(e.layer for e in entries)

    def _read(self, *, of_consensus: bool) -> list[Stored]:
        """The layers of a consensus, or the others. Their names and stamps tell which are which."""
        records = self._annotations.listing()
        classes = consensus.by_class([stored(record).layer for record in records])
        ours = {index for own in classes.values() for index in own}
        wanted = [r for index, r in enumerate(records) if (index in ours) == of_consensus]
        return self._annotations.read(wanted)

    def _signed(self, found: SortedLayers) -> list[Signed]:
        people = [*found.drawn, *(entry for run in found.runs for entry in run.added)]
        sets = []
        for number, run in enumerate(copy for own in found.runs for copy in _copies(own)):
            worker = _worker(run, people)
            added = [entry for entry in run.added if entry.creator == worker]
            people = [entry for entry in people if not any(entry is own for own in added)]
            areas = [review.area for review in run.reviews if review.entry.creator == worker]
            review = [Layer(REVIEWED, tuple(map(Shape, areas)))] * bool(areas)
            layers = [entry.layer for entry in run.own + added] + review
            sets.append(Signed(self._name(worker), f"{self.case.name} (run {number + 1})", layers))
        reviewers = {review.entry.creator for run in found.runs for review in run.reviews}
        for creator in dict.fromkeys(entry.creator for entry in people):
            own = [entry for entry in people if entry.creator == creator]
            name, layers = self._name(creator), [entry.layer for entry in own]
            place, note = f"{self.case.name} ({name})", self._who_else(own)
            sets.append(Signed(name, place, layers, note, creator in reviewers))
        return sets

    def is_blinded(self, *, has_copies: bool) -> bool:
        layers = self._annotations.records_without(consensus.CONSENSUS)
        return has_copies or any(map(self._is_hidden, layers))

    def check_may_keep_private(self) -> None:
        self._connection.check_may_manage_sharing()

    def is_writable(self) -> bool:
        return self._annotations.is_writable()

    def save_consensus(self, layers: Sequence[Layer], *, private: bool) -> tuple[str, list[str]]:
        earlier = self._read(of_consensus=True)
        untouched = [e.created == e.updated and consensus.is_untouched(e.layer) for e in earlier]
        fresh, needless, kept = consensus.plan_rerun([e.layer for e in earlier], untouched, layers)
        if fresh:
            parts = [replace(la, shapes=own) for la in fresh for own in in_portions(la.shapes)]
            others = self._annotations.add_all(
                consensus.sealed(parts), consensus.CONSENSUS, Notes(), private=private
            )
            replaced = [earlier[index] for index in needless]
            if private:
                # A colleague could not see ours, and would be left with none.
                replaced = [
                    entry for entry in replaced if entry.creator == self._connection.user_id
                ]
            old = {entry.id: entry.version for entry in replaced}
            # Whoever saved one of them in the meantime is correcting them.
            if old.items() <= {own["_id"]: own["_version"] for own in others}.items():
                self._annotations.remove_untouched([own for own in others if own["_id"] in old])
            if self._folder.is_writable:
                offer_classes(self._folder, {la.name: la.colour for la in fresh if la.colour})
        return self._item.address, kept

    def _name(self, user: str) -> str:
        return _login(self._connection, user) if user else ""

    def _who_else(self, entries: Sequence[Stored]) -> str:
        """The viewer draws into whichever layer is active, which may be a colleague's."""
        return " ".join(
            f"{self._name(e.editor)} was the last to change {self._name(e.creator)}'s layer "
            f"{e.layer.name!r}."
            for e in entries
            if e.editor != e.creator and not without_rater(e.layer)[1]
        )

    def _is_hidden(self, layer: Record) -> bool:
        """A layer starts with its folder's sharing. Only an owner can see whether it kept it."""
        folder = self._folder.record
        if folder.get("public"):
            return not layer.get("public")
        if layer.get("public"):
            return False
        is_owner = min(layer["_accessLevel"], folder["_accessLevel"]) == _OWNER
        if not is_owner or not self._connection.may_manage_sharing:
            return True
        return not self._viewers <= self._who_sees("annotation", layer)

    @cached_property
    def _viewers(self) -> set[str]:
        return self._who_sees("folder", self._folder.record)

    def _who_sees(self, kind: str, record: Record) -> set[str]:
        doing = f"see who shares {self._item.name!r}"
        access = self._connection.get(f"{kind}/{record['_id']}/access", doing)
        return {entry["id"] for entry in access["users"] + access["groups"]}


def with_changes_noted(entries: Sequence[Stored]) -> list[Stored]:
    work: dict[str, list[Layer]] = {}
    for entry in entries:
        work.setdefault(f"the layer {entry.layer.name!r}", []).append(entry.layer)
    layers = noting_changes([entry.layer for entry in entries], work)
    return [replace(entry, layer=layer) for entry, layer in zip(entries, layers, strict=True)]


def _copies(run: StoredRun) -> list[StoredRun]:
    """Each rater may have copied a run, to correct it alone."""
    creators = dict.fromkeys(entry.creator for entry in run.own)
    return [replace(run, own=[e for e in run.own if e.creator == own]) for own in creators]


def _worker(run: StoredRun, people: Sequence[Stored]) -> str:
    """Who changed a run last, or else who reviewed it and drew none of its classes themselves.

    Raters draw and review on slides that a model has segmented without ever looking at its run.
    """
    if edited := [entry for entry in run.own if entry.created != entry.updated]:
        return max(edited, key=lambda entry: entry.updated).editor
    drawing = {e.creator for e in people if class_keys(without_rater(e.layer)[0]) & run.classes}
    reviewers = [r.entry.creator for r in run.reviews if r.entry.creator not in drawing]
    return run.own[0].creator if run.own[0].creator in reviewers else next(iter(reviewers), "")


@cache
def _login(connection: Connection, user: str) -> str:
    """An account may be private, or gone."""
    with suppress(InputError):
        return str(connection.get(f"user/{user}", "look up a rater")["login"])
    return f"user {user[-6:]}"
