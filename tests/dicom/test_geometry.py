import math

import numpy as np
import pytest

from hospital_cl.dicom import count_missing
from tests.dicom.reading import assert_volumes, only, reasons
from tests.dicom.writer import ORIENTATIONS, slices, tag, volume, write, write_series

HU = volume()


@pytest.mark.parametrize(
    ("cosines", "stored"),
    [
        ([1, 0, 0, 0, 1, 0], [[1, 2], [3, 4]]),
        ([-1, 0, 0, 0, 1, 0], [[2, 1], [4, 3]]),
        ([-1, 0, 0, 0, -1, 0], [[4, 3], [2, 1]]),
        ([0, 1, 0, 1, 0, 0], [[1, 3], [2, 4]]),
        ([0, -1, 0, 1, 0, 0], [[3, 1], [4, 2]]),
        ([0, 1, 0, -1, 0, 0], [[2, 4], [1, 3]]),
    ],
)
def test_left_and_right_without_the_writers_geometry(tmp_path, cosines, stored):
    """1 is the patient's front right, 2 front left, 3 back right. In DICOM, x runs to the left and y to the back."""
    write_series(tmp_path, np.array([stored]), ImageOrientationPatient=cosines)
    assert only(tmp_path).hu.tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("tilt", [0, -18.5, 30])
def test_every_orientation_and_tilt_with_a_non_square_matrix_and_pixel(tmp_path, orientation, tilt):
    write_series(tmp_path, HU, orientation=orientation, tilt=tilt, spacing=(0.5, 0.9))
    series = only(tmp_path)
    technique = series.technique
    assert series.hu.tolist() == HU.tolist()
    assert (technique.rows, technique.columns) == (6, 8)
    assert (technique.row_spacing_mm, technique.column_spacing_mm) == (0.5, 0.9)
    assert (technique.tilt_degrees, series.missing_slices) == (abs(tilt), 0)
    steps = np.diff([frame.position_mm for frame in series.frames])
    assert steps == pytest.approx(2.5 * math.cos(math.radians(tilt)), abs=1e-3)


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFDL"])
def test_the_cosines_decide_and_not_the_patient_position(tmp_path, position):
    write_series(tmp_path, HU, PatientPosition=position)
    assert_volumes(tmp_path, HU)


@pytest.mark.parametrize(
    "numbers",
    [range(24, 0, -1), [1] * 24, [None] * 24, [1, 2, 3, 4] * 6, np.random.default_rng(0).permutation(24).tolist()],
    ids=["reversed", "all one", "absent", "restarting in each slab", "shuffled"],
)
def test_order_is_by_position_and_not_by_name_number_or_slice_location(tmp_path, numbers):
    hu = volume(24)
    datasets = slices(hu, z=[12.5 - 2.5 * index for index in range(24)])
    for index, (dataset, number) in enumerate(zip(datasets, numbers, strict=True)):
        tag(dataset, InstanceNumber=number, SliceLocation=index % 5)
    write(tmp_path, [datasets[index] for index in np.random.default_rng(1).permutation(24)])
    assert_volumes(tmp_path, hu)


@pytest.mark.parametrize("tilt", [0, 20])
def test_orientation_that_differs_in_the_fifth_decimal(tmp_path, tilt):
    hu = volume(8)
    datasets = slices(hu, tilt=tilt, z=[1500 - 0.5 * index for index in range(8)])
    for dataset, noise in zip(datasets, np.random.default_rng(0).integers(-9, 10, (8, 6)) * 1e-5, strict=True):
        tag(dataset, ImageOrientationPatient=(np.array(dataset.ImageOrientationPatient) + noise).round(6).tolist())
    write(tmp_path, datasets)
    assert_volumes(tmp_path, hu)
    assert only(tmp_path).missing_slices == 0


def test_a_step_that_changes_along_the_series_is_no_gap(tmp_path):
    hu = volume(11)
    write_series(tmp_path, hu, z=[0, -2.5, -5, -7.5, -10, -12.5, -20, -27.5, -35, -42.5, -50])
    series = only(tmp_path)
    assert (series.hu.tolist(), series.missing_slices) == (hu.tolist(), 0)


def test_gaps_are_reported_and_not_filled(tmp_path):
    hu, kept = volume(12), [0, 1, 2, 4, 5, 6, 7, 8, 11]
    datasets = slices(hu)
    write(tmp_path, [datasets[index] for index in kept])
    series = only(tmp_path)
    assert (series.hu.tolist(), series.missing_slices) == (hu[kept].tolist(), 3)


@pytest.mark.parametrize(
    ("positions", "unreadable", "missing"),
    [
        ([], [], 0),
        ([5], [], 0),
        ([0, 1, 3], [], 1),
        ([3, 0, 1, 1, 2], [], 0),
        ([0, 0.6, 1.3, 1.9, 2.5, 3.1, 3.8], [], 0),
        ([0, 10, 20, 30, 40, 50], [], 0),
        ([0, 1, 2, 3, 4, 50, 51, 52, 53, 54], [], 45),
        ([0, 1, 2, 3, 4, 6, 8, 9, 10, 11, 12], [], 2),
        ([0, 1, 3, 4], [2], 1),
        ([0, 1, 2], [3], 1),
        ([0, 1, 2], [1], 0),
        ([], [1, 2], 2),
    ],
)
def test_count_missing(positions, unreadable, missing):
    assert count_missing(positions, unreadable) == missing


@pytest.mark.parametrize("change", [{"tilt": 10}, {"spacing": (0.4, 0.4)}])
def test_another_plane_or_pixel_size_under_one_uid_is_another_volume(tmp_path, change):
    other = volume(seed=1)
    write(tmp_path, slices(HU) + slices(other, z=[-200, -202.5, -205, -207.5], **change))
    assert_volumes(tmp_path, HU, other)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImagePositionPatient": None},
        {"ImagePositionPatient": [0, 0]},
        {"ImageOrientationPatient": None},
        {"ImageOrientationPatient": [0] * 6},
        {"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]},
        {"NumberOfFrames": 2},
    ],
)
def test_geometry_is_never_guessed(tmp_path, tags):
    write_series(tmp_path, HU, **tags)
    assert reasons(tmp_path) == ["Its headers do not say where each slice lies."]
