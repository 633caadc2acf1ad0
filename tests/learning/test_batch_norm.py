from math import log

import numpy as np
import pytest
import torch

from hospital_cl.core.settings import Settings
from hospital_cl.learning.backbones import describe, new_classifier
from hospital_cl.learning.batch_norm import FREE_SHARE, divergence, free_share
from hospital_cl.learning.device import CPU
from hospital_cl.learning.losses import Anchor
from hospital_cl.learning.model import load_classifier
from hospital_cl.learning.recipe import TRAIN, make_recipe
from hospital_cl.learning.training import Anchored, fit
from tests.cohorts import cohort_of


def noise(mean, spread):
    pixels = np.random.default_rng(0).normal(mean, spread, (16, 64, 64)).astype(np.int16)
    return cohort_of([("a", "x", 8), ("a", "y", 8)], pixels)


def recipe(epochs):
    return make_recipe(Settings(epochs=epochs, batch_size=16, rotation_degrees=0), 16, TRAIN, replays=True)


@pytest.fixture(scope="module")
def parent():
    model, _ = new_classifier(describe(Settings(backbone="test_resnet"), ["x", "y"], 64), None, seed=0)
    fit(model, recipe(80), noise(-600, 100), CPU, "Training")
    return model


def test_divergence_of_two_normal_distributions():
    # Mean 1 and variance 4, from a new layer's mean 0 and variance 1.
    found = divergence(torch.nn.BatchNorm2d(1), torch.tensor([-1.0, 3.0]).view(2, 1, 1, 1))
    assert found == pytest.approx((4 - 1 - log(4) + 1) / 2, abs=1e-4)


def test_statistics_are_freed_only_for_a_far_site(parent):
    assert [free_share(parent, noise(-600, spread), CPU) for spread in (105, 400)] == [0, FREE_SHARE]


@pytest.mark.parametrize(("share", "batches_followed"), [(0, 0), (0.75, 3)])
def test_an_anchored_update_freezes_the_statistics_after_its_free_share(parent, share, batches_followed):
    model = load_classifier(parent.architecture, parent.weights(), CPU)
    fit(model, recipe(4), noise(-500, 200), CPU, "Updating", noise(-600, 100), Anchored(Anchor(1, 1), parent, share))
    assert model.backbone.bn1.num_batches_tracked - parent.backbone.bn1.num_batches_tracked == batches_followed
    assert not torch.equal(model.backbone.bn1.weight, parent.backbone.bn1.weight)
