"""Fit a model's probabilities, and its rule for a series, to validation patients.

Classes count equally, as their mix differs from site to site. Priors keep a few patients from saying too much.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from hospital_cl.core.cohort import Cohort, Floats, Indices
from hospital_cl.core.documents.results import SeriesRule
from hospital_cl.core.patient_rule import logs, top_scores

TOP_PERCENTS = 100, 50, 25, 10, 5
# In log-likelihood: what it takes to move the threshold at all, and besides to leave the usual share of slices.
CLEAR_GAIN, ANOTHER_SHARE = 3.0, 0.25
FEWEST_STUDIES = 2  # Of each class.
LARGEST_TEMPERATURE = 4
SMALLEST_UNIT = 0.01
# Standard deviations of the priors; those of the scales are in logs too.
LOG_TEMPERATURE_SPREAD, PLAIN_SCALE_SPREAD, FREE_SCALE_SPREAD, OFFSET_SPREAD = 1.0, 0.3, 1.5, 0.5

Weights = NDArray[np.float64]


def fit_temperature(validation: Cohort, probabilities: Floats, classes: Sequence[str]) -> float:
    """What to divide the logits by, so that a slice's probabilities are borne out."""
    if (found := _weighted_studies(validation, classes)) is None:
        return 1
    studies, truth, weights = found
    sizes = list(map(len, studies))
    slice_logs, targets, shares = logs(probabilities), truth.repeat(sizes), (weights / sizes).repeat(sizes)

    def cost(log_temperature: float) -> float:
        misfit = _misfit(slice_logs / np.exp(log_temperature), targets, shares)
        return misfit + (log_temperature / LOG_TEMPERATURE_SPREAD) ** 2 / 2

    limit = np.log(LARGEST_TEMPERATURE)
    return round(float(np.exp(minimize_scalar(cost, bounds=(-limit, limit)).x)), 3)


def tempered(probabilities: Floats, temperature: float) -> Floats:
    return np.asarray(softmax(logs(probabilities) / np.float32(temperature), axis=1))


def fit_rule(validation: Cohort, probabilities: Floats, classes: Sequence[str], usual_percent: int = 100) -> SeriesRule:
    """Choose the share of slices, and fit the threshold and the calibration. An update starts from its parent's."""
    if (found := _weighted_studies(validation, classes)) is None:
        return SeriesRule(name="top-slices", top_percent=usual_percent, offsets=[0] * len(classes))
    studies, truth, weights = found

    def fitted(percent: int, *, freely: bool) -> tuple[float, SeriesRule]:
        scores = np.array([top_scores(probabilities[rows], percent) for rows in studies], float)
        # Free priors are in units of the scores' own spread, which is small where few slices show the disease.
        own_spread = max((scores - scores.mean(axis=1, keepdims=True)).std(axis=0).mean(), SMALLEST_UNIT)
        unit, scale_spread = (own_spread, FREE_SCALE_SPREAD) if freely else (1, PLAIN_SCALE_SPREAD)

        def cost(values: Weights) -> float:
            log_scale, offsets = values[0], values[1:]
            prior = (log_scale / scale_spread) ** 2 + np.square(offsets / OFFSET_SPREAD).sum()
            return float(_misfit(np.exp(log_scale) * (scores / unit + offsets), truth, weights) + prior / 2)

        bounds = [(-5, 5)] + [(-5, 5) if freely else (0, 0)] * len(classes)
        best = minimize(cost, np.zeros(len(bounds)), bounds=bounds)
        scale, offsets = round(np.exp(best.x[0]) / unit, 4), (best.x[1:] * unit).round(4).tolist()
        rule = SeriesRule(name="top-slices", calibrated=True, top_percent=percent, scale=scale, offsets=offsets)
        return best.fun + CLEAR_GAIN * freely + ANOTHER_SHARE * (percent != usual_percent), rule

    fits = [fitted(usual_percent, freely=False), *(fitted(percent, freely=True) for percent in TOP_PERCENTS)]
    return min(fits, key=lambda fit: fit[0])[1]


def _weighted_studies(validation: Cohort, classes: Sequence[str]) -> tuple[list[Indices], Indices, Weights] | None:
    """Each study's slices, class and weight; None if a class is too thin, as a fit would then rule it out."""
    studies = list(validation.by_study())
    truth = np.array([classes.index(study.label) for study, _ in studies], np.intp)
    counts = np.bincount(truth, minlength=len(classes))
    if counts.min() < FEWEST_STUDIES:
        return None
    # Weighting a rare class up does not make it better known.
    each_class = len(classes) / (1 / counts).sum()
    return [rows for _, rows in studies], truth, each_class / counts[truth]


def _misfit(logits: NDArray[np.floating], truth: Indices, weights: Weights) -> float:
    return float(-weights @ log_softmax(logits, axis=1)[np.arange(len(truth)), truth])
