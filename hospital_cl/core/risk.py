"""The chance that an update gets a case wrong, from the margins of a version and of its probe.

An update moves each margin part of the way to the probe's, and scatters it in proportion to how far the probe moved
the margins of that site. Neither number has a unit, so they carry over to models that are more or less sure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from hospital_cl.core.cohort import Cohort, DriftScores, Floats, Indices
from hospital_cl.core.documents.results import SeriesRule
from hospital_cl.core.patient_rule import logs, standings


class Response(NamedTuple):
    pull: float  # The share of the way from the version's margin to the probe's.
    scatter: float  # The scale of a logistic distribution, as a share of the probe's typical move.


# Fitted to validation patients of two real sources, by `benchmarks/risk.py --fit`.
DEFAULT_UPDATE = Response(pull=0.13, scatter=0.14)
NO_REPLAY = Response(pull=1.0, scatter=0.14)
FLAGGED_RISK, FLAGGED_RISK_WITHOUT_REPLAY = 0.2, 0.5
SMALLEST_MOVE = 1e-6


class Margins(NamedTuple):
    """For each case, the lead of its label over each class in log-odds, today and under the probe."""

    before: Floats  # [cases, classes], infinite for the label itself.
    probe: Floats
    typical_move: Floats  # [cases], the same throughout a site.

    def expected(self, response: Response) -> Floats:
        with np.errstate(invalid="ignore"):
            mixed = (1 - response.pull) * self.before + response.pull * self.probe
        return np.where(np.isinf(self.before), np.inf, mixed)

    def risk(self, response: Response) -> NDArray[np.float64]:
        margin = self.expected(response).min(axis=1).astype(float)
        return np.asarray(expit(-margin / (response.scatter * self.typical_move)))


def slice_margins(cohort: Cohort, scores: DriftScores, classes: Sequence[str]) -> Margins:
    sites = list(cohort.sites)
    site_numbers = cohort.per_slice(lambda study: sites.index(study.site))
    return _margins(logs(scores.parent), logs(scores.probe), cohort.targets(classes), site_numbers)


def study_margins(cohort: Cohort, scores: DriftScores, classes: Sequence[str], rule: SeriesRule) -> Margins:
    """In the order of `cohort.by_study`."""
    studies, sites = list(cohort.by_study()), list(cohort.sites)
    before, probe = (
        np.array([standings(answers[rows], rule) for _, rows in studies]).reshape(-1, len(classes))
        for answers in (scores.parent, scores.probe)
    )
    targets = np.array([classes.index(study.label) for study, _ in studies], np.intp)
    return _margins(before, probe, targets, np.array([sites.index(study.site) for study, _ in studies], np.intp))


def margins_within(
    part: Cohort, cohort: Cohort, scores: DriftScores, classes: Sequence[str], rule: SeriesRule
) -> tuple[Margins, Margins]:
    """Of the slices and of the studies of `part`, with the typical moves of the whole cohort."""
    slices, studies = slice_margins(cohort, scores, classes), study_margins(cohort, scores, classes, rule)
    in_part = np.array([study.id in part.studies for study, _ in cohort.by_study()], bool)
    return Margins(*(cohort.rows_of(part, rows) for rows in slices)), Margins(*(rows[in_part] for rows in studies))


def _margins(before: Floats, probe: Floats, targets: Indices, sites: Indices) -> Margins:
    label = np.arange(len(targets)), targets
    before, probe = (values[label][:, np.newaxis] - values for values in (before, probe))
    before[label] = probe[label] = np.inf
    squares = np.bincount(sites, np.square(probe.min(axis=1) - before.min(axis=1))) / np.bincount(sites)
    return Margins(before, probe, np.maximum(np.sqrt(squares), SMALLEST_MOVE)[sites].astype(np.float32))


def is_flagged(risk: float, risk_without_replay: float) -> bool:
    """For a case that is right today."""
    return risk >= FLAGGED_RISK or risk_without_replay >= FLAGGED_RISK_WITHOUT_REPLAY
