import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hospital_cl import read_series
from tests.dicom.reading import found
from tests.dicom.writer import LOSSLESS, ORIENTATIONS, multi_frame, slices, tag, volume, write, write_series

HU = volume()


def test_it_yields_each_axial_series_whatever_the_body_part(tmp_path):
    head = volume(seed=1)
    write_series(tmp_path / "a", HU, BodyPartExamined="CHEST")
    write_series(tmp_path / "b", head, BodyPartExamined="HEAD", SeriesInstanceUID="2.25.8")
    write_series(tmp_path / "c", HU, ImageType=r"ORIGINAL\PRIMARY\LOCALIZER", SeriesInstanceUID="2.25.9")
    assert [series.hu.tolist() for series in read_series(str(tmp_path))] == [HU.tolist(), head.tolist()]


def test_it_warns_of_each_unreadable_file(tmp_path):
    paths = write_series(tmp_path, HU)
    paths[0].write_bytes(b"")
    paths[3].write_bytes(paths[3].read_bytes()[:-2])
    with pytest.warns(UserWarning, match="was not read") as caught:
        (series,) = read_series(tmp_path)
    assert [str(warning.message).split(" was not read")[0] for warning in caught] == [str(paths[0]), str(paths[3])]
    assert series.hu.tolist() == HU[1:3].tolist()


def test_it_imports_no_torch(tmp_path):
    write_series(tmp_path, HU, LOSSLESS[-1])
    script = (
        "import sys, hospital_cl; print(len(next(hospital_cl.read_series(sys.argv[1])).hu), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], text=True)
    assert output == "4 False\n"


def test_a_transform_gets_each_slice_once_it_is_turned(tmp_path):
    write_series(tmp_path, HU, orientation="left decubitus")
    assert found(tmp_path)[0].read(lambda hu: hu[:2, :3]).hu.tolist() == HU[:, :2, :3].tolist()


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    shape=st.tuples(st.integers(1, 8), st.integers(2, 12), st.integers(2, 12)),
    orientation=st.sampled_from(list(ORIENTATIONS)),
    tilt=st.integers(-30, 30),
    syntax=st.sampled_from(LOSSLESS),
    signed=st.booleans(),
    bits=st.sampled_from([14, 15, 16]),
    layout=st.sampled_from(["classic", "enhanced", "legacy"]),
    seed=st.integers(0, 2**32),
)
def test_a_random_volume_reads_back_the_same(shape, orientation, tilt, syntax, signed, bits, layout, seed):
    random, count = np.random.default_rng(seed), shape[0]
    hu = random.integers(-1024, 3072, shape, np.int16)
    datasets = slices(
        hu,
        orientation=orientation,
        tilt=tilt,
        z=random.uniform(-1500, 1500) - random.uniform(0.5, 5, count).cumsum(),
        spacing=random.uniform(0.3, 1, 2).round(3),
        slope=random.choice([1, 1, 0.5, 0.73], count),
        intercept=random.choice([0, -1000, 500] if signed else [-1024, -1024, -2048], count),
        signed=signed,
        bits=bits,
    )
    numbered = [
        tag(dataset, InstanceNumber=int(n)) for dataset, n in zip(datasets, random.permutation(count), strict=True)
    ]
    shuffled = [numbered[index] for index in random.permutation(count)]
    files = shuffled if layout == "classic" else [multi_frame(shuffled, legacy=layout == "legacy")]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), files, syntax)
        (series,) = read_series(folder)
    np.testing.assert_array_equal(series.hu, hu, strict=True)
