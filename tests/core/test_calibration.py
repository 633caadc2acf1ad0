import numpy as np
import pytest
from scipy.special import expit

from hospital_cl.core.calibration import fit_rule, fit_temperature, tempered
from hospital_cl.core.documents.results import SeriesRule
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_result
from tests.cohorts import cohort_of, two_class

CLASSES = ["well", "ill"]


def patients(count, ill_slices, seed, lead=3, slices=30):
    """Half are ill, which shows on some of their slices."""
    cohort, rng = cohort_of([("a", CLASSES[n % 2], slices) for n in range(count)]), np.random.default_rng(seed)
    shows = (cohort.targets(CLASSES) == 1) & (cohort.slices["number"] <= ill_slices)
    return cohort, two_class(expit(np.where(shows, lead, -lead) + rng.normal(0, 1, len(cohort))))


def accuracy(cohort, probabilities, rule):
    results = ((study, series_result(probabilities[rows], rule)) for study, rows in cohort.by_study())
    return np.mean([CLASSES[result.predicted] == study.label for study, result in results])


def test_the_rule_by_hand():
    rule = SeriesRule(name="top-slices", top_percent=10, scale=2, offsets=[0, np.log(2)])
    # Three of 21 slices: 0.9 for well, and (0.7 + 0.6 + 0.5) / 3 for ill, which the offset doubles.
    found = series_result(two_class([0.1] * 18 + [0.7, 0.5, 0.6]), rule)
    assert (found.predicted, found.probabilities[1]) == (1, pytest.approx(1.2**2 / (1.2**2 + 0.9**2)))


def test_disease_on_a_tenth_of_the_slices_is_found():
    rule, test = fit_rule(*patients(20, 3, seed=0), CLASSES), patients(200, 3, seed=1)
    assert (rule.top_percent <= 10, accuracy(*test, MAJORITY_VOTE)) == (True, 0.5)
    assert accuracy(*test, rule) >= 0.98


def test_the_usual_share_stays_where_no_other_is_clearly_better():
    assert [fit_rule(*patients(20, 30, seed=0), CLASSES, usual).top_percent for usual in (100, 25)] == [100, 25]


@pytest.mark.parametrize("overconfidence", [0.5, 1, 2])
def test_calibration_undoes_a_known_error_whatever_the_class_mix(overconfidence):
    cohort = cohort_of([("a", CLASSES[n % 4 == 0], 1) for n in range(4000)])
    # For classes at -1 and +1 with a variance of 2, the value itself is the true log-odds.
    log_odds = np.random.default_rng(0).normal(2 * cohort.targets(CLASSES) - 1, np.sqrt(2))
    probabilities = two_class(expit(overconfidence * log_odds))
    temperature = fit_temperature(cohort, probabilities, CLASSES)
    assert temperature == pytest.approx(overconfidence, rel=0.1)
    assert np.abs(tempered(probabilities, temperature)[:, 1] - expit(log_odds)).max() < 0.03
    rule = fit_rule(cohort, probabilities, CLASSES)
    assert (rule.scale * overconfidence, *rule.offsets) == pytest.approx((1, 0, 0), abs=0.1)


def test_a_class_that_validation_lacks_is_not_ruled_out():
    cohort, probabilities = cohort_of([("a", "well", 1)] * 9), two_class([0.4] * 9)
    assert (fit_temperature(cohort, probabilities, CLASSES), fit_rule(cohort, probabilities, CLASSES).offsets) == (
        1,
        [0, 0],
    )
