"""Make a trained model fit for use: what it finds familiar, its calibration, and its rule for a series."""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import t as student

from hospital_cl.core.calibration import fit_rule, fit_temperature, tempered
from hospital_cl.core.cohort import Cohort, Floats, Outputs
from hospital_cl.core.documents.results import SeriesRule
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_unfamiliarity
from hospital_cl.learning.device import Device
from hospital_cl.learning.inference import activations, predict, slice_batches, unfamiliarity
from hospital_cl.learning.model import Classifier

SAMPLE_A_CLASS = 128
FEWEST_SERIES, STAND_INS = 3, 10  # A site with fewer validation series is judged with some training series.
STAND_IN_SLICES = 8
# Each limit is a prediction bound. Real distances have heavier tails, so about 1 % of series pass it, not 0.2 %.
BOUND, MOST_DEVIATIONS = 0.998, 5
LEAST_SPREAD = 0.15  # Of the mean, as a few series that happen to be alike would set a hair trigger.
LEAST_LIMITS = 0, 1.25  # Chests differ up to 3.5-fold in their enclosed air, from apex to base.
TYPICAL_QUANTILE = 0.95


class Prepared(NamedTuple):
    outputs: Outputs  # For the held-out slices.
    rule: SeriesRule
    unfamiliar_above: float


def prepare(model: Classifier, learned: Cohort, held_out: Cohort, device: Device, usual: SeriesRule) -> Prepared:
    """Only the validation patients among `held_out` decide anything. `usual` is the rule to start from."""
    classes = model.architecture.classes
    _learn_familiar(model, learned, device)
    model.temperature.fill_(1)
    probabilities, distances = predict(model, held_out, device)
    validation = held_out.where(lambda study: study.split == "val")
    series = _series_by_site(validation, held_out.rows_of(validation, distances))
    for site in learned.sites:
        if len(series.setdefault(site, [])) < FEWEST_SERIES:
            studies = [rows for _, rows in learned.by_study(site)][:STAND_INS]
            stand_ins = learned.take(np.concatenate([rows[:: ceil(len(rows) / STAND_IN_SLICES)] for rows in studies]))
            series[site] += _series_by_site(stand_ins, predict(model, stand_ins, device)[1])[site]
    threshold = _set_limits(model, series.values())
    if usual.name == "majority-vote":
        return Prepared(Outputs(probabilities, unfamiliarity(model, distances)), MAJORITY_VOTE, threshold)
    temperature = fit_temperature(validation, held_out.rows_of(validation, probabilities), classes)
    model.temperature.fill_(temperature)
    probabilities = tempered(probabilities, temperature)
    rule = fit_rule(validation, held_out.rows_of(validation, probabilities), classes, usual.top_percent)
    return Prepared(Outputs(probabilities, unfamiliarity(model, distances)), rule, threshold)


def _learn_familiar(model: Classifier, learned: Cohort, device: Device) -> None:
    textures, air = [], []
    for images in map(model.image, slice_batches(learned, learned.even_sample(SAMPLE_A_CLASS), device)):
        textures.append(activations(model, images, device).texture)
        air.append(model.familiarity.enclosed_air(images))
    model.familiarity.learn(torch.cat(textures), torch.cat(air))


def _series_by_site(cohort: Cohort, distances: Floats) -> dict[str, list[Floats]]:
    return {site: [distances[rows] for _, rows in cohort.by_study(site)] for site in cohort.sites}


def _set_limits(model: Classifier, sites: Iterable[list[Floats]]) -> float:
    """Set each distance's limit by the site where it is highest. Returns the threshold for a series."""
    sites, bounds = list(sites), []
    for series in sites:
        medians, freedom = np.array([np.median(distances, axis=0) for distances in series]), max(len(series) - 1, 1)
        mean, deviations = medians.mean(axis=0), min(student.ppf(BOUND, freedom), MOST_DEVIATIONS)
        spread = np.maximum(medians.std(axis=0) * np.sqrt(len(series) / freedom), LEAST_SPREAD * mean)
        bounds.append(np.maximum(mean + deviations * np.sqrt(1 + 1 / len(series)) * spread, LEAST_LIMITS))
    model.familiarity.limits.copy_(torch.from_numpy(np.max(bounds, axis=0)))
    # The median of the larger distance can lie above the median of either.
    scores = ([series_unfamiliarity(unfamiliarity(model, distances)) for distances in series] for series in sites)
    return max(1, *(float(np.quantile(of_site, TYPICAL_QUANTILE)) for of_site in scores))
