import time

import pytest

from hospital_cl.labels import Assignment
from tests.labels.conftest import labels, reasons

STUDIES = (
    {"id": "P1", "date": "20240102", "accession": "A1", "uid": "1.2.1"},
    {"id": "P1", "date": "20240201", "accession": "A2", "uid": "1.2.2"},
    {"id": "P2", "date": "20240225", "accession": "A3", "uid": "1.2.3"},
    {"id": "P3", "issuer": "NORTH", "date": "20240301", "accession": "A4"},
    {"id": "P3", "issuer": "SOUTH", "date": "20240302", "accession": "A5"},
    {"id": "P4"},
    {"id": "P5"},
    {"id": "P5"},
    {"id": "P6", "accession": "SHARED"},
    {"id": "P7", "accession": "SHARED"},
)
HEADER = "patient,accession,study_uid,date,issuer,label\n"


@pytest.mark.parametrize(
    ("keys", "study"),
    [
        ("P2,,,,", 3),
        (",A2,,,", 2),
        (",,1.2.1,,", 1),
        ("P1,A2,1.2.2,2024-02-01,", 2),
        ("P1,,,2024-02-01,", 2),
        (",A2,,01/02/2024,", 2),
        ("P3,,,,south", 5),
        ("P3,A4,,,", 4),
        ("P4,A99,,2024-05-05,NORTH", 6),
        ("P7,SHARED,,,", 10),
    ],
)
def test_keys_pick_one_study(match, keys, study):
    matching = match(f"{HEADER}{keys},covid\n", *STUDIES)
    assert (labels(matching), matching.problems) == ({study: "covid"}, [])


@pytest.mark.parametrize("all_studies", [False, True])
@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("P9,,,,", "matches no stored study"),
        ("P2,A1,,,", "no stored study has both"),
        ("P4,A1,,,", "no stored study has both"),
        ("P2,A99,,,", "'A99' matches no stored study"),
        ("P9,A1,,,", "'P9' matches no stored study"),
        ("P2,,,2024-02-26,", "no stored study has both"),
        (",A3,,01/02/2024,", "no stored study has both"),
        ("P1,,,01/02/2024,", "ambiguous"),
        ("P2,,,soon,", "cannot be read"),
        ("P2,,,45347,", "count of days"),
        ("P3,,,,", "several stored patients"),
        ("P3,,,2024-03-01,", "several stored patients"),
        ("P3,,,,EAST", "no stored study has both"),
        (",SHARED,,,", "several stored patients"),
        ("P5,,,2024-01-01,", "the scans have no date"),
        ("P5,A99,,,", "the scans have no accession number"),
    ],
)
def test_other_rows_are_listed_without_stored_identities(match, keys, reason, all_studies):
    matching = match(f"{HEADER}{keys},covid\n", *STUDIES, all_studies=all_studies)
    assert matching.assignments == []
    assert reason in reasons(matching)[2]
    unsaid = {value for study in STUDIES for value in study.values() if value not in keys}
    assert not any(value.lower() in reasons(matching)[2].lower() for value in unsaid)


def test_all_studies(match):
    assert "--all-studies" in reasons(match("patient,label\nP1,a\n", *STUDIES))[2]
    assert labels(match("patient,label\nP1,a\n", *STUDIES, all_studies=True)) == {1: "a", 2: "a"}
    assert labels(match("patient,date,label\nP1,20240102,a\n", *STUDIES, all_studies=True)) == {1: "a"}


def test_rows_that_only_a_missing_date_tells_apart(match):
    matching = match("patient,date,label\nP4,2024-03-01,covid\nP4,2024-06-01,\n", *STUDIES)
    assert (labels(matching), list(reasons(matching))) == ({}, [2])


@pytest.mark.parametrize(
    ("first", "second", "matched"),
    [
        ("20240201", "20240225093000", {2, 3}),
        ("2024-02-01T09:30:00+01:00", "2024/2/25 9:30", {2, 3}),
        ("1-Feb-24", "February 25th, 2024", {2, 3}),
        ("01.02.2024", "25.02.2024", {2, 3}),
        ("1/2/2024", "2/25/2024", {1, 3}),
        ("1/2/24", "2/25/24", {1, 3}),
        ("01/02/2024", "2024-02-25", {3}),
        ("01/02/24", "25/02/24", set()),
    ],
)
def test_the_column_shows_the_order_of_day_and_month(match, first, second, matched):
    assert set(labels(match(f"patient;date;label\nP1;{first};a\nP2;{second};a\n", *STUDIES))) == matched


def test_a_column_of_mixed_orders_settles_nothing(match):
    matching = match("patient,date,label\nP1,01/02/2024,a\nP2,25/02/2024,a\nP4,12/31/2024,a\n", *STUDIES)
    assert set(labels(matching)) == {3, 6}
    assert "ambiguous" in reasons(matching)[2]


def test_empty_withdrawn_and_repeated_labels(match):
    matching = match("patient,label\nP9,\nP2,\nP2,COVID\nP2,covid \nP4,Withdrawn\n", *STUDIES)
    assert matching.assignments == [Assignment(3, "covid", None, 4), Assignment(6, None, None, 6)]
    assert matching.problems == []


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("P2,,a,\n,A3,b,\nP2,,a,", "different labels"),
        ("P2,,a,\nP2,,withdrawn,\nP2,,b,", "different labels"),
        ("P1,,a,\n,A2,b,\n,A2,a,", "different labels"),
        ("P2,,a,\nP2,,b,tset\nP2,,a,", "different labels"),
        (",A1,a,train\n,A2,b,test\n,A2,b,", "rows 2 and 3 give this patient different splits"),
    ],
)
def test_conflicting_rows_apply_to_nothing(match, rows, reason):
    matching = match(f"patient,accession,label,split\n{rows}\nP4,,a,\n", *STUDIES, all_studies=True)
    assert labels(matching) == {6: "a"}
    assert list(reasons(matching)) == [2, 3, 4]
    assert reason in reasons(matching)[2]


def test_a_split_holds_for_the_whole_patient(match):
    matching = match("accession,label,split\nA1,a,\nA2,b,Testing\nA3,a,dev\nA4,a,TRAINING\nA5,a,\n", *STUDIES)
    assert [assignment.split for assignment in matching.assignments] == ["test", "test", "val", "train", None]


@pytest.mark.parametrize(
    ("stored", "cell", "assigned"), [("{:08}", "{}", 10_000), ("ANON", "ANON", 10_000), ("1230000{:05}", "1.23E+11", 0)]
)
def test_work_does_not_grow_with_rows_times_studies(match, stored, cell, assigned):
    text = "patient,label\n" + "".join(f"{cell.format(number)},a\n" for number in range(10_000))
    start = time.process_time()
    matching = match(text, *map(stored.format, range(10_000)), all_studies=True)
    assert len(matching.assignments) == assigned
    assert time.process_time() - start < 5
