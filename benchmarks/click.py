"""Time a click on Submit for a small region in HistomicsUI, until its outlines are on screen.

Our share of the wait runs from when the worker takes the job until it reports success. That is all
of the plugin's work, with its start and exit, and a little of the worker's own.
"""

import argparse
import statistics
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from archive import RUNNING, SUCCESS, Archive, Person, serving
from viewer import POLYGONS, browsing

SIDE_PX = 2048
REPEATS = 5
_RESTART_S = 0.5


class Click(NamedTuple):
    wait_s: float
    ours_s: float

    @property
    def share(self) -> float:
        return self.ours_s / self.wait_s


def clicks(archive: Archive, slide: Path, model: Path, repeats: int = REPEATS) -> list[Click]:
    """Each is on a new box, along the slide's middle. The first is the first job on that slide."""
    person = Person(archive)
    item = person.upload(slide)["itemId"]
    person.upload(model, person.subfolder("Models"))
    size, results = person.client.get(f"item/{item}/tiles"), []
    with browsing(person) as viewer:
        viewer.open(item)
        viewer.choose("SegmentWSI")
        for number in range(repeats):
            left = (size["sizeX"] - SIDE_PX) * (number + 1) // (repeats + 1)
            box = (left, (size["sizeY"] - SIDE_PX) // 2, SIDE_PX, SIDE_PX)
            viewer.set_region(box)
            # The viewer polls for news, less often the longer it has had none.
            viewer.page.wait_for_timeout(3000 + 370 * number)
            viewer.page.evaluate(_STOPWATCH)
            job = viewer.submit()
            wait_s = viewer.page.evaluate("window.waited") / 1000
            ended = person.outcome(job)
            assert ended["status"] == SUCCESS, ended["log"]
            results.append(Click(wait_s, _lifetime(ended)))
    return results


# From the click to the frame after the first new outline. A box of doubt counts too, so that a
# region in which nothing is found ends the wait.
_STOPWATCH = f"""() => {{
    const count = () => {POLYGONS};
    const before = count();
    window.waited = new Promise((resolve, reject) => document.addEventListener('click', () => {{
        const clicked = performance.now(), timer = setInterval(() => {{
            if (count() > before) {{
                clearInterval(timer);
                requestAnimationFrame(() => resolve(performance.now() - clicked));
            }} else if (performance.now() - clicked > 60000) reject(Error('Nothing appeared.'));
        }}, 20);
    }}, {{once: true, capture: true}}));
}}"""


def _lifetime(job: dict) -> float:
    made = datetime.fromisoformat(job["created"])
    after = {
        stamp["status"]: (datetime.fromisoformat(stamp["time"]) - made).total_seconds()
        for stamp in reversed(job["timestamps"])
    }
    # The server sometimes loses a job's start, which the worker then reports again, too late.
    return after[SUCCESS] - (after[RUNNING] if after[RUNNING] < _RESTART_S else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model from accuracy.py")
    parser.add_argument("slide", type=Path, help="a large slide of solid tissue, from speed.py")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, serving(Path(work) / "home") as archive:
        results = clicks(archive, given.slide, given.model)
    for click in results:
        print(f"{click.wait_s:.2f} s, of which ours {click.ours_s:.2f} s ({click.share:.0%})")
    print(f"Median share: {statistics.median(click.share for click in results):.0%}")


if __name__ == "__main__":
    main()
