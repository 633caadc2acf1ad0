"""Cohorts in memory, for tests that need no workspace."""

import numpy as np

from hospital_cl.core.cohort import SLICE, Cohort, Study


def cohort_of(studies, pixels=None):
    """From (site, label, slices) or (site, label, slices, patient). Without pixels, a slice shows its ID."""
    records, rows = {}, []
    for number, (site, label, slices, *patient) in enumerate(studies, 1):
        records[number] = Study(number, patient[0] if patient else f"P{number}", site, "test", label, 0)
        rows += [(len(rows) + index, number, 0, 0, index + 1) for index in range(slices)]
    if pixels is None:
        pixels = np.arange(len(rows), dtype=np.int16)[:, None, None].repeat(4, 1).repeat(4, 2)
    return Cohort(records, np.array(rows, SLICE), lambda slices: pixels[slices["id"]])


def two_class(second):
    """Probabilities [slices, 2] from those of the second class."""
    return np.array([[1 - p, p] for p in second], np.float32)
