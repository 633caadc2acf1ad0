"""Many DICOM files, quickly: one series is encoded, and the others are its bytes with other IDs and values."""

import io
from pathlib import Path

import numpy as np
import pydicom
from imagecodecs import jpeg2k_encode, jpeg8_encode, jpegls_encode
from pydicom import uid
from pydicom.encaps import encapsulate

from hospital_cl.phantoms import NORTH, chest, write_series

ENCODERS = {
    "uncompressed": None,
    "JPEG Lossless": (uid.JPEGLosslessSV1, lambda pixels: jpeg8_encode(pixels, lossless=True, bitspersample=16)),
    "JPEG-LS": (uid.JPEGLSLossless, jpegls_encode),
    "JPEG 2000": (uid.JPEG2000Lossless, lambda pixels: jpeg2k_encode(pixels, reversible=True, codecformat="j2k")),
}
MARK, INTERCEPT = "7777777", "-1024.000"


def write_scans(
    folder: Path, series: int, slices: int = 130, size: int = 512, encoding: str = "uncompressed", flat: bool = False
) -> None:
    rng = np.random.default_rng(0)
    anatomy = chest(NORTH, "pneumonia", 5, size, rng)[np.arange(slices) * 5 // slices]
    headers = {"StudyInstanceUID": f"1.2.{MARK}", "SeriesInstanceUID": f"1.3.{MARK}", "RescaleIntercept": INTERCEPT}
    headers |= {"SeriesNumber": 2, "PatientName": "Phantom", "StudyDate": "20240301", "StudyTime": "1200"}
    write_series(folder / "model", anatomy + rng.integers(0, 9, anatomy.shape, np.int16), MARK, **headers)
    for file in sorted((folder / "model").iterdir()):
        image = pydicom.dcmread(file)
        image.SOPInstanceUID = f"1.4.{MARK}.{image.InstanceNumber}"
        if ENCODERS[encoding]:
            syntax, encode = ENCODERS[encoding]
            image.PixelData = encapsulate([bytes(encode(image.pixel_array))])
            image.file_meta.TransferSyntaxUID, image["PixelData"].VR = syntax, "OB"
        image.save_as(content := io.BytesIO(), enforce_file_format=True)
        header, tag, pixels = content.getvalue().partition(b"\xe0\x7f\x10\x00")
        file.unlink()
        for number in range(series):
            own = header.replace(MARK.encode(), b"1%06d" % number).replace(
                INTERCEPT.encode(), b"%09.3f" % (number - 1024)
            )
            target = folder / f"{number}{'-' if flat else '/'}{file.name}"
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(own + tag + pixels)
    (folder / "model").rmdir()
