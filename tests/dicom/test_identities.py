import logging
import warnings

import numpy as np
import pytest
from pydicom.dataset import Dataset

from hospital_cl.dicom import scan
from tests.dicom.reading import assert_volumes, found, only
from tests.dicom.writer import slices, tag, volume, write, write_series

ONE, OTHER = volume(), volume(seed=1)
Z = np.arange(4) * -2.5
NO_UIDS = dict.fromkeys(["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"], "")
NO_ID = {"PatientID": ""}


def count(path, key):
    return len({getattr(series.identity, key) for series in found(path)})


@pytest.mark.parametrize(
    ("both", "second"),
    [
        ({"SOPInstanceUID": "2.25.5"}, {"PatientID": "P2"}),
        (NO_UIDS, {"PatientID": "P2"}),
        ({"PatientID": "007"}, {"PatientID": "7"}),
        ({}, {"IssuerOfPatientID": "SOUTH"}),
        (NO_ID, {"StudyInstanceUID": "2.25.9"}),
        (NO_ID, {"PatientName": "Roe^Ann"}),
        (NO_ID, {"PatientBirthDate": "19500101"}),
        (NO_ID, {"AccessionNumber": "A2"}),
        (NO_ID, {"StudyTime": "1015"}),
        (NO_ID, {"FrameOfReferenceUID": "2.25.9"}),
        (NO_ID | NO_UIDS, {"SeriesInstanceUID": "2.25.9"}),
        (NO_ID | NO_UIDS, {"StudyDate": "20200302"}),
        (NO_ID | {"PatientName": "Anonymous^^", "PatientBirthDate": "19000101"}, {"FrameOfReferenceUID": "2.25.9"}),
        ({"PatientID": "ANONYMOUS"}, {"StudyInstanceUID": "2.25.9"}),
    ],
    ids=str,
)
def test_empty_or_reused_identifiers_never_merge_people(tmp_path, both, second):
    write(tmp_path, slices(ONE, z=Z, **both) + slices(OTHER, z=Z - 10, **both | second))
    assert_volumes(tmp_path, ONE, OTHER)
    assert count(tmp_path, "patient_key") == 2


@pytest.mark.parametrize("uids", [NO_UIDS, {}], ids=["empty", "reused"])
@pytest.mark.parametrize(
    "second",
    [{"z": Z}, {"z": Z - 1}, {"z": Z - 300}, {"z": Z, "spacing": (0.8, 0.8)}],
    ids=["same", "near", "far", "fov"],
)
def test_people_whom_only_their_folders_tell_apart(tmp_path, uids, second):
    write_series(tmp_path / "a", ONE, z=Z, **NO_ID, **uids)
    write_series(tmp_path / "b", OTHER, **second, **NO_ID, **uids)
    assert_volumes(tmp_path, ONE, OTHER)
    assert count(tmp_path, "patient_key") == 2


def test_a_series_with_no_patient_id_may_still_be_spread_or_copied_over_folders(tmp_path):
    datasets = slices(ONE, **NO_ID)
    write(tmp_path / "a", datasets[:3])
    write(tmp_path / "b", datasets[2:])
    assert_volumes(tmp_path, ONE)


@pytest.mark.parametrize(
    ("both", "second", "studies"),
    [
        ({}, {"StudyInstanceUID": "2.25.9"}, 2),
        ({}, {"StudyDate": "20200601"}, 2),
        (NO_UIDS, {"AccessionNumber": "A2"}, 2),
        ({}, {"SeriesInstanceUID": "2.25.9", "FrameOfReferenceUID": "2.25.8", "StudyTime": "1015"}, 1),
        ({}, {"SeriesNumber": 3}, 1),
        (NO_UIDS, {"SeriesDescription": "Lung"}, 1),
        (NO_ID, {"SeriesInstanceUID": "2.25.9"}, 1),
    ],
    ids=str,
)
def test_one_patients_studies_and_series(tmp_path, both, second, studies):
    write(tmp_path, slices(ONE, z=Z, **both) + slices(OTHER, z=Z - 10, **both | second))
    assert [count(tmp_path, key) for key in ("patient_key", "study_key", "series_key")] == [1, studies, 2]


@pytest.mark.parametrize("sop_uid", ["", "2.25.5"])
def test_slices_with_empty_or_equal_instance_uids_all_count(tmp_path, sop_uid):
    write_series(tmp_path, ONE, SOPInstanceUID=sop_uid)
    assert_volumes(tmp_path, ONE)


@pytest.mark.parametrize("tags", [{}, NO_ID, NO_UIDS])
def test_the_parts_of_a_series_have_the_same_keys_and_positions(tmp_path, tags):
    datasets = slices(ONE, tilt=12, **tags)
    write(tmp_path / "monday", datasets[:2])
    write(tmp_path / "friday", datasets[2:])
    (first,), (second,), (whole,) = (found(path) for path in (tmp_path / "monday", tmp_path / "friday", tmp_path))
    assert first.identity == second.identity == whole.identity
    assert [*first.frames, *second.frames] == whole.frames


def test_keys_stay_as_stored_workspaces_know_them(tmp_path):
    write_series(tmp_path, ONE)
    identity = found(tmp_path)[0].identity
    assert [key[:12] for key in (identity.patient_key, identity.study_key, identity.series_key)] == [
        "eff4f21c7239",
        "d167cfe8cad7",
        "57e31bcdf424",
    ]


@pytest.mark.parametrize("charset", ["ISO_IR 100", "ISO_IR 192"])
def test_the_identity_is_the_files_own_in_its_character_set(tmp_path, charset):
    other = [tag(Dataset(), PatientID="OLD")]
    tags = {"PatientID": " Å-007 ", "AccessionNumber": "A1", "OtherPatientIDsSequence": other, "StationName": "Süd"}
    write_series(tmp_path, ONE, SpecificCharacterSet=charset, **tags)
    (series,) = found(tmp_path)
    identity = series.identity
    assert (identity.patient_id, identity.accession_number, identity.study_date) == ("Å-007", "A1", "20200301")
    assert series.station == "Süd"


def test_no_header_value_reaches_a_log_a_warning_a_reason_or_a_repr(tmp_path, caplog):
    tags = {"PatientID": "SECRET", "PatientName": "SECRET", "SpecificCharacterSet": "ISO_IR 100"}
    for index, path in enumerate(write_series(tmp_path, ONE, **tags)):
        data = path.read_bytes().replace(b"ISO_IR 100", b"SECRET 100")
        path.write_bytes(data[:-4] if index else data)
    with caplog.at_level(logging.DEBUG), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result, series = scan([tmp_path], body_part="chest"), only(tmp_path)
    assert len(series.unreadable) == 3
    shown = [caplog.text, *map(str, caught), result, result.series, series, series.unreadable, series.technique]
    assert "SECRET" not in repr(shown)
