import numpy as np
import pytest

from tests.ingest.conftest import edit, statuses, volume

TOP, BOTTOM, EVEN, ODD = [0, 1, 2, 3], [4, 5, 6, 7], [0, 2, 4, 6], [1, 3, 5, 7]


@pytest.mark.parametrize("patient", ["a", ""])
@pytest.mark.parametrize(
    ("first", "second"),
    [(TOP, BOTTOM), (BOTTOM, TOP), (EVEN, ODD), ([0, 1, 2, 5, 6, 7], [3, 4]), ([3], TOP + BOTTOM), (TOP, [3, *BOTTOM])],
)
def test_two_parts_end_up_whole_with_permanent_slice_ids(hospital, first, second, patient):
    scan = hospital.scan("a", patient, slices=8)
    hospital.ingest(hospital.part(scan, first))
    early_ids = hospital.slices(hospital.studies()[0])["id"].tolist()
    document = hospital.ingest(hospital.part(scan, second))
    assert (statuses(document), document.attention) == ([("stored", 8 - len(first))], [])
    assert hospital.holds(volume("a", 8))
    (study,) = hospital.studies()
    assert (study.slice_count, study.missing_slices) == (8, 0)
    assert hospital.slices(study)["id"][first].tolist() == early_ids
    assert hospital.stored_bytes() == volume("a", 8).nbytes


def offset_phase(hospital, first_number=1, **headers):
    def offset(image):
        image.ImagePositionPatient[2] -= 2.5
        image.InstanceNumber += first_number - 1

    folder = hospital.scan("later", "a", **headers)
    edit(folder, offset)
    return folder


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "later",
    [{"AcquisitionNumber": 2}, {"TemporalPositionIdentifier": 2}, {"first_number": 7}, {"PixelSpacing": [5, 5]}],
)
def test_offset_phases_under_one_uid_are_never_interleaved(hospital, later, together):
    same = {"AcquisitionNumber": 1, "TemporalPositionIdentifier": 1}
    first, second = hospital.scan("a", **same), offset_phase(hospital, **same | later)
    for paths in [(first, second)] if together else [(first,), (second,)]:
        hospital.ingest(*paths)
    assert hospital.holds(volume("a"))
    assert statuses(hospital.ingest()) == [("duplicate", 6), ("skipped", 6)]
    assert hospital.holds(volume("a"))


def test_phases_that_only_the_reader_can_tell_apart_stay_apart(hospital):
    def unnumbered(image):
        del image.InstanceNumber

    edit(hospital.scan("a", TemporalPositionIdentifier=1), unnumbered)
    edit(offset_phase(hospital, TemporalPositionIdentifier=2), unnumbered)
    assert statuses(hospital.ingest()) == [("skipped", 6), ("stored", 6)]
    assert hospital.holds(volume("a"))


def test_late_slices_of_two_phases_join_their_own(hospital):
    arterial = hospital.scan("arterial", "a", slices=8, AcquisitionNumber=1)
    venous = hospital.scan("venous", "a", slices=8, AcquisitionNumber=2)
    hospital.ingest(hospital.part(venous, TOP))
    hospital.ingest(hospital.part(arterial, BOTTOM), hospital.part(venous, BOTTOM))
    assert hospital.holds(volume("venous", 8))


def test_a_later_phase_at_the_same_positions_is_another_reconstruction(hospital):
    hospital.ingest(hospital.scan("a", AcquisitionNumber=1))
    assert statuses(hospital.ingest(hospital.scan("later", "a", AcquisitionNumber=2))) == [("skipped", 6)]
    assert hospital.holds(volume("a"))


def test_late_slices_keep_the_label_and_split(hospital):
    scan = hospital.scan("a", slices=8)
    hospital.ingest(hospital.part(scan, TOP), labels=hospital.csv("a,ill,test", header="patient_id,label,split"))
    hospital.ingest(scan)
    assert [(study.label, study.split, study.slice_count) for study in hospital.studies()] == [("ill", "test", 8)]


def test_equal_slices_at_new_positions_are_late_slices(hospital):
    hu = np.repeat(volume("a", 1), 8, axis=0)
    scan = hospital.scan("a", hu=hu)
    hospital.ingest(hospital.part(scan, TOP))
    hospital.ingest(hospital.part(scan, BOTTOM))
    assert hospital.holds(hu)
