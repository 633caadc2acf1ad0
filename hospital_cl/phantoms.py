"""Synthetic chest CT, written as DICOM, for the demo and tests.

The two sites differ as hospitals do. North scans in full inspiration at a normal dose, and its ill patients come
early, with faint ground glass. South scans at a low dose in shallow breathing, which leaves hazy patches in healthy
lungs, and its ill patients come late, with consolidation. A model tuned on South alone learns to ignore ground glass.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

HEALTHY, ILL = "normal", "pneumonia"
FIELD_OF_VIEW_MM, THICKNESS_MM = 360, 5
AIR_HU, TISSUE_HU, BONE_HU = -1000, 30, 600


@dataclass(frozen=True)
class PhantomSite:
    name: str
    kernel: str
    noise_hu: float
    lung_hu: float
    patch_hu: Mapping[str, float]  # By class: how much denser than the lung its patches are.
    patchy_share: float = 1  # Of the slices, which lie together.


NORTH = PhantomSite("north", "SOFT", noise_hu=15, lung_hu=-870, patch_hu={HEALTHY: 0, ILL: 330})
SOUTH = PhantomSite("south", "SHARP", noise_hu=90, lung_hu=-790, patch_hu={HEALTHY: 300, ILL: 800})


def chest(site: PhantomSite, label: str, slices: int, size: int, rng: np.random.Generator) -> NDArray[np.int16]:
    """One patient, [slices, size, size] in HU."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] / rng.uniform(0.88, 1.05)

    def radius(centre_x: float, centre_y: float, half_width: float, half_height: float) -> NDArray[np.float64]:
        return np.asarray(np.hypot((x - centre_x) / half_width, (y - centre_y) / half_height))

    body = np.where(radius(0, 0, 0.9, 0.68) < 1, TISSUE_HU, AIR_HU)
    body[radius(0, 0.47, 0.1, 0.11) < 1] = BONE_HU
    lung_hu = site.lung_hu + rng.normal(0, 15)
    volume = []
    patchy = ceil(slices * site.patchy_share)
    first = rng.integers(slices - patchy + 1) if patchy < slices else 0
    for index, depth in enumerate(np.linspace(0.85, 1, slices)):
        lungs = (radius(-0.42, 0, 0.33 * depth, 0.5 * depth) < 1) | (radius(0.42, 0, 0.31 * depth, 0.5 * depth) < 1)
        lungs &= radius(0.12, -0.2, 0.24, 0.22) > 1  # The heart lies to the patient's left.
        patches, vessels = np.zeros_like(x), np.zeros_like(x)
        for spots, count, width in ((patches, 4, 0.13), (vessels, 14, 0.02)):
            for spot in range(count):
                centre = (-1) ** spot * rng.uniform(0.25, 0.62), rng.uniform(-0.3, 0.35)
                np.maximum(spots, np.exp(-(radius(*centre, *width * rng.uniform(0.8, 1.3, 2)) ** 4)), out=spots)
        patches *= first <= index < first + patchy
        lung = np.minimum(lung_hu + site.patch_hu[label] * rng.uniform(0.85, 1.15) * patches + 500 * vessels, TISSUE_HU)
        volume.append(np.where(lungs, lung, body) + rng.normal(0, site.noise_hu, body.shape))
    return np.asarray(np.clip(np.rint(volume), -1024, None), np.int16)


def write_series(folder: Path, hu: NDArray[np.int16], patient_id: str, study: str = "1", **headers: object) -> None:
    """One file a slice, head to feet. `headers` are further DICOM keywords and their values."""
    folder.mkdir(parents=True, exist_ok=True)
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    elements: dict[Any, Any] = {
        "SOPClassUID": CTImageStorage,
        "StudyInstanceUID": generate_uid(entropy_srcs=[patient_id, study, "study"]),
        "SeriesInstanceUID": generate_uid(entropy_srcs=[patient_id, study, "series"]),
        "PatientID": patient_id,
        "Modality": "CT",
        "Manufacturer": "hospital-cl phantom",
        "BodyPartExamined": "CHEST",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [round(FIELD_OF_VIEW_MM / length, 4) for length in hu.shape[1:]],
        "SliceThickness": THICKNESS_MM,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        **headers,
    }
    image.update(elements)
    for index, pixels in enumerate(hu):
        image.SOPInstanceUID = generate_uid(entropy_srcs=[image.SeriesInstanceUID, str(index)])
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = [-FIELD_OF_VIEW_MM / 2, -FIELD_OF_VIEW_MM / 2, -THICKNESS_MM * index]
        image.set_pixel_data((pixels + 1024).astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
        image.save_as(folder / f"{index:04d}.dcm", enforce_file_format=True)


def write_site(
    folder: Path, site: PhantomSite, patients: Mapping[str, int], *, slices: int = 5, size: int = 128, seed: int = 0
) -> dict[str, str]:
    """Write `patients[split]` patients of each class, and labels.csv. Returns the label of each patient ID."""
    rng = np.random.default_rng([seed, crc32(site.name.encode())])
    rows: list[tuple[str, str, str]] = []
    for split, count in patients.items():
        for label in list(site.patch_hu) * count:
            patient_id = f"{site.name}-{seed}-{len(rows):04d}"
            hu = chest(site, label, slices, size, rng)
            write_series(folder / patient_id, hu, patient_id, ConvolutionKernel=site.kernel)
            rows.append((patient_id, label, split))
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("patient_id", "label", "split"), *rows])
    return {patient_id: label for patient_id, label, _ in rows}
