"""Time a click on Submit for a small region in HistomicsUI, until its outlines are on screen.

Our share of the wait runs from when the worker takes the job until it reports success. That is all
of the plugin's work, with its start and exit, and a little of the worker's own.
"""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from archive import RUNNING, SUCCESS, Archive, Person
from parts import slides
from parts.bench import Bench
from parts.tables import seconds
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


def rows(bench: Bench):
    results = _clicks(
        bench.archive, slides.gigapixel(bench).path, bench.model, bench.size(REPEATS, 1)
    )
    middle = sorted(results, key=lambda click: click.share)[len(results) // 2]
    for label, click in (("The first on a slide", results[0]), ("The median", middle)):
        yield {
            "Click": label,
            "Wait": seconds(click.wait_s),
            "Ours": seconds(click.ours_s),
            "Share": f"{click.share:.0%}",
        }


def _clicks(archive: Archive, slide: Path, model: Path, repeats: int) -> list[Click]:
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
