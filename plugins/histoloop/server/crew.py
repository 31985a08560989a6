"""The server's workers. One that is killed is replaced."""

import logging
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from histoloop.server.processes import Service, running
from histoloop.server.programs import INSIDE, Programs

log = logging.getLogger(__name__)


class Crew:
    def __init__(
        self, programs: Programs, private: Path, logs: Path, environment: Mapping[str, str]
    ) -> None:
        """Each worker notes its job, with the job's token, somewhere in the folder `private`."""
        self._python, self._notes = programs.python, private / "jobs"
        self._logs, self._environment = logs, environment
        self._workers: dict[int, tuple[Service, ExitStack]] = {}
        self._notes.mkdir()

    def start(self, count: int) -> None:
        for number in range(1, count + 1):
            self._start(number)

    def check(self) -> None:
        """A worker that ends by itself has a fault, and so would its replacement."""
        for number, (worker, stack) in list(self._workers.items()):
            if worker.was_killed:
                log.warning("%s was killed, so another takes its place.", worker.name)
                stack.close()
                worker.log.replace(worker.log.with_suffix(".killed.log"))
                self._start(number)
            elif worker.process.returncode is not None:
                worker.check()

    def close(self) -> None:
        """All at once, or those that stop last would go on taking jobs."""
        with ExitStack() as stops:
            for worker, stack in self._workers.values():
                stops.enter_context(stack)
                worker.ask_to_stop()

    def _start(self, number: int) -> None:
        plugin = [sys.executable, "-m", "histoloop.cli.standby"]
        note = self._notes / f"worker-{number}"
        command, stack = [self._python, INSIDE / "worker.py", note], ExitStack()
        worker = running(f"Worker {number}", [*command, *plugin], self._logs, self._environment)
        self._workers[number] = stack.enter_context(worker), stack
