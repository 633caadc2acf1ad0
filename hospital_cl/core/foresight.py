"""How well a risk foretold which cases an update forgot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from hospital_cl.core.cohort import Indices
from hospital_cl.core.documents.results import Foresight, Level
from hospital_cl.core.resampling import draw_counts, estimate, resampled_auc

FEWEST_FORGOTTEN = 30  # Fewer allow no claim.
TOP_SHARE = 0.2


def in_top_fifth(risks: NDArray[Any]) -> NDArray[np.bool_]:
    """A tie across the border counts as outside."""
    return np.asarray(rankdata(-risks, method="max") <= round(TOP_SHARE * len(risks)))


def foresight(level: Level, risks: NDArray[Any], forgotten: NDArray[np.bool_], patients: Indices) -> Foresight:
    """Over cases that were right before the update. `patients` has a number for each case's patient."""
    found = Foresight(
        level=level,
        cases=len(risks),
        forgotten=int(forgotten.sum()),
        expected=risks.sum(),
        in_top_fifth=int((forgotten & in_top_fifth(risks)).sum()),
    )
    if FEWEST_FORGOTTEN <= found.forgotten < found.cases:
        members, columns = np.unique(patients, return_inverse=True)
        counts = draw_counts(np.zeros(len(members), np.intp), np.random.default_rng(0))
        found.auc = estimate(resampled_auc(risks, forgotten, columns, counts))
    return found
