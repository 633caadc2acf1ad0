"""Simulate the gate under its default settings: how often it passes, cannot tell, and fails.

    python benchmarks/gate.py

One site has two classes of equal size, each read right for 85 % of its patients. An update turns 1 % of the patients
of each class wrong and as many right by chance, and besides takes a true loss from the first class.
"""

from collections import Counter

import numpy as np

from hospital_cl.core.documents.results import CaseResult
from hospital_cl.core.gate import judge
from hospital_cl.core.settings import Settings

RUNS, RIGHT, CHURN = 1000, 0.85, 0.01
TEST_PATIENTS = 16, 100, 150, 1000
LOSSES = 0, 0.025, 0.05, 0.075, 0.1, 0.2
CLASSES = "ill", "well"


def verdicts(patients: int, loss: float, runs: int = RUNS) -> Counter[str]:
    rng, found, settings = np.random.default_rng(0), Counter(), Settings()
    labels = CLASSES * (patients // 2)
    case = {"site": "old", "missing_slices": 0, "probabilities": {}}
    wrong_and_right = [
        [CaseResult(**case, patient=str(n), study=n, label=label, predicted=answer) for answer in ("other", label)]
        for n, label in enumerate(labels)
    ]
    worse = CHURN + loss * np.equal(labels, CLASSES[0])
    for _ in range(runs):
        luck = rng.random(len(labels))
        before, after = (
            [cases[is_right] for cases, is_right in zip(wrong_and_right, right.tolist(), strict=True)]
            for right in (luck < RIGHT, (worse <= luck) & (luck < RIGHT + CHURN))
        )
        protected = [("old", label) for label in CLASSES]
        found[judge({1: before}, after, current=1, protected=protected, new_sites=[], settings=settings).verdict] += 1
    return found


def main() -> None:
    print("| True loss |", *(f"{patients:,} test patients |" for patients in TEST_PATIENTS))
    print("|---" * (1 + len(TEST_PATIENTS)) + "|")
    for loss in LOSSES:
        counts = (verdicts(patients, loss) for patients in TEST_PATIENTS)
        cells = (" / ".join(f"{100 * c[name] / RUNS:.1f}" for name in ("pass", "inconclusive", "fail")) for c in counts)
        print(f"| {100 * loss:g} points |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
