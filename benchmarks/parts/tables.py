"""Rows as they are measured, kept and printed."""

import json
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from histoloop.core.files import write_whole
from histoloop.core.threads import core_count
from parts.bench import Bench

Row = dict[str, str]


class Part(NamedTuple):
    name: str
    table: str
    """Parts that share this title share a table."""
    rows: Callable[[Bench], Iterable[Row]]


class Results:
    """A file for each part, saved after each row."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def measure(self, part: Part, bench: Bench) -> None:
        saved, started = {"hardware": hardware(), "rows": []}, time.perf_counter()
        for row in part.rows(bench):
            saved["rows"].append(row)
            write_whole(self._folder / f"{part.name}.json", json.dumps(saved, indent=1).encode())
            print(_line(row.values()), file=sys.stderr)
        print(f"{part.name} took {time.perf_counter() - started:.0f} s.", file=sys.stderr)

    def page(self, parts: Iterable[Part]) -> str:
        tables, machines = {}, {}
        for part in parts:
            if (path := self._folder / f"{part.name}.json").exists():
                saved = json.loads(path.read_text())
                tables.setdefault(part.table, []).extend(saved["rows"])
                machines.setdefault(saved["hardware"], []).append(part.name)
        blocks = [f"{machine}: {', '.join(names)}." for machine, names in machines.items()]
        return "\n\n".join(blocks + [f"## {name}\n\n{table(own)}" for name, own in tables.items()])


def table(rows: list[Row]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [_line(row.get(heading, "") for heading in headings) for row in rows]
    return "\n".join([_line(headings), "|---" * len(headings) + "|", *lines])


def _line(cells: Iterable[object]) -> str:
    return "|" + "".join(f" {cell} |".replace("  ", " ") for cell in cells)


def seconds(value: float) -> str:
    return f"{value:,.0f} s" if value >= 100 else f"{value:.{1 if value >= 1 else 2}f} s"


def ratio(value: float) -> str:
    return f"{value:,.0f}x" if value >= 100 else f"{value:.1f}x"


def hardware() -> str:
    described = Path("/proc/cpuinfo")
    facts = described.read_text() if described.exists() else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", facts)), platform.machine())
    abilities = {"bfloat16": "_bf16", "int8": "_vnni"}
    has = " and ".join(kind for kind, flag in abilities.items() if flag in facts)
    python = platform.python_version()
    return f"{core_count()} core(s) of {name}{f' with {has}' * bool(has)}, Python {python}"
