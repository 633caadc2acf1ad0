from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from hospital_cl.core.cohort import DriftScores
from hospital_cl.core.documents.results import SeriesRule
from hospital_cl.core.errors import HospitalError
from hospital_cl.core.foresight import foresight
from hospital_cl.core.settings import Settings
from hospital_cl.core.worklist import Background, patient_risks
from hospital_cl.workflows.steps.classes import negative_class
from tests.cohorts import cohort_of, two_class


def rows_for(cohort, parent, probe, classes=("well", "ill"), trained=()):
    scanners = dict.fromkeys(cohort.studies, SimpleNamespace(scanner="CT"))
    scores = DriftScores(np.full(len(cohort), 0.1, np.float32), *(np.array(p, np.float32) for p in (parent, probe)))
    rule = SeriesRule(name="top-slices", offsets=[0] * len(classes))
    known = Background(classes, rule, "well", trained, (), scanners)
    rows = patient_risks(cohort, scores, cohort.take(np.arange(1)), known)
    return {row.patient: row for row in rows}


def ill_patients(today, probe, **known):
    """One slice each, with these probabilities of being ill."""
    return rows_for(cohort_of([("a", "ill", 1)] * len(today)), two_class(today), two_class(probe), **known)


def test_risk_rises_with_todays_doubt_and_with_the_probes():
    rows = ill_patients([0.9, 0.6, 0.9], [0.8, 0.8, 0.1])
    assert rows["P1"].risk < min(rows["P2"].risk, rows["P3"].risk)
    assert rows["P3"].risk < 0.5 < rows["P3"].risk_without_replay
    assert (rows["P3"].error, rows["P3"].flipped_slices, "reads it as well" in rows["P3"].reason) == (
        "missed disease",
        1,
        True,
    )


def test_a_site_that_moves_nothing_flags_nobody_and_one_that_turns_answers_flags_them():
    today = np.linspace(0.52, 0.99, 50)
    assert not any(row.flagged for row in ill_patients(today, today).values())
    assert all(row.flagged and row.reason for row in ill_patients(today, 1 - today).values())


def test_groups_are_ranked_apart_and_a_wrong_case_is_never_flagged():
    rows = ill_patients([0.4, 0.9, 0.6, 0.8, 0.55], [0.1] * 5, trained={"P1", "P4", "P5"})
    assert [(name, row.group, row.rank, row.flagged) for name, row in rows.items()] == [
        ("P3", "unseen", 1, True),
        ("P2", "unseen", 2, True),
        ("P5", "trained", 1, True),
        ("P4", "trained", 2, True),
        ("P1", "wrong", 1, False),
    ]
    assert [row.buffered_slices for row in rows.values()] == [0, 0, 0, 0, 1]


def test_the_slices_at_risk_are_right_today_and_nearest_to_turning():
    today = two_class([0.99, 0.3, 0.6, 0.95, 0.7, 0.8])
    (row,) = rows_for(cohort_of([("a", "ill", 6)]), today, today).values()
    assert [shown.number for shown in row.slices_at_risk] == [3, 5, 6]
    assert row.clearest_slice.number == 1


def test_three_classes_and_saturated_answers():
    cohort = cohort_of([("a", "well", 1), ("a", "flu", 1), ("a", "flu", 1)])
    rows = rows_for(cohort, [[1, 0, 0], [0, 1, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 1], [1, 0, 0]], ("well", "flu", "tb"))
    assert {name: (row.mistaken_for, row.error) for name, row in rows.items()} == {
        "P1": ("tb", "false alarm"),
        "P2": ("tb", "mix-up"),
        "P3": ("well", "missed disease"),
    }
    assert all(0 < row.risk < row.risk_without_replay <= 1 for row in rows.values())


def test_a_quiet_site_is_not_put_at_risk_by_a_shaken_one():
    cohort = cohort_of([("a", "ill", 1), ("a", "ill", 1)])
    apart = replace(cohort, studies={1: cohort.studies[1], 2: replace(cohort.studies[2], site="b")})
    answers = two_class([0.55, 0.99]), two_class([0.55, 0.01])
    assert [rows_for(sites, *answers)["P1"].flagged for sites in (cohort, apart)] == [True, False]


@pytest.mark.parametrize(("forgotten", "auc"), [(29, None), (30, 1)])
def test_foresight_claims_nothing_from_few_forgotten_cases(forgotten, auc):
    found = foresight("slice", np.linspace(1, 0, 100), np.arange(100) < forgotten, np.arange(100) // 2)
    assert (found.forgotten, found.in_top_fifth, found.auc and found.auc.value) == (forgotten, 20, auc)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["covid", "non-covid"], "non-covid"),
        (["covid", "non-covid", "normal"], "normal"),
        (["no nodule", "nodule"], "no nodule"),
        (["mass", "nodule"], None),
        (["0", "1"], None),
    ],
)
def test_the_class_that_means_no_disease(classes, expected):
    assert negative_class(classes, Settings()) == expected
    assert negative_class(classes, Settings(negative_class=classes[0].upper())) == classes[0]
    with pytest.raises(HospitalError, match="negative_class"):
        negative_class(classes, Settings(negative_class="fine"))
