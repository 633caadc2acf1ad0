"""A real computation in ONNX Runtime, for doctor."""

import numpy as np
import onnx.parser

from hospital_cl.core.resize_graph import IR_VERSION, OPSET
from hospital_cl.core.runtime import open_session

# Convolution takes cuDNN, and the rest ONNX Runtime's own kernels.
GRAPH = f"""<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
    check (float[1, 8, 16, 16] x, float[8, 8, 1, 1] w) => (float[1, 8, 16, 16] y) {{ c = Conv(x, w) y = Abs(c) }}"""


def convolve(device: str) -> str:
    session, rng = open_session(onnx.parser.parse_model(GRAPH).SerializeToString(), device), np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((1, 8, 16, 16), (8, 8, 1, 1)))
    expected = np.abs(np.einsum("bchw,oc->bohw", x, w[:, :, 0, 0]))
    if not np.allclose(session.run(None, {"x": x, "w": w})[0], expected, atol=1e-4):
        raise ArithmeticError("a convolution gives a wrong result")
    return f"It computes in full float32 with the {session.get_providers()[0]}."
