"""The comparison of strategies: one page, every run as CSV, and all of it as JSON."""

from collections import defaultdict
from math import floor

import numpy as np

from hospital_cl.core.cohort import Cohort, site_and_class
from hospital_cl.core.documents.comparison import CompareDocument, RunResult
from hospital_cl.reports.pages import render
from hospital_cl.reports.pictures import picture
from hospital_cl.reports.spreadsheet import to_csv

HTML_FILE, CSV_FILE, JSON_FILE = "compare.html", "compare.csv", "compare.json"
SAMPLES_A_CLASS = 3


def comparison_files(document: CompareDocument, training: Cohort) -> dict[str, bytes]:
    rows = [_flat(result, document.classes) for result in document.results]
    accuracies = [(s.figures.old_accuracy.value, s.figures.new_accuracy.value) for s in document.strategies]
    page = render(
        "compare.html",
        report=document,
        samples=_samples(training),
        axis_start=min(floor(10 * min(map(min, accuracies))), 9) / 10,
    )
    return {
        JSON_FILE: document.model_dump_json(indent=2).encode(),
        CSV_FILE: to_csv(list(rows[0]), (list(row.values()) for row in rows)),
        HTML_FILE: page,
    }


def _flat(result: RunResult, classes: list[str]) -> dict[str, object]:
    by_class = {"sensitivity": result.sensitivity, "specificity": result.specificity}
    row = {"strategy": result.strategy, "seed": result.seed} | result.model_dump(exclude=set(by_class))
    return row | {f"{name}:{label}": values.get(label) for label in classes for name, values in by_class.items()}


def _samples(training: Cohort) -> dict[tuple[str, str], list[str]]:
    """By site and class, the middle slices of a few studies."""
    middles = defaultdict(list)
    for study, indices in training.by_study():
        middles[site_and_class(study)].append(indices[len(indices) // 2])
    return {key: list(map(picture, training.pixels(np.array(rows[:SAMPLES_A_CLASS])))) for key, rows in middles.items()}
