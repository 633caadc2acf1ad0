import gzip
import os
import zipfile

import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from hospital_cl.dicom import scan
from tests.dicom.reading import found, only, problems
from tests.dicom.writer import LOSSLESS, encode, multi_frame, slices, volume, write, write_series, zipped

HU = volume()


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_a_file_cut_anywhere_is_named_or_still_has_every_pixel(tmp_path, syntax):
    data = encode(slices(HU)[0], syntax)
    for length in [*range(0, len(data), 5), *range(len(data) - 24, len(data))]:
        (tmp_path / "IM1").write_bytes(data[:length])
        if list(problems(tmp_path)) != ["IM1"]:
            assert length >= len(data) - 10, "Only a closing delimiter and padding can be spared."
            assert only(tmp_path).hu.tolist() == HU[:1].tolist()


@pytest.mark.parametrize("lost", [0, 2, 3])
@pytest.mark.parametrize("count", [10, 150], ids=["in the pixels", "in the header"])
def test_a_truncated_slice_is_named_and_counted_and_the_rest_is_read(tmp_path, lost, count):
    path = write_series(tmp_path / "a", HU)[lost]
    write_series(tmp_path / "b", HU, PatientID="P2")
    cut(path, count)
    damaged, whole = (series.read() for series in found(tmp_path))
    assert damaged.hu.tolist() == HU[[index for index in range(4) if index != lost]].tolist()
    assert [problem.source for problem in damaged.unreadable] == [str(path)]
    assert (damaged.missing_slices, damaged.unreadable_positions) == (1, [100 + 2.5 * lost])
    assert len(damaged.frames) == 3
    assert (whole.hu.tolist(), whole.missing_slices, whole.unreadable) == (HU.tolist(), 0, [])


@pytest.mark.parametrize("syntax", LOSSLESS[4:], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("lost", [4, 400])
def test_a_truncated_stream_that_an_archive_wrapped_up_again_is_named(tmp_path, syntax, lost):
    (path,) = write_series(tmp_path, volume(1, 32, 32), syntax)
    dataset = dcmread(path)
    dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData))[:-lost]])
    dataset.save_as(path)
    assert list(problems(tmp_path)) == [path.name]


def test_a_truncated_multi_frame_file_keeps_its_whole_frames(tmp_path):
    cut(write(tmp_path, [multi_frame(slices(HU))])[0], HU[0].nbytes + 2)
    series = only(tmp_path)
    assert (series.hu.tolist(), series.missing_slices) == (HU[:2].tolist(), 2)
    assert problems(tmp_path) == {"IM0000": "The file is cut short."}


@pytest.mark.parametrize("frames", [3, 5])
def test_a_frame_count_that_does_not_fit_is_named(tmp_path, frames):
    dataset = multi_frame(slices(HU))
    dataset.NumberOfFrames = frames
    write(tmp_path, [dataset])
    assert list(problems(tmp_path)) == ["IM0000"]


@pytest.mark.parametrize("syntax", LOSSLESS[4:] + LOSSLESS[1:2], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("rows", [b"\5", b"\7"])
def test_pixels_of_another_size_than_the_header_gives_are_named(tmp_path, syntax, rows):
    element = b"\x28\0\x10\0US\2\0"
    (tmp_path / "IM1").write_bytes(encode(slices(HU)[0], syntax).replace(element + b"\6", element + rows))
    assert list(problems(tmp_path)) == ["IM1"]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        *((name, b"", "empty or blank") for name in ("a.dcm", "IM-0001-0002", "CT.1.2.840.5", "4A3F21BC", "A.ZIP")),
        ("IM2", bytes(4096) + b"rest of a file", "empty or blank"),
        ("a.dcm", b"<html>Session expired</html>", "does not begin like one"),
        ("a.zip", b"<html>Session expired</html>", "does not begin like one"),
        ("a.zip", zipped({"a": b"text"})[:-30], "zip is damaged"),
        ("a.tar.gz", gzip.compress(b"x", mtime=0), "Unpack it first"),
        ("a.dcm.gz", gzip.compress(b"x", mtime=0), "Unpack it first"),
        ("a.7z", b"7z\xbc\xaf\x27\x1c", "Unpack it first"),
        ("IM2", bytes(128) + b"DICM" + b"\xff" * 500, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_should_hold_images_and_cannot_be_read_is_named(tmp_path, name, data, reason):
    write_series(tmp_path / "good", HU)
    (tmp_path / name).write_bytes(data)
    result = scan([tmp_path], body_part=None)
    (problem,) = result.unreadable
    assert problem.source == str(tmp_path / name)
    assert reason in problem.reason
    assert [series.read().hu.tolist() for series in result.series] == [HU.tolist()]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_changed_byte_in_a_zip_is_caught_by_its_checksum(tmp_path, syntax):
    member = encode(slices(volume(1, 128, 128))[0], syntax, has_bot=False)
    data = bytearray(zipped({"IM1": member}, zipfile.ZIP_STORED))
    data[data.index(member) + len(member) - 40] ^= 1
    (tmp_path / "a.zip").write_bytes(data)
    assert list(problems(tmp_path)) == ["a.zip/IM1"]


def test_zips_that_need_a_password_or_another_method(tmp_path):
    member = {"IM1": encode(slices(HU)[0])}
    locked = bytearray(zipped(member))
    locked[locked.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "locked.zip").write_bytes(locked)
    (tmp_path / "bzip2.zip").write_bytes(zipped(member, zipfile.ZIP_BZIP2))
    assert problems(tmp_path) == {
        "locked.zip/IM1": "The zip needs a password. Unpack it first.",
        "bzip2.zip/IM1": "The zip uses a compression other than Deflate. Unpack it first.",
    }


def test_files_that_change_or_go_between_headers_and_pixels(tmp_path):
    paths = write_series(tmp_path, HU)
    (candidate,) = found(tmp_path)
    paths[1].unlink()
    paths[2].write_bytes(encode(slices(volume(seed=1), PatientID="P2")[2]))
    series = candidate.read()
    assert series.hu.tolist() == HU[[0, 3]].tolist()
    gone, changed = series.unreadable
    assert "no longer there" in gone.reason
    assert "changed" in changed.reason


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "IM1").symlink_to(tmp_path / "unmounted")
    assert "link" in problems(tmp_path)["IM1"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read everything")
def test_what_may_not_be_read_is_named(tmp_path):
    write_series(tmp_path, HU)[1].chmod(0)
    (tmp_path / "locked").mkdir(0)
    assert problems(tmp_path) == dict.fromkeys(["IM0001", "locked"], "There is no permission to read it.")
    (tmp_path / "locked").rmdir()
