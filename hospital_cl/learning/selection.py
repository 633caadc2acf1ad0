"""Ways to choose buffer slices within one site and class. Each is a pure function that returns indices."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import euclidean_distances

from hospital_cl.core.cohort import Floats, Indices
from hospital_cl.core.progress import progress


class Candidates(NamedTuple):
    """The slices of one site and class, and how many of them to choose."""

    patients: Indices  # For each slice, a number that stands for its patient.
    quota: int
    per_patient: int
    rng: np.random.Generator


def slices_by_patient(patients: Indices) -> list[Indices]:
    order = np.argsort(patients, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(patients[order])) + 1)


def patient_aware(drift: Floats, patients: Indices, capacity: int, per_patient: int) -> Indices:
    """Algorithm 1: patients by falling mean drift, and of each the most drifted slices, up to the capacity."""
    ranked = sorted(slices_by_patient(patients), key=lambda slices: -drift[slices].mean())
    best = [slices[np.argsort(-drift[slices], kind="stable")[:per_patient]] for slices in ranked]
    return np.concatenate(best)[:capacity]


def share_out(total: int, limits: Sequence[int]) -> list[int]:
    """Split `total` as evenly as the limits allow."""
    shares = [0] * len(limits)
    for done, index in enumerate(sorted(range(len(limits)), key=limits.__getitem__)):
        shares[index] = min(limits[index], total // (len(limits) - done))
        total -= shares[index]
    return shares


def spread(candidates: Candidates, features_of: Callable[[Indices], Floats], scores: Floats | None = None) -> Indices:
    """Evenly over patients, and within that over feature space. Holds one patient's features at a time."""
    patients = slices_by_patient(candidates.patients)
    shares = share_out(candidates.quota, [min(len(slices), candidates.per_patient) for slices in patients])
    too_many_patients = candidates.quota < len(patients)

    def pick(slices: Indices, points: Floats, count: int) -> Indices:
        return representatives(points, count, candidates.rng, None if scores is None else scores[slices])

    chosen, typical = [], []
    with progress("Choosing buffer slices", len(candidates.patients)) as advance:
        for slices, share in zip(patients, shares, strict=True):
            values = features_of(slices)
            picks = pick(slices, values, max(share, 1))
            chosen.append(slices[picks])
            if too_many_patients:
                typical.append(values[picks[0]].copy())
            advance(len(slices))
    every_patient = np.concatenate(chosen)
    if too_many_patients:
        return every_patient[pick(every_patient, np.array(typical), candidates.quota)]
    return every_patient


def representatives(points: Floats, count: int, rng: np.random.Generator, scores: Floats | None = None) -> Indices:
    """`count` different rows, one from each of as many clusters: its highest score, or else the nearest to its mean."""
    if count >= len(points):
        return np.arange(len(points))
    centres, _ = kmeans_plusplus(points, count, random_state=int(rng.integers(2**31)))
    cluster = euclidean_distances(points, centres).argmin(axis=1)
    for index in np.unique(cluster):
        centres[index] = points[cluster == index].mean(axis=0)
    rows: Indices = linear_sum_assignment(euclidean_distances(centres, points))[1]
    if scores is not None:
        cluster[rows] = np.arange(count)  # So that none is empty, also where points coincide.
        rows = np.array([np.where(cluster == index, scores, -np.inf).argmax() for index in range(count)])
    return rows
