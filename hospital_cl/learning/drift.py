"""How far each slice's representation moves between a model and its naively fine-tuned probe."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from hospital_cl.core.cohort import Cohort, DriftScores
from hospital_cl.learning import team
from hospital_cl.learning.device import Device
from hospital_cl.learning.inference import activations, score
from hospital_cl.learning.model import Classifier


def multi_layer_drift(source: Sequence[Tensor], probe: Sequence[Tensor]) -> Tensor:
    """Equation 1: the cosine distance between the two models' features [slices, width], averaged over layers."""
    distances = [1 - cosine_similarity(before, after, dim=1) for before, after in zip(source, probe, strict=True)]
    return torch.stack(distances).mean(dim=0).clamp_min(0)


@team.shared
def measure_drift(source: Classifier, probe: Classifier, cohort: Cohort, device: Device) -> DriftScores:
    def measure(hu: Tensor) -> list[Tensor]:
        images = source.image(hu)
        before, after = (activations(model, images, device) for model in (source, probe))
        drift = multi_layer_drift(before.layers, after.layers)
        return [drift, source.probabilities(before.logits), probe.probabilities(after.logits)]

    table = score(cohort, device, "Measuring drift", measure, 1 + 2 * len(source.architecture.classes))
    return DriftScores(table[:, 0].copy(), *(part.copy() for part in np.hsplit(table[:, 1:], 2)))
