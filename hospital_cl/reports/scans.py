"""What the drift page shows of each scan, cut down to fit one file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hospital_cl.core.cohort import Cohort, DriftScores
from hospital_cl.core.scans import Technique
from hospital_cl.reports.pictures import picture

MOST_POINTS = 48
BYTES_AROUND_A_PICTURE = 20


class Scans(NamedTuple):
    cohort: Cohort
    scores: DriftScores
    techniques: Mapping[int, Technique]


def courses(scans: Scans, classes: Sequence[str]) -> dict[int, dict[str, object]]:
    """By study: drift in thousandths and the label's probabilities in per cent, as means over runs of slices."""
    cohort, scores = scans.cohort, scans.scores
    of_label = np.arange(len(cohort)), cohort.targets(classes)
    columns = {
        "numbers": cohort.slices["number"].astype(float),
        "drift": 1000 * scores.drift,
        "today": 100 * scores.parent[of_label],
        "trial": 100 * scores.probe[of_label],
    }
    table = np.column_stack(list(columns.values()))
    result: dict[int, dict[str, object]] = {}
    for study, rows in cohort.by_study():
        edges = np.linspace(0, len(rows), min(len(rows), MOST_POINTS) + 1).round().astype(int)
        means = np.add.reduceat(table[rows], edges[:-1]) / np.diff(edges)[:, np.newaxis]
        course = dict(zip(columns, means.round().astype(int).T.tolist(), strict=True))
        result[study.id] = {"course": course, "last_slice": int(columns["numbers"][rows[-1]])}
    return result


def pictures_within(room: int, wanted: Sequence[int], scans: Scans) -> dict[int, str]:
    """By slice ID, for as many of the wanted slices as fit into `room` bytes."""
    cohort, pictures = scans.cohort, {}
    order = np.argsort(cohort.ids)
    for slice_id, row in zip(wanted, order[np.searchsorted(cohort.ids, wanted, sorter=order)], strict=True):
        aspect = scans.techniques[cohort.slices["study"][row]].aspect
        found = picture(cohort.pixels(slice(row, row + 1))[0], aspect)
        room -= len(found) + BYTES_AROUND_A_PICTURE
        if room < 0:
            break
        pictures[slice_id] = found
    return pictures
