"""Time the drift page at 3,000 patients of 250 slices, with made-up scores and noisy phantoms for pictures.

python benchmarks/page.py
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from scipy.special import softmax

from hospital_cl.core.cohort import SLICE, Cohort, DriftScores, Study
from hospital_cl.core.documents.drift import DriftDocument
from hospital_cl.core.documents.versions import Architecture, VersionManifest
from hospital_cl.core.patient_rule import MAJORITY_VOTE
from hospital_cl.core.scans import Technique
from hospital_cl.core.site_profiles import site_profiles
from hospital_cl.core.worklist import Background, patient_risks
from hospital_cl.phantoms import HEALTHY, ILL, SOUTH, chest
from hospital_cl.reports.drift import HTML_FILE, drift_files
from hospital_cl.reports.scans import Scans
from hospital_cl.workflows.steps.buffer_summary import summarise_chosen

PATIENTS, CLASSES = 3000, [HEALTHY, ILL]


def large_report(folder: Path, slices: int = 250) -> Path:
    rng, total = np.random.default_rng(0), PATIENTS * slices
    pixels = chest(SOUTH, ILL, 8, 224, rng)
    studies = {
        n: Study(n, f"P-{n:012}", f"site {n % 3}", "train" if n % 10 < 7 else "test", CLASSES[n % 2], 0)
        for n in range(PATIENTS)
    }
    rows = np.zeros(total, SLICE)
    rows["id"], rows["study"], rows["number"] = (
        np.arange(total),
        np.arange(total) // slices,
        np.arange(total) % slices + 1,
    )
    cohort = Cohort(studies, rows, lambda chosen: pixels[chosen["id"] % len(pixels)])

    def answers(lead: float) -> np.ndarray:
        leads = rng.normal(lead, 1, PATIENTS).repeat(slices) + rng.normal(0, 1, total)
        return softmax(np.eye(2)[cohort.targets(CLASSES)] * leads[:, np.newaxis], axis=1).astype(np.float32)

    scores = DriftScores(rng.random(total, np.float32) / 3, answers(1.5), answers(0.5))
    technique = Technique("Maker", "Model", "B60f", 120, 1.25, 512, 512, 0.7, 0.7, 0, "", lossy=False, derived=False)
    techniques, buffer = dict.fromkeys(studies, technique), cohort.take(np.arange(0, total, 25))
    trained = {study.patient for study in studies.values() if study.split == "train"}
    known = Background(CLASSES, MAJORITY_VOTE, HEALTHY, trained, (), techniques)
    document = DriftDocument(
        **dict.fromkeys(["site", "weights_sha256", "created", "release", "device", "strategy", "html", "csv"], "none"),
        **dict.fromkeys(["version", "seed", "probe_steps", "probe_slices"], 1),
        classes=CLASSES,
        negative_class=HEALTHY,
        identified=False,
        buffer=summarise_chosen(buffer, len(buffer)),
        unknown_labels={},
        profiles=site_profiles(cohort, techniques, new=False),
        patients=patient_risks(cohort, scores, buffer, known),
        not_assessed=[],
        assessed_patients=cohort.patient_count,
        known_patients=cohort.patient_count,
        unassessed_sites=[],
    )
    architecture = Architecture.model_construct(backbone="none", image_size=224)
    manifest = VersionManifest.model_construct(architecture=architecture, sites=[], pretrained_sha256=None)
    (folder / HTML_FILE).write_bytes(drift_files(document, manifest, Scans(cohort, scores, techniques))[HTML_FILE])
    return folder / HTML_FILE


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        started = time.monotonic()
        file = large_report(Path(folder))
        print(f"{file.stat().st_size / 1e6:.1f} MB, made in {time.monotonic() - started:.1f} s")
        browser, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(5):
            page, started = browser.new_page(), time.monotonic()
            page.goto(file.as_uri())
            page.locator(".worklist .open").first.click()
            page.get_by_role("dialog").wait_for()
            seconds.append(time.monotonic() - started)
            page.close()
        print(f"Opened, with a first case shown, in {statistics.median(seconds):.2f} s; slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
