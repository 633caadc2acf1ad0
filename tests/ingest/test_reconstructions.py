from itertools import permutations

import pytest

from tests.ingest.conftest import cut_short, files, statuses, volume


def reconstruction(hospital, name, thickness, kernel="SOFT", patient="a", **flags):
    uid = f"1.2.{len(list(hospital.export.glob('*'))) + 1}"
    return hospital.scan(
        name, patient, SeriesInstanceUID=uid, SliceThickness=thickness, ConvolutionKernel=kernel, **flags
    )


@pytest.fixture
def three(hospital):
    return [
        reconstruction(hospital, "thick", 5),
        reconstruction(hospital, "medium", 2.5),
        reconstruction(hospital, "lung", 1, "LUNG"),
    ]


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [("", "medium"), ("preferred_thickness_mm = 6", "thick"), ('preferred_kernels = ["lung"]', "lung")],
)
def test_one_reconstruction_is_stored_and_settings_choose_it(hospital, three, settings, chosen):
    hospital.settings(settings)
    document = hospital.ingest()
    assert (statuses(document), document.attention) == ([("skipped", 6), ("skipped", 6), ("stored", 6)], [])
    assert {outcome.reason for outcome in document.series} == {None, "Another reconstruction of this study is used."}
    assert hospital.holds(volume(chosen))
    assert hospital.stored_bytes() == volume(chosen).nbytes


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_order_of_arrival_does_not_change_the_choice(hospital, three, order):
    for index in order:
        hospital.ingest(three[index], labels=hospital.csv("a,ill"))
    assert hospital.holds(volume("medium"))
    assert hospital.by_id("label") == {"a": "ill"}


def test_changed_settings_apply_when_the_study_is_ingested_again(hospital, three):
    hospital.ingest()
    hospital.settings('preferred_kernels = ["LUNG"]')
    result = hospital.run("ingest", hospital.export, "--site", "north")
    assert "It replaces another reconstruction" in result.stdout
    assert hospital.holds(volume("lung"))


def test_a_reconstruction_that_is_mostly_unreadable_gives_way_to_a_whole_one(hospital, three):
    for file in files(three[1])[1:]:
        cut_short(file)
    hospital.ingest()
    assert hospital.holds(volume("lung"))


def test_a_reconstruction_that_turns_out_not_to_be_hu_gives_way(hospital):
    reconstruction(hospital, "thick", 5)
    reconstruction(hospital, "map", 2.5, hu=abs(volume("map")), RescaleIntercept=0)
    assert statuses(hospital.ingest()) == [("skipped", 6), ("stored", 6)]
    assert hospital.holds(volume("thick"))


def test_coverage_is_judged_against_the_longest_of_the_export(hospital):
    reconstruction(hospital, "long", 5, slices=20)
    reconstruction(hospital, "enough", 4, slices=17)
    reconstruction(hospital, "short", 2.5, slices=15)
    hospital.ingest()
    assert statuses(hospital.ingest()) == [("duplicate", 17), ("skipped", 15), ("skipped", 20)]
    assert hospital.holds(volume("enough", 17))


def test_each_study_of_a_patient_keeps_a_series(hospital):
    hospital.scan("march", "a", study="1")
    hospital.scan("june", "a", study="2")
    hospital.ingest()
    assert hospital.holds(volume("march"), volume("june"))
    assert len({study.pseudonym for study in hospital.studies()}) == 1


def test_a_learned_reconstruction_stays_in_use(trained):
    before = trained.content()
    (outcome,) = trained.ingest(reconstruction(trained, "better", 2.5, patient="ill-train1")).series
    assert outcome.status == "skipped"
    assert "A version has learned" in outcome.reason
    assert trained.content() == before
