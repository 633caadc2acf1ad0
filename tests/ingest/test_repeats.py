import numpy as np
import pytest

from tests.ingest.conftest import SIZE, cut_short, edit, files, statuses, volume

SAME_UIDS = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4"}
NO_UIDS = {"StudyInstanceUID": "", "SeriesInstanceUID": "1.2.3.4"}


def test_ingesting_again_changes_no_byte(hospital):
    hospital.scan("a")
    hospital.scan("a-thin", "a", SeriesInstanceUID="1.2.9", SliceThickness=1)
    cut_short(files(hospital.scan("b"))[2])
    hospital.scan("c", "")
    labels = hospital.csv("a,ill", "b,well")
    assert hospital.ingest(labels=labels).run == 1
    before = hospital.content()
    again = hospital.ingest(labels=labels)
    assert hospital.content() == before
    assert statuses(again) == [("duplicate", 5), ("duplicate", 6), ("duplicate", 6), ("failed", 0), ("skipped", 6)]
    assert (again.run, again.labels.added, again.labels.unchanged) == (None, 0, 2)


def test_a_damaged_copy_of_a_stored_scan_changes_no_byte(hospital):
    scan = hospital.scan("a")
    hospital.ingest()
    before = hospital.content()
    cut_short(files(scan)[2])
    assert statuses(hospital.ingest()) == [("duplicate", 5), ("failed", 0)]
    assert hospital.content() == before


@pytest.mark.parametrize(
    ("other", "site", "reason", "exit_status"),
    [
        ({"patient": "a", "SeriesInstanceUID": "1.2.9"}, "north", "under other UIDs", 0),
        ({"patient": "a", "study": "2"}, "north", "under other UIDs", 0),
        ({"patient": "b"}, "north", "under another patient ID", 3),
        ({"patient": ""}, "north", "under another patient ID", 3),
        ({"patient": "a"}, "south", "at the site 'north'", 3),
    ],
)
def test_the_same_scan_is_reported_and_stored_once(hospital, other, site, reason, exit_status):
    hospital.ingest(hospital.scan("a"))
    before = hospital.content()
    result = hospital.run("ingest", hospital.scan("copy", hu=volume("a"), **other), "--site", site)
    assert result.exit_code == exit_status
    assert f"The same scan is stored {reason}." in result.stdout
    assert "copy/0000.dcm" in result.stdout
    assert hospital.content() == before


@pytest.mark.parametrize("other", [{"patient": "b"}, {"patient": "a", "SeriesInstanceUID": "1.2.9"}])
def test_a_copy_within_one_export_is_a_duplicate(hospital, other):
    hospital.scan("a")
    hospital.scan("copy", hu=volume("a"), **other)
    assert statuses(hospital.ingest()) == [("duplicate", 6), ("stored", 6)]
    assert hospital.holds(volume("a"))


def test_a_copy_with_moved_positions_does_not_double_the_series(hospital):
    def move(image):
        image.ImagePositionPatient[2] += 500

    hospital.ingest(hospital.scan("a"))
    copy = hospital.scan("copy", "a", hu=volume("a"), SeriesInstanceUID="1.2.9")
    edit(copy, move)
    assert statuses(hospital.ingest(copy)) == [("duplicate", 6)]
    assert hospital.holds(volume("a"))


def test_a_fuller_copy_under_other_uids_completes_the_scan(hospital):
    hospital.ingest(hospital.part(hospital.scan("a"), [0, 1, 2]))
    assert statuses(hospital.ingest(hospital.scan("copy", "a", hu=volume("a"), study="2"))) == [("stored", 3)]
    assert hospital.holds(volume("a"))


def test_a_fuller_copy_of_another_patient_says_what_is_not_stored(hospital):
    hospital.ingest(hospital.part(hospital.scan("a"), [0, 1, 2, 3]))
    document = hospital.ingest(hospital.scan("b", hu=volume("a")))
    assert "lacks 2 slices" in document.series[0].reason
    assert hospital.holds(volume("a")[:4])


