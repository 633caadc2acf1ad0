"""A site's figures over many resamples of its patients at once. The first resample is the patients as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hospital_cl.core.cohort import Cohort, Floats, Indices
from hospital_cl.core.documents.results import Estimate, Level
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_result

RESAMPLES = 2000
EVERY_CASE = slice(None)

Resampled = NDArray[np.float64]  # [1 + RESAMPLES]


def draw_counts(strata: Indices, rng: np.random.Generator) -> NDArray[np.float64]:
    """[1 + RESAMPLES, members]: how often each is drawn, with every stratum keeping its size."""
    counts = np.ones((1 + RESAMPLES, len(strata)))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        counts[1:, members] = rng.multinomial(len(members), np.full(len(members), 1 / len(members)), RESAMPLES)
    return counts


def estimate(values: Resampled) -> Estimate:
    low, high = np.nanquantile(values, [0.025, 0.975])
    return Estimate(value=values[0], low=low, high=high)


def resampled_auc(
    scores: NDArray[Any], positive: NDArray[np.bool_], patients: Indices, counts: NDArray[np.float64]
) -> Resampled:
    """`patients` gives each case's column in `counts`."""
    size = counts.shape[1]
    highs, owners, others = scores[positive], patients[positive], patients[~positive]
    wins = np.zeros((size, size))  # Pairs of cases in the right order, by their two patients; a tie is half.
    for patient in np.unique(others):
        lows = np.sort(scores[~positive & (patients == patient)])
        beaten = (lows.searchsorted(highs, "left") + lows.searchsorted(highs, "right")) / 2
        wins[:, patient] = np.bincount(owners, beaten, size)
    pairs = np.prod([counts @ np.bincount(side, minlength=size) for side in (owners, others)], axis=0)
    return _ratio((counts @ wins * counts).sum(axis=1), pairs)


class ResampledSite:
    """One site's cases, which are slices or studies. All its figures share one set of resamples, so they are paired."""

    def __init__(self, judged: Cohort, site: str, level: Level, classes: Sequence[str], seed: int) -> None:
        self._rows = judged.indices(lambda study: study.site == site)
        part = judged.take(self._rows)
        self._studies = [indices for _, indices in part.by_study()] if level == "patient" else None
        cases = EVERY_CASE if self._studies is None else [indices[0] for indices in self._studies]
        self._slice_patients, targets = part.patient_numbers(), part.targets(classes)
        self._patients, self.truth = self._slice_patients[cases], targets[cases]
        first_slices = np.unique(self._slice_patients, return_index=True)[1]
        self._counts = draw_counts(targets[first_slices], np.random.default_rng(seed))

    def predicted(self, probabilities: Floats) -> Indices:
        """For each case, from the probabilities of all judged slices."""
        own = probabilities[self._rows]
        if self._studies is None:
            return np.asarray(own.argmax(axis=1))
        return np.array([series_result(own[rows], MAJORITY_VOTE).predicted for rows in self._studies])

    def right(self, probabilities: Floats) -> NDArray[np.bool_]:
        return np.equal(self.predicted(probabilities), self.truth)

    def mean(self, of_cases: NDArray[Any], among: NDArray[np.bool_] | slice = EVERY_CASE) -> Resampled:
        return self._mean(of_cases[among], self._patients[among])

    def slice_mean(self, of_slices: Floats) -> Resampled:
        return self._mean(of_slices, self._slice_patients)

    def balanced_mean(self, of_cases: NDArray[Any]) -> Resampled:
        """The mean over classes; NaN for a site with only one."""
        return self._over_classes(lambda positive, _: self.mean(of_cases, positive))

    def auc(self, probabilities: Floats) -> Resampled:
        """Each class against the rest, as a mean over classes."""
        own = probabilities[self._rows]
        scores = own if self._studies is None else np.array([own[indices].mean(axis=0) for indices in self._studies])
        return self._over_classes(
            lambda positive, column: resampled_auc(scores[:, column], positive, self._patients, self._counts)
        )

    def _over_classes(self, figure: Callable[[NDArray[np.bool_], int], Resampled]) -> Resampled:
        present = np.unique(self.truth).tolist()
        if len(present) < 2:
            return np.full(1 + RESAMPLES, np.nan)
        return np.asarray(np.mean([figure(self.truth == column, column) for column in present], axis=0))

    def _mean(self, values: NDArray[Any], patients: Indices) -> Resampled:
        sums, sizes = (np.bincount(patients, weights, self._counts.shape[1]) for weights in (values, None))
        return _ratio(self._counts @ sums, self._counts @ sizes)


def _ratio(sums: Resampled, sizes: Resampled) -> Resampled:
    with np.errstate(invalid="ignore"):  # NaN where there are no such cases.
        return sums / sizes
