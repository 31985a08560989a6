"""Measuring a list of slides one after the other, with one slide's objects in memory at a time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from histoloop.core import columns
from histoloop.core.errors import InputError, failures, quoted
from histoloop.core.layers import name_key, spellings
from histoloop.formats.tables.frames import records, slide_table, with_labels
from histoloop.formats.tables.labels import Labels
from histoloop.formats.tables.writing import TableWriter
from histoloop.jobs.options import Scale
from histoloop.measuring.columns import Summary
from histoloop.measuring.settings import Settings
from histoloop.measuring.slide import measure_slide
from histoloop.reports.sample import ObjectSample
from histoloop.store.case import Case
from histoloop.store.objects import SlideObjects, slide_objects

# Every layer adds a column to the rows of every other.
_MOST_LAYERS = 100

log = logging.getLogger(__name__)


@dataclass
class Measuring:
    classes: Sequence[str]
    names: Sequence[str]
    scale: Scale
    settings: Settings
    threads: int
    labels: Labels
    table: TableWriter
    sample: ObjectSample | None
    summaries: dict[str, Summary] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    _layers: dict[str, list[str]] = field(default_factory=dict)

    @property
    def technical(self) -> set[str]:
        """The summary's keys that describe the scan: they name no layer and no region."""
        keys = {key for summary in self.summaries.values() for key in summary}
        return {key for key in keys if ": " not in key and not key.endswith("area (mm^2)")}

    def run(self, cases: Sequence[Case]) -> None:
        """One bad slide does not stop the others. Raises InputError if none was measured."""
        for number, case in enumerate(cases):
            try:
                outcome = self._measure(number, case)
            except InputError as error:
                self.failed[case.name], outcome = str(error), "failed"
            finally:
                case.release()
            log.info("[%d/%d] %s: %s", number + 1, len(cases), case.name, outcome)
        if self.failed and not self.summaries:
            raise InputError(failures(list(self.failed.values()), len(cases), "slides"))
        if not self.summaries:
            name, reason = max(self.left_out.items(), key=lambda entry: len(entry[1]))
            raise InputError(f"No slide has anything to measure. {name}: {reason}.")

    def gaps(self) -> list[str]:
        """A slide without a layer is not counted as having none of its objects, so say that."""
        present = {slide: set(map(name_key, own)) for slide, own in self._layers.items()}
        lines = []
        for name in self._spellings():
            if lacking := [slide for slide, own in present.items() if name_key(name) not in own]:
                lines.append(
                    f"There is no layer {name!r} on {quoted(lacking, most=6)}, so its values there "
                    "are unknown. If there are no such objects, add an empty layer of that name."
                )
        return lines

    def _spellings(self) -> list[str]:
        return spellings([*self.classes, *(name for own in self._layers.values() for name in own)])

    def _measure(self, number: int, case: Case) -> str:
        sets = case.annotation_sets()
        found = slide_objects(sets, classes=self.classes, names=self.names)
        if not found.by_class:
            present = spellings(
                layer.name or "(nameless)" for own in sets.values() for layer in own
            )
            self.left_out[case.name] = (
                f"it has only the layers {quoted(present)}" if present else "it has no annotations"
            )
            if not self.classes:
                case.save_features(None, {})
            return self.left_out[case.name]
        del sets
        self._check(case.name, found)
        slide = self.scale.open(case)
        self.scale.warn_if_unused(slide)
        layers = found.layers()
        outlines = [shape.geometry for layer in layers for shape in layer.shapes]
        measured = measure_slide(slide, layers, self.settings, threads=self.threads)
        objects = _identified(measured.objects, number, case.name, found)
        row = with_labels(slide_table({case.name: measured.summary}), self.labels)
        case.save_features(with_labels(objects, self.labels), records(row)[0])
        if self.sample:
            self.sample.consider(case, slide, objects, outlines)
        self.table.add(objects)
        self.summaries[case.name], self._layers[case.name] = measured.summary, list(found.by_class)
        return ", ".join(f"{len(own):,} {name}" for name, own in found.by_class.items())

    def _check(self, slide: str, found: SlideObjects) -> None:
        """Give each class the spelling that it first had in the cohort."""
        if len(found.by_class) > _MOST_LAYERS:
            raise InputError(f"{slide} has over {_MOST_LAYERS} layers. Choose some with --layers.")
        first = {name_key(name): name for name in self._spellings()}
        found.by_class = {first.get(name_key(n), n): own for n, own in found.by_class.items()}
        if found.repeated:
            message = "%s: %d outlines repeat an object of another layer, and were counted once."
            log.warning(message, slide, found.repeated)


def _identified(objects: pd.DataFrame, number: int, name: str, found: SlideObjects) -> pd.DataFrame:
    """Histo-Cloud's two columns come first, and who made each outline follows its id."""
    entries = [entry for own in found.by_class.values() for entry in own]
    objects.insert(0, columns.FILE_NUMBER, number)
    objects.insert(1, columns.FILENAME, pd.Series(name, objects.index, "str"))
    objects.insert(4, "model", pd.Series([entry.model or None for entry in entries], dtype="str"))
    objects.insert(5, "origin", pd.Series([entry.origin for entry in entries], dtype="str"))
    return objects
