"""Slices sent twice, and several passes under one series UID."""

import numpy as np
import pytest
from pydicom import uid

from tests.dicom.reading import assert_volumes, found, only, problems, reasons
from tests.dicom.writer import multi_frame, slices, tag, volume, write, write_series

FIRST, SECOND = volume(8), volume(8, seed=1)
Z = np.arange(8) * -2.5


def renumbered(datasets, start=1):
    return [tag(dataset, InstanceNumber=number) for number, dataset in enumerate(datasets, start)]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless])
@pytest.mark.parametrize("tags", [{}, {"SOPInstanceUID": "2.25.99", "InstanceNumber": 99}])
@pytest.mark.parametrize("again", [slice(3, 4), slice(None)], ids=["one", "all"])
def test_a_slice_sent_twice_counts_once(tmp_path, syntax, tags, again):
    write_series(tmp_path / "a", FIRST)
    write(tmp_path / "b", slices(FIRST, **tags)[again], syntax)
    assert_volumes(tmp_path, FIRST)


def test_a_multi_frame_file_sent_twice_counts_once(tmp_path):
    write(tmp_path, [multi_frame(slices(FIRST))] * 2)
    assert_volumes(tmp_path, FIRST)


@pytest.mark.parametrize("tags", [{}, {"SOPInstanceUID": "2.25.99"}], ids=["same UID", "new UID"])
def test_a_lossy_copy_gives_way_to_the_original(tmp_path, tags):
    write(tmp_path / "original", slices(FIRST, AcquisitionTime="101500")[:6])
    write(tmp_path / "lossy", slices(FIRST, AcquisitionTime="101500", **tags)[3:], uid.JPEGLSNearLossless)
    hu = only(tmp_path).hu
    assert hu[:6].tolist() == FIRST[:6].tolist()
    assert np.abs(hu[6:] - FIRST[6:]).max() == 2


def test_a_good_copy_stands_in_for_a_truncated_one(tmp_path):
    path = write_series(tmp_path / "a", FIRST)[3]
    (tmp_path / "b").write_bytes(path.read_bytes())
    path.write_bytes(path.read_bytes()[:-10])
    series = only(tmp_path)
    assert (series.hu.tolist(), series.missing_slices) == (FIRST.tolist(), 0)
    assert list(problems(tmp_path)) == ["a/IM0003"]


def test_equal_pixels_at_different_positions_are_different_slices(tmp_path):
    hu = FIRST[[0, 0, 0]]
    write_series(tmp_path, hu)
    assert_volumes(tmp_path, hu)


@pytest.mark.parametrize("z", [Z, Z[::-1], Z - 1.25, Z - 0.3, Z - 10], ids=["same", "back", "half", "near", "partly"])
@pytest.mark.parametrize(
    ("keyword", "one", "other"),
    [
        ("AcquisitionNumber", 1, 2),
        ("TemporalPositionIdentifier", 9, 10),
        ("AcquisitionTime", "101500", "101610"),
        ("ContentTime", "101500", "101610"),
        ("NominalPercentageOfCardiacPhase", 40, 75),
        ("KVP", 80, 140),
        ("ConvolutionKernel", "B30f", "B70f"),
        ("SliceThickness", 1, 5),
    ],
)
def test_phases_are_never_interleaved(tmp_path, z, keyword, one, other):
    pairs = zip(slices(FIRST, z=Z, **{keyword: one}), slices(SECOND, z=z, **{keyword: other}), strict=True)
    write(tmp_path, renumbered([dataset for pair in pairs for dataset in pair]))
    assert_volumes(tmp_path, FIRST, SECOND[np.argsort(-z)])


@pytest.mark.parametrize(("offset", "start"), [(0, 9), (1.25, 9), (0.3, 9), (1.25, 1)])
def test_phases_that_only_their_instance_numbers_show(tmp_path, offset, start):
    write(tmp_path, slices(FIRST, z=Z) + renumbered(slices(SECOND, z=Z - offset), start))
    assert_volumes(tmp_path, FIRST, SECOND)


def test_a_table_that_stops_for_all_phases_at_each_position(tmp_path):
    pairs = zip(slices(FIRST), slices(SECOND), strict=True)
    write(tmp_path, renumbered([dataset for pair in pairs for dataset in pair]))
    assert_volumes(tmp_path, FIRST, SECOND)


@pytest.mark.parametrize("offset", [0, 1.25])
def test_phases_that_only_their_folders_show(tmp_path, offset):
    write_series(tmp_path / "arterial", FIRST, z=Z)
    write_series(tmp_path / "venous", SECOND[::-1], z=Z[::-1] - offset)
    assert_volumes(tmp_path, FIRST, SECOND)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_temporal_positions_of_a_multi_frame_file(tmp_path, syntax):
    """As binary numbers, 9 to 13 are the bytes of white space."""
    volumes = [volume(5, seed=seed) for seed in range(4)]
    frames = [frame for index, hu in enumerate(volumes, 9) for frame in slices(hu, TemporalPositionIndex=index)]
    write(tmp_path, [multi_frame([frames[index] for index in np.random.default_rng(0).permutation(20)])], syntax)
    assert_volumes(tmp_path, *volumes)


def test_phases_that_nothing_tells_apart_are_skipped(tmp_path):
    write(tmp_path, slices(FIRST) + slices(SECOND))
    (reason,) = reasons(tmp_path)
    assert "several phases" in reason


@pytest.mark.parametrize("slab", [1, 2, 4])
def test_an_acquisition_number_for_each_table_position_is_one_series(tmp_path, slab):
    datasets = slices(FIRST)
    for index, dataset in enumerate(datasets):
        tag(dataset, AcquisitionNumber=index // slab + 1, AcquisitionTime=f"1015{index // slab:02}")
    write(tmp_path, datasets)
    assert_volumes(tmp_path, FIRST)


def test_one_repeated_slice_does_not_cut_a_series_along_its_folders(tmp_path):
    hu = volume(12)
    datasets = slices(hu)
    write(tmp_path / "a", datasets[:6])
    write(tmp_path / "b", [*datasets[6:], slices(SECOND)[2]])
    assert [series.read().hu.tolist() for series in found(tmp_path)] == [hu.tolist(), SECOND[2:3].tolist()]
