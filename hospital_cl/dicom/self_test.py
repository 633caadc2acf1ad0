"""A real decoding in each compression, for doctor."""

import struct

import imagecodecs
import numpy as np
from pydicom import uid

from hospital_cl.dicom.decoders import SYNTAXES, PixelFormat

SIZE = 16


def decode_each() -> str:
    image = np.random.default_rng(0).integers(0, 4096, (SIZE, SIZE), np.uint16)
    high, low = (imagecodecs.packbits_encode(part.astype(np.uint8).tobytes()) for part in np.divmod(image, 256))
    encoded = {
        "JPEG": (uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(image, lossless=True, bitspersample=16)),
        "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode(image)),
        "JPEG 2000": (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(image, reversible=True, codecformat="j2k")),
        "RLE": (uid.RLELossless, struct.pack("<3I52x", 2, 64, 64 + len(high)) + high + low),
    }
    for name, (syntax, data) in encoded.items():
        pixels = PixelFormat(syntax, 1, SIZE, SIZE, 16, 16, 15, signed=False, padding=None)
        if not np.array_equal(SYNTAXES[syntax].decode(bytes(data), pixels).words, image):
            raise ArithmeticError(f"{name} gives wrong pixels")
    return f"{', '.join(encoded)} decode."
