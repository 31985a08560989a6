"""A spreadsheet with one row per slide, as people keep them."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from histoloop.core.errors import InputError, quoted
from histoloop.core.files import read_bytes
from histoloop.core.layers import name_key

_LIMIT_MIB = 64
_SLIDE_HEADINGS = ("slide", "file", "image", "name")


def column_key(heading: str) -> str:
    """What `Patient`, `patient_id` and `Patient ID` have in common."""
    return " ".join(name_key(heading).replace("_", " ").replace("-", " ").split()).removesuffix(
        " id"
    )


def read_column(path: Path, heading: str, slides: Sequence[str]) -> dict[str, str]:
    """Map the slides' file names to their values under `heading`; unlisted ones are left out.

    The heading marks the header row, and the slide column is the one that names most slides.
    """
    for rows in _readings(path):
        for start, header in enumerate(rows):
            keys = [column_key(cell) for cell in header]
            if column_key(heading) in keys and sum(map(bool, keys)) > 1:
                if keys.count(column_key(heading)) > 1:
                    raise InputError(f"{path} has more than one column called {heading!r}.")
                body = [row + [""] * (len(keys) - len(row)) for row in rows[start + 1 :]]
                return _values(path, keys, body, keys.index(column_key(heading)), slides)
    raise InputError(f"{path} needs a column called {heading!r} and a column of slide names.")


def _readings(path: Path) -> Iterator[list[list[str]]]:
    """The rows of each sheet of a workbook, or of a text file under each usual separator."""
    content = read_bytes(path, limit_mib=_LIMIT_MIB)
    try:
        if path.suffix.lower() == ".xlsx":
            import openpyxl

            for sheet in openpyxl.load_workbook(io.BytesIO(content), True, data_only=True):
                yield _cells(sheet.iter_rows(values_only=True))
        else:
            text = content.decode("utf-8-sig")
            for separator in ",;\t|":
                lines = io.StringIO(text, newline="")
                yield _cells(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except (ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} ({error}). Save it as CSV UTF-8 or .xlsx.") from error


def _cells(rows: Iterable[Iterable[object]]) -> list[list[str]]:
    return [["" if cell is None else str(cell).strip() for cell in row] for row in rows]


def _values(
    path: Path, keys: list[str], rows: list[list[str]], column: int, slides: Sequence[str]
) -> dict[str, str]:
    known: dict[str, set[str]] = {}
    for slide in slides:
        for ending in _endings(slide):
            for form in (ending, ending.removesuffix(Path(ending).suffix.casefold())):
                known.setdefault(form, set()).add(slide)

    def slides_in(cell: str) -> set[str]:
        return next((known[ending] for ending in _endings(cell) if ending in known), set())

    def fitness(index: int) -> tuple[int, bool]:
        named = {slide for row in rows for slide in slides_in(row[index])}
        return len(named), any(word in keys[index] for word in _SLIDE_HEADINGS)

    names = max((index for index in range(len(keys)) if index != column), key=fitness)
    if not fitness(names)[0]:
        raise InputError(f"No column of {path} names the slides ({quoted(slides, most=3)}).")
    values: dict[str, str] = {}
    for row in rows:
        matches, value = slides_in(row[names]), row[column]
        if len(matches) > 1:
            raise InputError(f"In {path}, {row[names]!r} could be {quoted(sorted(matches))}.")
        for slide in matches if value else ():
            if name_key(values.setdefault(slide, value)) != name_key(value):
                raise InputError(
                    f"{path} lists {slide} under both {values[slide]!r} and {value!r}."
                )
    return values


def _endings(name: str) -> list[str]:
    """A slide may be named with any number of its folders. The longest form comes first."""
    parts = name_key(name).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
