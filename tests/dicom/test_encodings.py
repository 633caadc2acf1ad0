import numpy as np
import pytest
from pydicom import uid

from tests.dicom.reading import assert_volumes, only, problems
from tests.dicom.writer import (
    JPEG_PROGRESSIVE,
    JPEG_SPECTRAL,
    LOSSLESS,
    encode,
    file_meta,
    multi_frame,
    slices,
    volume,
    words,
    write,
    write_series,
)

HU = volume(2)
SMOOTH = (np.add.outer(np.arange(16) * 80, np.arange(24) * 24) - 1000)[None]


@pytest.mark.parametrize("syntax", [*LOSSLESS, uid.HTJ2KLosslessRPCL], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("signed", "bits"), [(False, 12), (False, 16), (True, 12), (True, 16)])
def test_lossless_syntaxes_give_the_same_hu(tmp_path, syntax, signed, bits):
    write_series(tmp_path, HU, syntax, signed=signed, bits=bits, intercept=0 if signed else -1024)
    series = only(tmp_path)
    assert series.hu.tolist() == HU.tolist()
    assert (series.technique.transfer_syntax, series.technique.lossy) == (syntax, False)


@pytest.mark.parametrize(
    ("syntax", "bits"),
    [
        (uid.JPEGBaseline8Bit, 8),
        (uid.JPEGExtended12Bit, 12),
        (JPEG_SPECTRAL, 8),
        (JPEG_PROGRESSIVE, 8),
        (uid.JPEGLSNearLossless, 16),
        (uid.JPEG2000, 16),
        (uid.HTJ2K, 16),
    ],
)
def test_lossy_syntaxes_come_close_and_are_recorded_as_lossy(tmp_path, syntax, bits):
    slope = 8 if bits == 8 else 1
    write_series(tmp_path, SMOOTH, syntax, bits=bits, allocated=8 if bits == 8 else 16, slope=slope)
    series = only(tmp_path)
    assert series.hu.shape == SMOOTH.shape
    assert np.abs(series.hu - SMOOTH).max() <= 2 * slope
    assert (series.technique.transfer_syntax, series.technique.lossy) == (syntax, True)


def test_a_slice_that_was_once_lossy_makes_the_series_lossy(tmp_path):
    datasets = slices(HU)
    datasets[1].LossyImageCompression = "01"
    write(tmp_path, datasets)
    assert only(tmp_path).technique.lossy


def test_a_series_may_mix_syntaxes(tmp_path):
    hu = volume(len(LOSSLESS))
    for dataset, syntax in zip(slices(hu), LOSSLESS, strict=True):
        (tmp_path / syntax).write_bytes(encode(dataset, syntax))
    assert_volumes(tmp_path, hu)


@pytest.mark.parametrize("has_bot", [False, True])
@pytest.mark.parametrize("enhanced", [False, True])
def test_frames_in_several_fragments(tmp_path, has_bot, enhanced):
    frames = slices(HU)
    datasets = [multi_frame(frames)] if enhanced else frames
    write(tmp_path, datasets, uid.JPEGLosslessSV1, fragments_per_frame=3, has_bot=has_bot)
    assert_volumes(tmp_path, HU)


def test_an_unsigned_jpeg_2000_stream_under_a_signed_header(tmp_path):
    (dataset,) = slices(HU[:1], signed=True, bits=13, intercept=0)
    dataset.PixelData, dataset.PixelRepresentation = (words(dataset) & 0x1FFF).tobytes(), 0
    element = b"\x28\0\x03\x01US\2\0"
    (tmp_path / "IM0").write_bytes(encode(dataset, uid.JPEG2000Lossless).replace(element + b"\0", element + b"\1"))
    assert_volumes(tmp_path, HU[:1])


def test_an_unknown_syntax_is_named(tmp_path):
    write_series(tmp_path, HU[:1], uid.MPEG2MPML)
    assert problems(tmp_path) == {"IM0000": "Its transfer syntax is not supported. Export it uncompressed."}


@pytest.mark.parametrize(
    ("named", "used"), [(uid.ExplicitVRLittleEndian, uid.RLELossless), (uid.RLELossless, uid.ExplicitVRLittleEndian)]
)
def test_pixels_in_another_syntax_than_the_named_one_are_refused(tmp_path, named, used):
    body = encode(slices(HU)[0], used, preamble=False, meta=False)
    (tmp_path / "IM0").write_bytes(file_meta(uid.CTImageStorage, named) + body)
    assert problems(tmp_path) == {"IM0": "The pixel data is not in the transfer syntax that the file names."}
