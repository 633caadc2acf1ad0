"""Measure how well the drift report foretells forgetting, in both orders on several splits of two sites.

    python benchmarks/risk.py OUT SPLIT... [--fit] [--backbone NAME] [--image-size PIXELS]

Each SPLIT is a folder with SITE/dicom and SITE/labels.csv for both sites. Started again, it goes on where it stopped.
The tables are of test patients. With --fit, it gives instead the constants that suit the validation patients best.
"""

import argparse
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import hospital_cl
from hospital_cl.core import risk
from hospital_cl.core.foresight import foresight, in_top_fifth
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_result
from hospital_cl.core.resampling import draw_counts, estimate, resampled_auc
from hospital_cl.workflows.steps.adaptation import Adaptation
from hospital_cl.workflows.steps.judging import predictions
from hospital_cl.workspace.folder import open_workspace
from hospital_cl.workspace.versions import load_version

UPDATES = {"default": risk.DEFAULT_UPDATE, "naive": risk.NO_REPLAY}
LEVELS = "slice", "patient"


def measure(old: Path, new: Path, workspace: Path, settings: dict) -> dict[str, np.ndarray]:
    """For each held-out case of the old site, under "LEVEL NAME": what drift knew, and what each update made of it."""
    shutil.rmtree(workspace, ignore_errors=True)
    hospital_cl.init(workspace=workspace)
    for site in (old, new):
        hospital_cl.ingest(site / "dicom", site=site.name, labels=site / "labels.csv", workspace=workspace)
    hospital_cl.train(site=old.name, workspace=workspace, **settings)
    report = hospital_cl.drift(site=new.name, workspace=workspace)
    with open_workspace(workspace) as opened:
        adaptation = Adaptation(opened, new.name)
        assessed, scores = adaptation.assessed, adaptation.probe.scores
    # With the same seed, a naive update would be the probe itself.
    flags = {"default": {}, "naive": {"strategy": "naive", "seed": report.seed + 1}}
    updates = {name: hospital_cl.update(site=new.name, workspace=workspace, **flags[name]) for name in UPDATES}
    numbers = {"parent": report.version} | {name: update.version for name, update in updates.items()}
    cohort = assessed.where(lambda study: study.split != "train")
    with open_workspace(workspace) as opened:
        versions = {name: load_version(opened, number) for name, number in numbers.items()}
        answers = {name: predictions(opened, version, cohort)[0] for name, version in versions.items()}
    classes, targets = report.classes, cohort.targets(report.classes)
    slices, studies = risk.margins_within(cohort, assessed, scores, classes, versions["parent"].rule)
    drift, found = assessed.rows_of(cohort, scores.drift), {}
    for level, own, cases in (
        ("slice", slices, np.arange(len(cohort))[:, np.newaxis]),
        ("patient", studies, [rows for _, rows in cohort.by_study()]),
    ):
        firsts, columns = [rows[0] for rows in cases], {}
        for name, version in versions.items():
            rule = version.rule if level == "patient" else MAJORITY_VOTE
            columns[name] = [series_result(answers[name][rows], rule).predicted for rows in cases] == targets[firsts]
        columns |= own._asdict() | {
            "drift": np.array([drift[rows].mean() for rows in cases]),
            "person": cohort.patient_numbers()[firsts],
            "test": cohort.per_slice(lambda study: study.split == "test")[firsts] == 1,
        }
        found |= {f"{level} {name}": values for name, values in columns.items()}
    return found | {f"gate {name}": np.array([update.gate.verdict]) for name, update in updates.items()}


def pooled(runs: list[dict], level: str, *, test: bool) -> dict[str, np.ndarray]:
    """The cases that the old model got right."""
    names = [key.split()[1] for key in runs[0] if key.startswith(level)]
    cases = {name: np.concatenate([run[f"{level} {name}"] for run in runs]) for name in names}
    run_of = np.concatenate([np.full(len(run[f"{level} test"]), number) for number, run in enumerate(runs)])
    chosen = cases["parent"] & (cases["test"] == test)
    cases["person"] = cases["person"] * len(runs) + run_of
    return {name: values[chosen] for name, values in cases.items()}


def print_fit(runs: list[dict]) -> None:
    cases = pooled(runs, "slice", test=False)
    margins = np.column_stack([cases[name].min(axis=1) / cases["typical_move"] for name in ("before", "probe")])
    for update in UPDATES:
        before, probe = LogisticRegression(C=np.inf, fit_intercept=False).fit(margins, cases[update]).coef_[0]
        forgotten = (~cases[update]).sum()
        print(f"{update}: pull {probe / (before + probe):.2f}, scatter {1 / (before + probe):.2f}; {forgotten} slices")


def print_tables(runs: list[dict]) -> None:
    def shown(values: np.ndarray, form: str = ".2f") -> str:
        found = estimate(values)
        return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})"

    table = {}
    for update, level in ((update, level) for update in UPDATES for level in LEVELS):
        cases = pooled(runs, level, test=True)
        margins = risk.Margins(*(cases[name] for name in risk.Margins._fields))
        lost, risks = ~cases[update], margins.risk(UPDATES[update])
        people, columns = np.unique(cases["person"], return_inverse=True)
        counts = draw_counts(np.zeros(len(people), np.intp), np.random.default_rng(0))
        signals = risks, -cases["before"].min(axis=1), cases["drift"]
        ours, margin, drift = (resampled_auc(signal, lost, columns, counts) for signal in signals)
        drawn = (np.repeat(np.arange(len(lost)), row[columns].astype(int)) for row in counts)
        top = np.array([100 * in_top_fifth(risks[rows])[lost[rows]].mean() for rows in drawn])
        found = foresight(level, risks, lost, cases["person"])
        flagged = np.array(
            list(map(risk.is_flagged, *(margins.risk(response) for response in UPDATES.values()), strict=True))
        )
        table[f"{update}, per {level}"] = {
            "Right before": f"{found.cases:,}",
            "Forgotten": f"{found.forgotten:,}",
            "Expected: the sum of the risks": f"{found.expected:,.0f}",
            "AUROC of the risk": shown(ours),
            "of the old margin alone": shown(margin),
            "The risk less the old margin": shown(ours - margin, "+.3f"),
            "of drift alone": shown(drift),
            "Forgotten in the top fifth, %": shown(top, ".0f"),
            "The most that a fifth could hold, %": f"{min(20 / lost.mean(), 100):.0f}",
            "Flagged, % of all and of forgotten": f"{100 * flagged.mean():.0f} and {100 * flagged[lost].mean():.0f}",
        }
    print("| |", *(f"{name} |" for name in table))
    print("|---" * (1 + len(table)) + "|")
    for row in next(iter(table.values())):
        print(f"| {row} |", *(f"{column[row]} |" for column in table.values()))
    for update in UPDATES:
        print(f"Gate, {update}:", dict(Counter(str(run[f"gate {update}"][0]) for run in runs)))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("splits", type=Path, nargs="+")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--backbone")
    parser.add_argument("--image-size", type=int)
    flags = parser.parse_args()
    runs = []
    for split in flags.splits:
        sites = sorted(labels.parent for labels in split.glob("*/labels.csv"))
        for old, new in (sites, sites[::-1]):
            folder = flags.out / split.name / f"{old.name}-first"
            if not (saved := folder.with_name(f"{folder.name}.npz")).exists():
                np.savez(
                    saved, **measure(old, new, folder, {"backbone": flags.backbone, "image_size": flags.image_size})
                )
            runs.append(dict(np.load(saved)))
    (print_fit if flags.fit else print_tables)(runs)


if __name__ == "__main__":
    main()
