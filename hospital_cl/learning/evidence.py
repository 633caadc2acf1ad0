"""What a parent model and its probe can tell a strategy about the slices of one site and class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hospital_cl.core.cohort import Cohort, DriftScores, Floats, Indices
from hospital_cl.learning.device import Device
from hospital_cl.learning.inference import activations, features, slice_batches
from hospital_cl.learning.model import Classifier
from hospital_cl.learning.training import require_finite

# From the parent's and the probe's layers, each [slices, width], to one number a slice.
Distance = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class Evidence:
    slices: Cohort
    scores: DriftScores
    parent: Callable[[], Classifier]
    probe: Callable[[], Classifier]
    device: Device

    def features(self, indices: Indices, layer: int = -1) -> Floats:
        """The parent's."""
        return features(self.parent(), self.slices, indices, self.device, layer)

    def measure(self, distance: Distance) -> Floats:
        """Drift by another measure than equation 1, which takes another pass of both models."""
        models = self.parent(), self.probe()
        batches = slice_batches(self.slices, np.arange(len(self.slices)), self.device)
        layers = ([activations(model, model.image(hu), self.device).layers for model in models] for hu in batches)
        distances = torch.cat([distance(before, after) for before, after in layers])
        require_finite(distances)
        return distances.cpu().numpy()
