"""Measure the rule for a series against a majority vote, and what is found unfamiliar, on test patients.

    python benchmarks/series.py WORKSPACE... [--other DICOM...]
    python benchmarks/series.py --phantoms

The workspaces are those that benchmarks/risk.py leaves: each one's first version and its default update are measured
at the sites that they learned. Each DICOM path holds a series that should be unfamiliar, such as a head.
--phantoms trains ResNet-18 on generated scans with a lesion in a tenth of the slices instead.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

import hospital_cl
from hospital_cl.core.calibration import tempered
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_result, series_unfamiliarity
from hospital_cl.core.resize import slice_resizer
from hospital_cl.learning.device import CPU
from hospital_cl.learning.inference import exported_outputs, predict, unfamiliarity
from hospital_cl.learning.model import load_classifier
from hospital_cl.phantoms import HEALTHY, ILL, NORTH, write_site
from hospital_cl.workflows.steps.judging import snapshot
from hospital_cl.workspace.folder import open_workspace
from hospital_cl.workspace.versions import load_version

TRAINING_RANGE = -1000, 150  # That of the real sources. The other series are clipped to it, to give no easy hint.
DENSE_LESION = {HEALTHY: 0, ILL: 800}


def measure(workspace: Path, number: int, others: dict[str, np.ndarray], rows: dict[str, list]) -> None:
    with open_workspace(workspace) as opened:
        version = load_version(opened, number)
        test = snapshot(opened).at_sites(version.manifest.sites).where(lambda study: study.split == "test")
    model, limit = (
        load_classifier(version.manifest.architecture, version.weights(), CPU),
        version.manifest.unfamiliar_above,
    )
    probabilities, distances = predict(model, test, CPU)
    strangeness = unfamiliarity(model, distances)
    uncalibrated = tempered(probabilities, 1 / model.temperature.item())
    for site in sorted(test.sites):
        studies = [indices for _, indices in test.by_study(site)]
        truth = np.array([version.classes.index(study.label) for study, _ in test.by_study(site)])
        weights = 1 / np.bincount(truth)[truth]
        for name, slices, rule in (("vote", uncalibrated, MAJORITY_VOTE), ("fitted", probabilities, version.rule)):
            predicted, chances = map(np.array, zip(*(series_result(slices[i], rule) for i in studies), strict=True))
            of_label = chances[np.arange(len(truth)), truth]
            rows[f"{site}|Balanced accuracy, %|{name}"].append(100 * np.average(predicted == truth, weights=weights))
            rows[f"{site}|Log loss|{name}"].append(np.average(-np.log(of_label), weights=weights))
        rows[f"{site}|unfamiliar"].append([series_unfamiliarity(strangeness[i]) > limit for i in studies])
    for name, hu in others.items():
        stored = np.stack([slice_resizer(version.manifest.architecture.store_size)(pixels) for pixels in hu])
        rows[f"{name}|times"].append(series_unfamiliarity(exported_outputs(model, stored)[1]) / limit)
    rows["percents"].append(version.rule.top_percent)


def print_results(rows: dict[str, list]) -> None:
    print("| Site | Figure | Majority vote | Fitted rule | Difference |\n|---|---|---|---|---|")
    for key in (key.removesuffix("|vote") for key in rows if key.endswith("|vote")):
        vote, fitted = np.array(rows[f"{key}|vote"]), np.array(rows[f"{key}|fitted"])
        low, high = stats.ttest_rel(fitted, vote).confidence_interval()
        difference = f"{(fitted - vote).mean():+.3g} ({low:+.3g} to {high:+.3g}), {len(vote)} models"
        print("|", key.replace("|", " | "), f"| {vote.mean():.3g} | {fitted.mean():.3g} | {difference} |")
    print("Per cent of slices chosen:", rows["percents"])
    for key, found in rows.items():
        name, _, kind = key.partition("|")
        if kind == "unfamiliar":
            marked, worst = np.concatenate(found), max(map(np.mean, found))
            print(f"{name}: {marked.sum()} of {len(marked)} test series unfamiliar; at most {worst:.1%} for one model")
        elif kind == "times":
            print(f"{name}: {min(found):.2f} to {max(found):.2f} times the threshold, over {len(found)} models")


def phantom_workspace(folder: Path, seed: int) -> Path:
    site, workspace = replace(NORTH, patch_hu=DENSE_LESION, patchy_share=0.1), folder / "workspace"
    write_site(folder / "dicom", site, {"train": 30, "val": 10, "test": 25}, slices=20, size=96, seed=seed)
    hospital_cl.init(workspace=workspace, store_size=64)
    hospital_cl.ingest(folder / "dicom", site="phantoms", labels=folder / "dicom" / "labels.csv", workspace=workspace)
    hospital_cl.train(site="phantoms", workspace=workspace, backbone="resnet18.a1_in1k", seed=seed)
    return workspace


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("workspaces", type=Path, nargs="*")
    parser.add_argument("--other", type=Path, nargs="*", default=[])
    parser.add_argument("--phantoms", action="store_true")
    flags, rows = parser.parse_args(), defaultdict(list)
    others = {path.name: next(hospital_cl.read_series(path)).hu.clip(*TRAINING_RANGE) for path in flags.other}
    for workspace, number in ((workspace, number) for workspace in flags.workspaces for number in (1, 2)):
        measure(workspace, number, others, rows)
    for seed in range(3 * flags.phantoms):
        with tempfile.TemporaryDirectory() as folder:
            measure(phantom_workspace(Path(folder), seed), 1, others, rows)
    print_results(rows)


if __name__ == "__main__":
    main()
