import numpy as np
import pytest

from hospital_cl.core.comparison import Trial, run_results, summarise_strategies
from tests.cohorts import cohort_of, two_class

CLASSES = ["well", "ill"]


def trial(strategy, *stages, seed=0, untrained=None, shift=(0,) * 4):
    """Each stage is a string with the predicted class of each slice."""
    answers = [two_class([int(c) for c in stage.replace(" ", "")]) for stage in (untrained or stages[0], *stages)]
    return Trial(strategy, seed, answers[0], answers[1:], np.array(shift, np.float32), 2.0, 0)


def summary(trials, judged, sites, strategy, level="slice"):
    summaries = summarise_strategies(trials, judged, sites, CLASSES, trials[0].strategy)
    return next(found for found in summaries if (found.strategy, found.level) == (strategy, level))


def test_figures_over_three_sites():
    judged = cohort_of([(site, label, 1) for site in "abc" for label in ("well", "well", "well", "ill")])
    stages = "0001 0000 1110", "0011 0001 0010", "0010 1001 0001"
    trials = [trial("x", *stages, untrained="0000 1111 1111", shift=(0.1, 0.2, 0.3, 0.6))]
    figures = summary(trials, judged, "abc", "x").figures
    assert {name: estimate.value for name, estimate in figures if name != "sites"} == pytest.approx(
        {
            "old_accuracy": (2 / 4 + 3 / 4) / 2,
            "new_accuracy": 1,
            "old_balanced_accuracy": (1 / 3 + 5 / 6) / 2,
            "new_balanced_accuracy": 1,
            "worst_site_accuracy": 2 / 4,
            "negative_flip_rate": (2 / 4 + 1 / 4) / 2,
            "bwt": (-2 / 4 - 1 / 4) / 2,
            "balanced_bwt": (-2 / 3 - 1 / 6) / 2,
            "fwt": ((3 / 4 - 1 / 4) + (2 / 4 - 1 / 4)) / 2,
            "lrs": 0.3,
        }
    )
    rates = {r.site: r.negative_flip_rate for r in run_results(trials, judged, "abc", CLASSES) if r.level == "slice"}
    assert rates == {"a": 0.5, "b": 0.25, "c": 0}


def test_a_flip_counts_although_another_case_was_gained():
    judged = cohort_of([(site, label, 1) for site in "ab" for label in ("well", "well", "ill", "ill")])
    figures = summary([trial("x", "0111 0011", "1011 0011")], judged, "ab", "x").figures
    assert (figures.bwt.value, figures.negative_flip_rate.value) == (0, 0.25)


def test_intervals_are_paired():
    judged = cohort_of([(site, label, 1) for site in "ab" for label in ("well", "well", "ill", "ill")])
    same = summary([trial(name, "0011 0000", "0110 0110") for name in "xy"], judged, "ab", "y")
    assert same.figures.old_accuracy.high - same.figures.old_accuracy.low > 0.5
    assert (same.differences.old_accuracy.low, same.differences.old_accuracy.high) == (0, 0)


def test_intervals_resample_patients_and_not_slices():
    def width(studies, last):
        judged = cohort_of([*studies, ("b", "ill", 1)])
        runs = [trial("x", "1" * 101, last + "1", shift=[0] * 100)]
        found = summary(runs, judged, "ab", "x").figures.old_accuracy
        return found.high - found.low

    half_wrong = "0" * 50 + "1" * 50
    assert width([("a", "ill", 1)] * 100, half_wrong) == pytest.approx(2 * 1.96 * 0.05, abs=0.02)
    assert width([("a", "ill", 50)] * 2, half_wrong) == 1


def test_intervals_take_in_the_spread_of_seeds():
    judged = cohort_of([(site, label, 1) for site in "ab" for label in ("well", "well", "ill", "ill")])
    runs = [trial("x", "0011 0011", "0011 0011"), trial("x", "0011 0011", "1100 0011", seed=1)]
    found = summary(runs, judged, "ab", "x", "patient").figures.old_accuracy
    assert (found.value, found.low, found.high) == (0.5, 0, 1)


def test_a_site_with_one_class_has_no_balanced_figures():
    judged = cohort_of([("a", "well", 2), ("a", "ill", 2), ("b", "ill", 2)])
    figures = summary([trial("x", "0011 00", "0011 11")], judged, "ab", "x").figures
    assert (figures.new_balanced_accuracy, figures.old_balanced_accuracy.value) == (None, 1)


@pytest.mark.parametrize("level", ["slice", "patient"])
def test_the_figures_by_site_agree_with_those_of_evaluate(level):
    rng, classes = np.random.default_rng(0), ["well", "ill", "worse"]
    judged = cohort_of([(site, label, 3, f"{site}{rng.integers(8)}") for site in "ab" for label in classes * 5])
    stages = list(rng.integers(1, 4, (2, len(judged), 3)).astype(np.float32) / 4)  # With ties.
    trials = [Trial("x", 0, stages[0], stages, np.zeros(45, np.float32), 0, 0)]
    (found,) = (s.figures.sites for s in summarise_strategies(trials, judged, "ab", classes, "x") if s.level == level)
    expected = [result for result in run_results(trials, judged, "ab", classes) if result.level == level]
    for figures, result in zip(found, expected, strict=True):
        for name in ("accuracy", "balanced_accuracy", "auc", "negative_flip_rate"):
            assert getattr(figures, name).value == pytest.approx(getattr(result, name))
        for name in ("sensitivity", "specificity"):
            assert {c: one.value for c, one in getattr(figures, name).items()} == pytest.approx(getattr(result, name))
        assert figures.auc.low < figures.auc.value < figures.auc.high
