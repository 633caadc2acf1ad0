"""Run `compare` in both orders on several splits of two sites, and pool the runs into one table.

    python benchmarks/strategies.py OUT SPLIT... [-- FLAGS OF COMPARE]

Each SPLIT is a folder with SITE/dicom and SITE/labels.csv for both sites. Started again, it goes on where it stopped.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import hospital_cl

FIGURES = {
    "old_balanced_accuracy": "Old site",
    "new_balanced_accuracy": "New site",
    "negative_flip_rate": "Negative flips",
    "balanced_bwt": "BWT",
}
BASELINES = "stable-drift", "random", "anchored-no-drift"


def compare_both_ways(split: Path, out: Path, flags: list[str]) -> list[dict]:
    workspace = out / split.name / "workspace"
    sites = sorted(labels.parent for labels in split.glob("*/labels.csv"))
    if not workspace.exists():
        hospital_cl.init(workspace=workspace)
    documents = []
    for site in sites:
        hospital_cl.ingest(site / "dicom", site=site.name, labels=site / "labels.csv", workspace=workspace)
    for old, new in (sites, sites[::-1]):
        report = out / split.name / f"{old.name}-first"
        if not (report / "compare.html").exists():
            places = ["--site", old.name, "--site", new.name, "--out", report, "--workspace", workspace]
            command = [Path(sys.executable).with_name("hospital-cl"), "compare", *places, *flags]
            subprocess.run(command, stdout=sys.stderr, check=True)
        documents.append(json.loads((report / "compare.json").read_text()))
    return documents


def points(documents: list[dict], level: str) -> dict[str, np.ndarray]:
    """For each strategy of every run, [runs, figures] in per cent."""
    runs = [{s["strategy"]: s["figures"] for s in run["strategies"] if s["level"] == level} for run in documents]
    return {
        strategy: 100 * np.array([[run[strategy][name]["value"] for name in FIGURES] for run in runs])
        for strategy in runs[0]
        if all(strategy in run for run in runs)
    }


def with_interval(differences: np.ndarray) -> str:
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def print_table(title: str, by_strategy: dict[str, np.ndarray]) -> None:
    rows = [[title, *FIGURES.values()], ["---"] * (1 + len(FIGURES))]
    rows += [[f"`{name}`", *(f"{mean:.1f}" for mean in runs.mean(axis=0))] for name, runs in by_strategy.items()]
    for name in (name for name in BASELINES if {name, "anchored"} <= set(by_strategy)):
        rows.append([f"`anchored` less `{name}`", *map(with_interval, (by_strategy["anchored"] - by_strategy[name]).T)])
    print(*("| " + " | ".join(row) + " |" for row in rows), "", sep="\n")


def main() -> None:
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    if end < 3:
        sys.exit(__doc__)
    out, *splits = map(Path, sys.argv[1:end])
    documents = [document for split in splits for document in compare_both_ways(split, out, sys.argv[end + 1 :])]
    for level in ("slice", "patient"):
        print_table(f"Per {level}, {len(documents)} runs", points(documents, level))
    for order in (documents[0::2], documents[1::2]):
        print_table(f"Per slice, {order[0]['sites'][0]} first", points(order, "slice"))


if __name__ == "__main__":
    main()
