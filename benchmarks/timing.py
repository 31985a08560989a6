"""Timing a whole process.

A driver that uses this imports nothing heavy, as a child's peak memory starts from its parent's.
"""

import os
import subprocess
import sys
import threading
import time
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.mib:,.0f} MiB"


def timed(*command, limit_s: float = 86_400) -> Run:
    """A process that reaches the limit is stopped, and its time is then a lower bound."""
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        (timer := threading.Timer(limit_s, process.kill)).start()
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
    if status and time.perf_counter() - started < limit_s:
        sys.exit(errors.decode())
    return Run(time.perf_counter() - started, usage.ru_maxrss / 1024)
