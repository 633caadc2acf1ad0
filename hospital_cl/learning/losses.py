"""What training minimises."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hospital_cl.learning.model import Activations, Classifier


class Anchor(NamedTuple):
    """How hard replayed slices are held to what the parent model makes of them."""

    logits: float
    features: float


class Anchored(NamedTuple):
    anchor: Anchor
    parent: Classifier
    free_share: float  # Of the steps. After it, BatchNorm statistics are frozen and dropout is off, as in the parent.


def focal_loss(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    cross_entropy = functional.cross_entropy(logits, targets, reduction="none")
    # The floor keeps the gradient finite for a gamma under 1.
    doubt = (-torch.expm1(-cross_entropy)).clamp_min(1e-12)
    return (doubt**gamma * cross_entropy).mean()


def anchor_loss(anchor: Anchor, now: Activations, parent: Activations, targets: Tensor) -> Tensor:
    """Over the replayed slices, which end the batch. A wrong answer, as after a corrected label, is not held."""
    replayed = slice(-len(parent.logits), None)
    moved = (now.logits[replayed] - parent.logits).square().mean(dim=1)
    turned = 1 - functional.cosine_similarity(now.layers[-1][replayed], parent.layers[-1])
    right = parent.logits.argmax(dim=1) == targets[replayed]
    return (right * (anchor.logits * moved + anchor.features * turned)).mean()
