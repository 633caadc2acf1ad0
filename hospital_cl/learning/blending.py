"""Keep as much of an update's change to the weights as the validation patients bear out."""

from collections.abc import Collection
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray

from hospital_cl.core.cohort import Cohort, site_and_class
from hospital_cl.learning.device import Device
from hospital_cl.learning.inference import activations, slice_batches
from hospital_cl.learning.model import Classifier
from hospital_cl.learning.training import require_finite

BLENDS = 1.0, 0.85, 0.7, 0.55
SAMPLE_A_CLASS = 256
FLIP_COST = 2  # To break a case that was right is worse than to miss a new one.
CLEAR_GAIN = 0.03  # A smaller one is likely to be chance.


def merit(
    right: NDArray[np.bool_], right_before: NDArray[np.bool_], sample: Cohort, new_site: str, old_sites: Collection[str]
) -> float:
    """Balanced accuracy at the new site, less the cost of negative flips at the old site that has most."""
    groups = sample.groups(site_and_class).items()

    def balanced(marks: NDArray[np.bool_], site: str) -> float:
        return fmean(marks[rows].mean() for (own, _), rows in groups if own == site)

    # In a mean over the sites, harm to one would count for less with every site that is added.
    broken = max(balanced(right_before & ~right, site) for site in sample.sites.intersection(old_sites))
    return balanced(right, new_site) - FLIP_COST * broken


def blend_on_validation(
    model: Classifier, parent: Classifier, validation: Cohort, new_site: str, old_sites: Collection[str], device: Device
) -> float:
    """Move `model` back towards its parent where that is clearly better. Returns the share of the change kept."""
    sample = validation.take(validation.even_sample(SAMPLE_A_CLASS))
    if new_site not in sample.sites or sample.sites.isdisjoint(old_sites):
        return 1
    # With the BatchNorm statistics, which move for a far site, and suit only the weights that moved with them.
    start = parent.state_dict()
    trained = {name: value.clone() for name, value in model.state_dict().items() if value.is_floating_point()}

    def right(classifier: Classifier) -> NDArray[np.bool_]:
        batches = slice_batches(sample, np.arange(len(sample)), device)
        logits = torch.cat([activations(classifier, classifier.image(hu), device).logits for hu in batches])
        require_finite(logits)
        return np.asarray(logits.argmax(dim=1).cpu().numpy() == sample.targets(model.architecture.classes))

    def blend(share: float) -> None:
        model.load_state_dict({name: start[name].lerp(end, share) for name, end in trained.items()}, strict=False)

    right_before, best, to_beat = right(parent), 1.0, -np.inf
    for share in BLENDS:
        blend(share)
        found = merit(right(model), right_before, sample, new_site, old_sites)
        if found > to_beat:
            best, to_beat = share, found + CLEAR_GAIN
        elif found < to_beat - CLEAR_GAIN:  # Past the peak.
            break
    blend(best)
    return best
