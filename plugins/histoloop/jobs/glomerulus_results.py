"""A scoring study's results: its tables, the raters' agreement, and the slides' metadata."""

import io
import logging

import pandas as pd

from histoloop.analysis.agreement.scales import BINARY, Scale
from histoloop.core.columns import CHARACTERISTIC, CLUSTER, ITEM
from histoloop.formats.tables.frames import records
from histoloop.formats.tables.writing import write_sheets, write_table
from histoloop.glomeruli import results
from histoloop.glomeruli.descriptors import DAMAGE, DAMAGE_STEPS, STEPS, questions
from histoloop.glomeruli.sheet_writing import CAVEAT
from histoloop.jobs.agreement_output import agreement_report
from histoloop.jobs.glomerulus_study import SUMMARY_KEY, OpenStudy
from histoloop.store.study_folder import Tray

_SCALES = {
    "binary": BINARY,
    "probability": Scale.of(STEPS["probability"]),
    "percent": Scale.quantity((0, 100)),
    "damage": Scale.of(DAMAGE_STEPS),
}

log = logging.getLogger(__name__)


def deliver(
    work: OpenStudy, *, is_finished: bool, with_scores: bool
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """Returns the ratings and the biopsies' summaries, if there are scores to show."""
    if not is_finished:
        work.withdraw()
    work.save()
    tray, progress = work.folder.tray(), results.progress_table(work.readings)
    if not work.study.raters:
        log.info("Check the links in %s.", work.folder.tray("links").place)
        log.info("Correct them in %s, and then run this again with --raters.", tray.place)
        return None, None
    _put_table(tray, "progress.csv", progress)
    for rater, own in progress.groupby("rater", sort=False):
        counts = own["finished"].sum(), own["glomeruli"].sum()
        place = work.folder.rater_tray(str(rater)).place
        log.info("%s has finished %d of %d glomeruli: %s", rater, *counts, place)
        if aside := own["columns set aside"].sum():
            log.warning(
                "%d of their columns do not count, as their outlines or links changed.", aside
            )
    if not with_scores:
        return None, None
    ratings, biopsies = _save_scores(work, tray, is_finished)
    if is_finished:
        _publish(work, biopsies)
    return ratings, biopsies


def _save_scores(
    work: OpenStudy, tray: Tray, is_finished: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    study, readings = work.study, work.readings
    ratings, damage = (
        results.rating_table(study, readings, by_level=False),
        results.damage_table(readings),
    )
    raters = results.by_rater(study, ratings, damage)
    biopsies = results.by_biopsy(work.biopsies, raters)
    notes = [
        CAVEAT,
        *["Scoring is not finished, so these results will change."] * (not is_finished),
    ]
    sheets = {
        "by rater": raters,
        "descriptors": results.by_descriptor(study, ratings),
        "notes": results.note_table(study, readings),
        "about": pd.DataFrame({"note": notes}),
    }
    write_sheets(content := io.BytesIO(), {"biopsies": biopsies, **sheets})
    log.info("The summary is %s.", tray.put("summary.xlsx", content.getvalue()))
    kinds = {q.title: q.answer for q in questions(study.descriptors)} | {DAMAGE: "damage"}
    ratings = pd.concat([ratings, damage] if len(damage) else [ratings], ignore_index=True)
    ratings = ratings.drop(columns="finished")
    _put_ratings(tray, "ratings", ratings, kinds)
    if study.each_level:
        levels = results.rating_table(study, readings, by_level=True).drop(columns="finished")
        _put_ratings(tray, "level-ratings", levels, kinds)
    if ratings.duplicated([ITEM, CHARACTERISTIC]).any():
        scales = {
            name: _SCALES[kinds.get(name, "binary")] for name in ratings[CHARACTERISTIC].unique()
        }
        strata = [column for column in results.STRATA if ratings[column].nunique() > 1]
        report = agreement_report(ratings, scales, strata=strata, notes=notes)
        log.info("The raters' agreement is in %s.", report.save(tray))
    return ratings, biopsies


def _put_ratings(tray: Tray, stem: str, ratings: pd.DataFrame, kinds: dict[str, str]) -> None:
    """A file for each scale, as `histoloop agreement` takes one."""
    scales = ratings[CHARACTERISTIC].map(lambda name: kinds.get(name, "binary"))
    for kind, rows in ratings.rename(columns={CLUSTER: "biopsy"}).groupby(scales):
        name = f"{stem}.csv" if kind == "binary" else f"{stem}-{kind}.csv"
        _put_table(tray, name, rows.dropna(axis=1, how="all"))


def _put_table(tray: Tray, name: str, table: pd.DataFrame) -> None:
    write_table(content := io.BytesIO(), ".csv", table)
    tray.put(name, content.getvalue())


def _publish(work: OpenStudy, biopsies: pd.DataFrame) -> None:
    """Each slide gets its biopsy's row, which names no rater."""
    work.study.is_published = True
    work.save()
    # The code would tell a rater which of their sheets this slide is.
    for biopsy, row in zip(work.biopsies, records(biopsies.drop(columns="code")), strict=True):
        values = {"status": "finished", "scoring": work.study.mode, **row, "note": CAVEAT}
        for slide in biopsy.slides:
            work.cases[slide].save_summary(SUMMARY_KEY, values)
    log.info("Scoring is finished.")
