"""Which of a study's reconstructions to keep."""

import math
from collections.abc import Sequence

from hospital_cl.core.scans import Technique

FULL_COVERAGE = 0.8  # Of the longest candidate.


def rank_reconstructions(
    candidates: Sequence[tuple[Technique, Sequence[float]]], *, thickness_mm: float, kernels: Sequence[str]
) -> list[int]:
    """Return the indices of `candidates`, each a technique and its slices' positions, best first."""
    preferred = [kernel.strip().casefold() for kernel in kernels]
    lengths = [_length_mm(*candidate) for candidate in candidates]
    enough_mm = FULL_COVERAGE * max(lengths, default=0)

    def rank(index: int) -> tuple[bool, int, bool, bool, float, int, str]:
        technique, positions = candidates[index]
        kernel = technique.kernel.casefold()
        names = (kernel, kernel.split("\\")[0])  # Siemens adds the strength of its iterative reconstruction.
        return (
            lengths[index] < enough_mm,
            next((place for place, name in enumerate(preferred) if name in names), len(preferred)),
            technique.derived,
            technique.lossy,
            round(abs(technique.thickness_mm - thickness_mm), 2) if technique.thickness_mm else math.inf,
            -len(positions),
            kernel,
        )

    return sorted(range(len(candidates)), key=rank)


def _length_mm(technique: Technique, positions: Sequence[float]) -> float:
    return max(positions) - min(positions) + (technique.thickness_mm or 0) if len(positions) else 0
