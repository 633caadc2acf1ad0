"""Slices as pictures inside a page."""

import base64
import io
from math import ceil

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LUNG_WINDOW = -1350, 150
PICTURE_PIXELS = 224


def picture(hu: NDArray[np.int16], aspect: float = 1) -> str:
    """Stored slices are square; `aspect` is the width over the height of what was scanned."""
    image = Image.fromarray(np.interp(hu, LUNG_WINDOW, (0, 255)).round().astype(np.uint8))
    side = min(image.width, PICTURE_PIXELS)
    image = image.resize((ceil(side * min(aspect, 1)), ceil(side / max(aspect, 1))))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
