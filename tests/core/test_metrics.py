import pytest

from hospital_cl.core.metrics import site_results
from hospital_cl.core.patient_rule import MAJORITY_VOTE, series_result
from tests.cohorts import cohort_of, two_class

CLASSES = ["well", "ill"]


def test_a_series_goes_by_its_votes_and_a_tie_by_its_mean():
    series = [0.51, 0.51, 0.0], [0.6, 0.1], [0.9, 0.4]
    assert [series_result(two_class(slices), MAJORITY_VOTE).predicted for slices in series] == [1, 0, 1]


def test_figures_per_slice_and_per_patient():
    cohort = cohort_of([("a", "well", 3), ("a", "well", 1), ("a", "ill", 2)])
    by_slice, by_patient = site_results(cohort, two_class([0.1, 0.2, 0.7, 0.6, 0.65, 0.9]), CLASSES, MAJORITY_VOTE)
    assert (by_slice.cases, by_slice.accuracy, by_slice.balanced_accuracy) == (6, pytest.approx(4 / 6), 0.75)
    assert by_slice.auc == pytest.approx(7 / 8)  # One of the eight pairs is the wrong way round.
    assert (by_slice.sensitivity, by_slice.specificity) == ({"well": 0.5, "ill": 1}, {"well": 1, "ill": 0.5})
    assert (by_patient.cases, by_patient.accuracy, by_patient.auc) == (3, pytest.approx(2 / 3), 1)


def test_a_site_with_one_class_has_no_balanced_accuracy_or_auc():
    result = site_results(cohort_of([("a", "ill", 2)]), two_class([0.9, 0.2]), CLASSES, MAJORITY_VOTE)[0]
    assert (result.accuracy, result.balanced_accuracy, result.auc) == (0.5, None, None)
    assert (result.sensitivity, result.specificity) == ({"ill": 0.5}, {"well": 0.5})
