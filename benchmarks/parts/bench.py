"""What every part works with: folders, the model, the peers' Pythons and a server."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from archive import Archive, Person, serving
from timing import Run, timed

COMMAND = (sys.executable, "-m", "histoloop")
PEERS = Path(__file__).parents[1] / "peers"
_REPEATS, _ENOUGH_S = 3, 2


@dataclass(eq=False)
class Bench:
    data: Path
    work: Path
    model: Path
    """Trained on the kidney biopsies."""
    pythons: list[Path]
    is_quick: bool
    has_server: bool
    stack: ExitStack
    measured: dict[object, object] = field(default_factory=dict)
    """For figures that several tables show."""

    def size(self, full, quick):
        return quick if self.is_quick else full

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """An input, file or folder, that is made once. Its name must say all that decides it."""
        if not (path := self.work / "inputs" / name).exists():
            make(draft := self.scratch() / name)
            path.parent.mkdir(exist_ok=True)
            draft.rename(path)
        return path

    def once(self, key: object, measure: Callable[[], object]):
        if key not in self.measured:
            self.measured[key] = measure()
        return self.measured[key]

    def scratch(self) -> Path:
        """A new, empty folder that lasts as long as the run."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def repeated(self, run: Callable[[], Run]) -> Run:
        """The median of three runs, or the quickest of fewer where they take long."""
        runs, started = [run()], time.perf_counter()
        while len(runs) < self.size(_REPEATS, 1):
            if runs[0].seconds + time.perf_counter() - started > _ENOUGH_S:
                break
            runs.append(run())
        return sorted(runs)[(len(runs) - 1) // 2]

    def peer(self, module: str, script: str, *arguments, limit_s: float = 86_400) -> Run | None:
        """Run a script of peers/ in the first Python that has a module, if any has."""
        python = next((own for own in self.pythons if _has(own, module)), None)
        command = (python, PEERS / f"{script}.py", *arguments)
        return python and self.repeated(lambda: timed(*command, limit_s=limit_s))

    @cached_property
    def archive(self) -> Archive:
        """A DSA that runs on the same cores."""
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        return self.stack.enter_context(serving(Path(home) / "home"))

    @cached_property
    def person(self) -> Person:
        person = Person(self.archive)
        os.environ["GIRDER_API_KEY"] = person.key
        return person

    @cached_property
    def _scratch(self) -> Path:
        self.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.work))
        self.stack.callback(shutil.rmtree, folder)
        return folder


def clocked(work: Callable[[], object]) -> Run:
    """For what runs in this process or on the server."""
    started = time.perf_counter()
    work()
    return Run(time.perf_counter() - started, 0)


@cache
def _has(python: Path, module: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    return not subprocess.run([python, "-c", probe, module]).returncode
