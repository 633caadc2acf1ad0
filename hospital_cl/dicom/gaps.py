"""How many slices a series lacks, judged by its positions alone."""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise

from hospital_cl.dicom.geometry import distinct_positions

SAME_STEP = 0.2  # Relative. Positions are often rounded to 0.1 mm, and steps can be 0.6 mm.
SETTLED_STEPS = 4  # So many equal steps in a row are the scanner's own spacing.
GAP_STEPS = 1.75  # A step this many times the spacing around it has room for a slice.


def count_missing(positions: Sequence[float], unreadable_positions: Sequence[float] = ()) -> int:
    """Estimate the slices missing in gaps, and add the unreadable positions that are not among `positions`."""
    known = distinct_positions([*positions, *unreadable_positions])
    steps = [after - before for before, after in pairwise(known)]
    ratios = [step / spacing for step, spacing in zip(steps, _spacings(steps), strict=True)]
    in_gaps = sum(round(ratio) - 1 for ratio in ratios if ratio >= GAP_STEPS)
    return in_gaps + max(0, len(known) - len(distinct_positions(positions)))


def same_step(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=SAME_STEP)


def _spacings(steps: list[float]) -> list[float]:
    """The spacing that the scanner meant at each step. It may change along a series."""
    settled = sorted(
        {
            index
            for start in range(len(steps) - SETTLED_STEPS + 1)
            if same_step(min(run := steps[start : start + SETTLED_STEPS]), max(run))
            for index in range(start, start + SETTLED_STEPS)
        }
    )
    if not settled:
        return [sorted(steps)[(len(steps) - 1) // 4]] * len(steps) if steps else []
    afters = (bisect(settled, index) for index in range(len(steps)))
    return [max(steps[near] for near in settled[max(0, after - 1) : after + 1]) for after in afters]
