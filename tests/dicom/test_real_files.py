"""Files as scanners and archives wrote them, against the results that their README gives."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.dicom.reading import found, only, reasons

DATA = Path(__file__).parents[3] / "shared/data/dicom"
SYNTAXES = DATA / "transfer-syntaxes"
NOT_A_CHEST = "Its headers name a body part other than the chest."

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="The real CT files in ../shared/data/dicom are absent.")


def mean(value):
    return pytest.approx(value, abs=0.005)


def kept(path):
    return [series.read() for series in found(path) if not series.skip_reason]


@pytest.mark.parametrize(
    ("name", "whole", "top"), [("chest-ge.zip", -609.08, -608.44), ("chest-siemens-jpeg-lossless", -457.52, -522.33)]
)
def test_whole_chests(name, whole, top):
    (candidate,) = found(DATA / name, "chest")
    series = candidate.read()
    assert (series.hu.shape, series.missing_slices, series.unreadable) == ((133, 512, 512), 0, [])
    assert (series.hu.mean(), series.hu[0].mean()) == (mean(whole), mean(top))


@pytest.mark.parametrize("suffix", ["", ".1.99", ".2", ".4.57", ".4.70", ".4.80", ".4.90", ".5"])
def test_lossless_syntaxes(suffix):
    series = only(SYNTAXES / f"1.2.840.10008.1.2{suffix}")
    assert np.array_equal(series.hu, only(SYNTAXES / "1.2.840.10008.1.2.1").hu)
    assert (series.hu.mean(), series.technique.lossy) == (mean(-523.57), False)


@pytest.mark.parametrize(
    ("suffix", "expected"), [(50, -536.49), (51, -524.37), (53, -524.37), (55, -524.37), (81, -523.57), (91, -523.57)]
)
def test_lossy_syntaxes(suffix, expected):
    series = only(SYNTAXES / f"1.2.840.10008.1.2.4.{suffix}")
    # The README's means are of unrounded values, and some of these slopes are fractional.
    assert (series.hu.mean(), series.technique.lossy) == (pytest.approx(expected, abs=0.5), True)
    assert np.corrcoef(series.hu.ravel(), only(SYNTAXES / "1.2.840.10008.1.2.1").hu.ravel())[0, 1] > 0.99


def test_one_slice_in_every_encoding_counts_once():
    series = only(SYNTAXES)
    assert (len(series.hu), series.hu.mean(), series.technique.lossy) == (1, mean(-523.57), False)


def test_a_duplicate_position_and_gaps():
    series = only(DATA / "chest-duplicate-position")
    steps = np.diff([frame.position_mm for frame in series.frames])
    assert (len(series.hu), steps.max()) == (10, pytest.approx(115))
    assert series.missing_slices > 0


def test_a_tilted_head_with_uneven_steps():
    series = only(DATA / "head-ge-tilted")
    assert (len(series.hu), series.hu.mean(), series.missing_slices) == (28, mean(-548.82), 0)
    assert reasons(DATA / "head-ge-tilted", "chest") == [NOT_A_CHEST]


def test_a_philips_export():
    (series,) = kept(DATA / "export-philips")
    assert (len(series.hu), series.hu.mean()) == (6, mean(-804.50))
    assert set(reasons(DATA / "export-philips", "chest")) == {
        NOT_A_CHEST,
        "It is a localizer (scout view).",
        "It is a screen capture.",
        "It is a dose report.",
    }


def test_reformats():
    assert [series.hu.mean() for series in kept(DATA / "reformats")] == [mean(-524.31), mean(-437.20)]
    assert Counter(reasons(DATA / "reformats", "chest")) == {
        None: 2,
        "It is not axial: a coronal, sagittal or oblique reformat.": 4,
    }


def test_a_perfusion_map():
    assert reasons(DATA / "multi-frame/perfusion-map.dcm") == ["Its values are not Hounsfield units (HU)."]


def test_legacy_converted_has_the_geometry_of_its_classic_files():
    classic, converted = found(DATA / "multi-frame/legacy-converted")
    assert len(classic.frames) == 3
    assert [frame.position_mm for frame in converted.frames] == [frame.position_mm for frame in classic.frames]
    for size in ("rows", "columns", "row_spacing_mm", "column_spacing_mm"):
        assert getattr(converted.technique, size) == pytest.approx(getattr(classic.technique, size))
    assert all("do not look like Hounsfield units" in series.read().skip_reason for series in (classic, converted))


@pytest.mark.parametrize("path", ["dicomdir", "dicomdir/DICOMDIR"])
def test_a_dicomdir(path):
    assert [series.hu.shape for series in kept(DATA / path)] == [(4, 16, 16), (5, 16, 16)]
    assert set(reasons(DATA / path)) == {
        None,
        "It is from a modality other than CT.",
        "It is a localizer (scout view).",
    }
