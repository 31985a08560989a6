"""From a long table of ratings to `agreement.json` and its report, for any job that has ratings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from histoloop.analysis.agreement.results import Agreement, dump_result
from histoloop.analysis.agreement.scales import Scale
from histoloop.analysis.agreement.study import study_agreement
from histoloop.reports.agreement import agreement_page
from histoloop.store.places import Folder

RESULT_FILE, PAGE_FILE = FILES = ("agreement.json", "agreement.html")


@dataclass(frozen=True)
class AgreementReport:
    result: Agreement
    page: bytes

    def save(self, folder: Folder) -> str:
        """Store both files, and say where the page is."""
        folder.put(RESULT_FILE, dump_result(self.result))
        return folder.put(PAGE_FILE, self.page)


def agreement_report(
    ratings: pd.DataFrame,
    scales: Scale | Mapping[str, Scale],
    *,
    strata: Sequence[str] = (),
    models: Collection[str] = (),
    merges: Mapping[str, Mapping[float, float]] | None = None,
    anonymous: bool = False,
    notes: Sequence[str] = (),
    links: Mapping[str, str] | None = None,
) -> AgreementReport:
    """The arguments are those of `study_agreement`, and the viewer's address of some items."""
    result = study_agreement(
        ratings,
        scales,
        strata=strata,
        models=models,
        merges=merges,
        anonymous=anonymous,
        notes=notes,
    )
    return AgreementReport(result, agreement_page(result, links=links))
