"""A generated series with its tensor and the model's answers, for those who write their own client."""

import io
import json
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from hospital_cl.core.patient_rule import series_result, series_unfamiliarity
from hospital_cl.dicom import read_series
from hospital_cl.phantoms import ILL, NORTH, chest, write_series
from hospital_cl.serving.exported_model import ExportedModel

EXAMPLE_FILE = "example.zip"
SLICES, ROWS, COLUMNS = 4, 120, 160


def example_zip(model: ExportedModel) -> bytes:
    """It is stored turned round, with a rescale, and named from the feet, so that a careless reader gets it wrong."""
    drawn = chest(NORTH, ILL, SLICES, COLUMNS, np.random.default_rng(0))[:, (COLUMNS - ROWS) // 2 :][:, :ROWS]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_series(folder, drawn[:, ::-1, ::-1], "example", ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])
        (series,) = read_series(folder)
        files = {f"dicom/{n}.dcm": file.read_bytes() for n, file in enumerate(sorted(folder.iterdir(), reverse=True))}
    probabilities, unfamiliarity = model.run(series.hu)
    result, metadata = series_result(probabilities, model.metadata.series_rule), model.metadata
    expected = {
        "probabilities": probabilities.tolist(),
        "unfamiliarity": unfamiliarity.tolist(),
        "series": {
            "probabilities": dict(zip(metadata.classes, result.probabilities.tolist(), strict=True)),
            "unfamiliar": series_unfamiliarity(unfamiliarity) > metadata.unfamiliar_above,
        },
    }
    tensor, packed = io.BytesIO(), io.BytesIO()
    np.save(tensor, series.hu.astype(metadata.input_type))
    files |= {"hu.npy": tensor.getvalue(), "expected.json": json.dumps(expected, indent=2).encode()}
    with ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return packed.getvalue()
