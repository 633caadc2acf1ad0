"""Run the one resize. Its graph is read from a file, as importing onnx to build it takes longer than an ingest."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hospital_cl.core.runtime import open_session

GRAPH_FILE = Path(__file__).with_name("resize.onnx")  # Written from resize_graph.py by `make generate`.


@cache
def slice_resizer(size: int) -> Callable[[NDArray[np.int16]], NDArray[np.int16]]:
    """A thread-safe function from one slice to its stored form."""
    session, side = open_session(GRAPH_FILE.read_bytes(), threads=1), np.array(size)

    def resize(hu: NDArray[np.int16]) -> NDArray[np.int16]:
        return np.asarray(session.run(None, {"hu": hu[np.newaxis], "size": side})[0][0], np.int16)

    return resize