def test_a_study_is_not_stored_at_a_second_site_through_its_other_reconstruction(hospital):
    hospital.ingest(hospital.scan("thick", "a"))
    hospital.scan("thin", "a", SeriesInstanceUID="1.2.9", SliceThickness=2.5)
    document = hospital.ingest(site="south")
    assert statuses(document) == [("duplicate", 6), ("skipped", 6)]
    assert hospital.holds(volume("thick"))


def test_blank_slices_do_not_make_scans_the_same(hospital):
    air = np.full((4, SIZE, SIZE), -1000, np.int16)
    scans = [np.concatenate([air, volume(name, 1)]) for name in "ab"]
    hospital.scan("a", hu=scans[0])
    hospital.scan("b", hu=scans[1])
    hospital.ingest()
    assert hospital.holds(*scans)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"patient": "a", **SAME_UIDS}, {"patient": "b", **SAME_UIDS}),
        ({"patient": "a", **NO_UIDS}, {"patient": "b", **NO_UIDS}),
        ({"patient": "1", "IssuerOfPatientID": "A"}, {"patient": "1", "IssuerOfPatientID": "B"}),
        ({"patient": "", "study": "1"}, {"patient": "", "study": "2"}),
        ({"patient": "", "PatientName": "A", **SAME_UIDS}, {"patient": "", "PatientName": "B", **SAME_UIDS}),
        ({"patient": "", **SAME_UIDS}, {"patient": "", **SAME_UIDS}),
        ({"patient": "Anonymous", **SAME_UIDS}, {"patient": "Anonymous", **SAME_UIDS}),
        ({"patient": "", **NO_UIDS}, {"patient": "", **NO_UIDS}),
    ],
)
def test_reused_and_empty_identifiers_never_merge_people(hospital, first, second, together):
    folders = hospital.scan("a", **first), hospital.scan("b", **second)
    for paths in [folders] if together else [folders[:1], folders[1:]]:
        hospital.ingest(*paths)
    assert hospital.holds(volume("a"), volume("b"))
    assert len({study.pseudonym for study in hospital.studies()}) == 2
    before = hospital.content()
    for paths in (folders, folders[:1], folders[1:]):
        again = hospital.ingest(*paths)
        assert (statuses(again), again.attention) == ([("duplicate", 6)] * len(paths), [])
    assert hospital.content() == before


def test_a_stranger_without_an_id_is_not_taken_for_late_slices(hospital):
    def move(image):
        image.ImagePositionPatient[2] -= 30

    hospital.ingest(hospital.scan("a", "", **SAME_UIDS))
    stranger = hospital.scan("b", "", **SAME_UIDS)
    edit(stranger, move)
    hospital.ingest(stranger)
    assert hospital.holds(volume("a"), volume("b"))


def test_other_images_under_the_same_id_and_uids_do_not_take_over_the_label(hospital):
    hospital.ingest(hospital.scan("a", "001"), labels=hospital.csv("001,ill"))
    status, document = hospital.json("ingest", hospital.scan("b", "001", slices=12), "--site", "north")
    assert (status, [series["status"] for series in document["series"]]) == (3, ["failed"])
    assert "same patient ID and UIDs" in document["series"][0]["reason"]
    assert hospital.holds(volume("a"))


def test_a_stranger_without_an_id_takes_their_other_reconstructions_along(hospital):
    hospital.ingest(hospital.scan("a", "Anonymous", **SAME_UIDS))
    thin = hospital.scan("thin", "Anonymous", StudyInstanceUID="1.2.3", SeriesInstanceUID="1.2.9", SliceThickness=2.5)
    folders = hospital.scan("b", "Anonymous", **SAME_UIDS), thin
    for _ in range(2):
        hospital.ingest(*folders)
        assert hospital.holds(volume("a"), volume("thin"))
