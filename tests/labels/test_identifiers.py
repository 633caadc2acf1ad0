import random

import pytest

from tests.labels.conftest import labels, reasons


def file_of(ids):
    return "patient;label\n" + "".join(f"{patient};is {patient}\n" for patient in ids)


@pytest.mark.parametrize(
    ("cells", "stored", "matched"),
    [
        (["7", "12"], ["007", "012"], [1, 2]),
        (["123.0", "45,0"], ["123", "0045"], [1, 2]),
        (["7", "007"], ["007", "7"], [2, 1]),
        (["7", "008"], ["007", "7", "008"], [2, 3]),
        (["7", "008"], ["007", "008"], [1, 2]),
        (["'007"], ["007", "7"], [1]),
        (["ab1", "AB1", "cd2"], ["AB1", "ab1", "CD2"], [2, 1, 3]),
        (["1.23456789012E+11"], ["123456789012", "123456789013"], [1]),
        (["1.23E+11", "9,88e+11"], ["123456789012", "987654321098"], [1, 2]),
        (["12E3"], ["12E3", "12000"], [1]),
    ],
)
def test_unambiguous_ids_match(match, cells, stored, matched):
    matching = match(file_of(cells), *stored)
    assert [assignment.study for assignment in matching.assignments] == matched
    assert matching.problems == []


@pytest.mark.parametrize(
    ("cells", "stored", "cause"),
    [
        (["7"], ["007", "7"], "leading zeros"),
        (["7"], ["007", "07"], "leading zeros"),
        (["7", "008", "9"], ["007", "7", "008", "009"], "leading zeros"),
        (["7", "007"], ["007"], "another row"),
        (["7", "008"], ["007", "008", "55"], "other rows kept theirs"),
        (["007"], ["7"], "with these leading zeros"),
        (["123.000"], ["123"], "matches no stored study"),
        (["Ab1"], ["AB1", "ab1"], "letter case"),
        (["Ab1", "ab1"], ["ab1"], "letter case"),
        (["1.23E+11"], ["123456789012", "123456789013"], "fits several"),
        (["1.23E+11"], ["123000000000", "122900000000"], "fits several"),
        (["1.23E+11"], ["124456789012"], "fits nothing"),
        (["1.00E+11"], ["99600000000"], "fits nothing"),
        (["1.23E+11", "1.23E+11"], ["123456789012"], "another row"),
        (["1.23E+11", "123456789012"], ["123456789012"], "another row"),
        (["1.23E+11", "123456789013"], ["123456789012"], "not stored"),
        (["1.23E+11", "5.55E+11"], ["123456789012"], "not stored"),
        (["1.23E+11"], ["123456789012", "131000000000"], "not stored"),
        (["1234567890123450"], ["1234567890123450", "1234567890123459"], "fits several"),
    ],
)
def test_a_doubtful_id_is_listed_with_its_cause(match, cells, stored, cause):
    matching = match(file_of(cells), *stored)
    assert 2 not in [assignment.row for assignment in matching.assignments]
    assert cause in reasons(matching)[2]
    assert not any(name in reasons(matching)[2] for name in stored if name not in cells[0])


def test_a_match_on_a_rounded_id_alone_is_noted(match):
    studies = [{"id": "123456789012"}, {"id": "987654321098", "accession": "A2"}]
    matching = match("patient,accession,label\n1.23E+11,,a\n9.88E+11,A2,b\n", *studies)
    assert labels(matching) == {1: "a", 2: "b"}
    assert [note.row for note in matching.notes] == [2]


def test_a_sure_key_settles_a_damaged_one_that_fits(match):
    ids = ["007", "7", "123456789012", "123456789013"]
    studies = [{"id": patient, "accession": f"A{number}"} for number, patient in enumerate(ids, 1)]
    matching = match("patient,accession,label\n7,A1,a\n1.23E+11,A4,b\n7,A3,c\n", *studies)
    assert labels(matching) == {1: "a", 4: "b"}
    assert list(reasons(matching)) == [4]


@pytest.mark.parametrize("spread", [10**3, 10**7, 10**9, 10**11])
def test_rounding_mislabels_nobody_when_file_and_store_overlap_in_part(match, spread):
    generator = random.Random(spread)
    for _ in range(20):
        ids = [10**11 + offset for offset in generator.sample(range(spread), 30)]
        text = "patient,label\n" + "".join(f"{patient:.5E},c{number}\n" for number, patient in enumerate(ids[:20]))
        for study, label in labels(match(text, *map(str, ids[10:]))).items():
            assert label == f"c{study + 9}"
