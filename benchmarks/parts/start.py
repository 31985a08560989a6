"""The answers that should feel instant."""

import sys

from parts.bench import COMMAND, Bench
from parts.tables import ratio, seconds
from timing import timed

_RUNS = 7
_ASKED = ("--help", "segment --help", "--list_cli", "SegmentWSI --xml")


def rows(bench: Bench):
    def median(*command) -> float:
        times = sorted(timed(*command).seconds for _ in range(bench.size(_RUNS, 1)))
        return times[len(times) // 2]

    bare = median(sys.executable, "-c", "import numpy")
    yield {"Command": '`python -c "import numpy"`', "Time": seconds(bare)}
    for asked in _ASKED:
        own = median(*COMMAND, *asked.split())
        yield {"Command": f"`histoloop {asked}`", "Time": seconds(own), "Ratio": ratio(own / bare)}
