"""Timing a whole process."""

import json
import os
import subprocess
import sys
import threading
import time
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    mib: float
    processor_seconds: float = 0
    output: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.mib:,.0f} MiB"


class Failed(Exception):
    """Its message is what the process wrote."""


def timed(*command, limit_s: float = 86_400) -> Run:
    """A process that reaches the limit is stopped, and its time is then a lower bound."""
    # A child's peak memory starts from its parent's, so the parent is a bare Python.
    parent = [sys.executable, "-S", __file__, str(limit_s), *map(str, command)]
    ended = subprocess.run(parent, capture_output=True, text=True)
    if ended.returncode:
        raise Failed(ended.stderr)
    return Run(*json.loads(ended.stdout))


def _watch(limit_s: float, command: list[str]) -> None:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        (timer := threading.Timer(limit_s, process.kill)).start()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        timer.cancel()
    if status and seconds < limit_s:
        sys.exit(f"{' '.join(command)} ended with {os.waitstatus_to_exitcode(status)}.")
    print(json.dumps([seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, output]))


if __name__ == "__main__":
    _watch(float(sys.argv[1]), sys.argv[2:])
