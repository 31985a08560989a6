"""Train on the kidney biopsies with several seeds, and score each model on the test slides."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path


def histoloop(*arguments) -> None:
    subprocess.run([sys.executable, "-m", "histoloop", *map(str, arguments)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kidney", type=Path, help="the folder with train/ and test/")
    parser.add_argument("work", type=Path, help="a folder for the models and reports")
    parser.add_argument("--minutes", default=10)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()

    rows = []
    for seed in arguments.seeds:
        model, report = arguments.work / f"kidney-{seed}.model", arguments.work / f"report-{seed}"
        options = (
            "--layers",
            "glomerulus,sclerotic",
            "--minutes",
            arguments.minutes,
            "--seed",
            seed,
        )
        started = time.perf_counter()
        histoloop("train", arguments.kidney / "train", "--output", model, *options)
        row = {"Training, s": time.perf_counter() - started}
        histoloop("evaluate", arguments.kidney / "test", "--model", model, "--output", report)
        overall = json.loads((report / "scores.json").read_text())["models"][0]["overall"]
        for name, scores in {"merged": overall["merged"], **overall["classes"]}.items():
            row |= {f"Dice, {name}": scores["dice"], f"Object F1, {name}": scores["object_f1"]}
        rows.append(row)

    print("| |", *(f"Seed {seed} |" for seed in arguments.seeds), "Mean |")
    print("|---" * (len(rows) + 2) + "|")
    for measure in rows[0]:
        values = [row[measure] for row in rows]
        print(f"| {measure} |", *(f"{value:.3f} |" for value in [*values, statistics.mean(values)]))


if __name__ == "__main__":
    main()
