import numpy as np
import pytest
import torch

from hospital_cl.core.settings import Settings
from hospital_cl.learning.batches import Batches, augment
from hospital_cl.learning.recipe import TRAIN, UPDATE, make_recipe
from tests.cohorts import cohort_of

ALL = cohort_of([("new", "x", 95), ("new", "y", 5), ("old", "x", 10), ("old", "y", 10)])
NEW, OLD = (ALL.where(lambda study, site=site: study.site == site) for site in ("new", "old"))


def batches(replay=None, **settings):
    return Batches(make_recipe(Settings(**settings), len(NEW), UPDATE, replays=True), ["x", "y"], NEW, replay)


def test_half_of_each_batch_is_replayed_with_its_own_labels():
    batch = batches(OLD).at(0)
    ids = batch.hu[:, 0, 0]
    assert (ids >= 100).tolist() == [False] * 16 + [True] * 16
    assert np.array_equal(batch.targets, ALL.targets(["x", "y"])[ids])


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    source = batches()
    assert np.mean([source.at(step).targets for step in range(50)]) == pytest.approx(0.5, abs=0.04)


def test_a_batch_depends_on_seed_and_step_alone():
    used = batches(OLD)
    used.at(0)
    assert all(np.array_equal(a, b) for a, b in zip(used.at(7), batches(OLD).at(7), strict=True))
    assert not np.array_equal(used.at(7).hu, used.at(8).hu)
    assert not np.array_equal(used.at(7).hu, batches(OLD, seed=1).at(7).hu)


@pytest.mark.parametrize(("flips", "mirrored"), [(True, {True, False}), (False, {False})])
def test_flips_follow_the_setting(flips, mirrored):
    image = torch.arange(16.0).view(1, 1, 4, 4)
    transforms = torch.from_numpy(batches(rotation_degrees=0, horizontal_flips=flips).at(0).transforms)
    results = augment(image.expand(32, 1, 4, 4), transforms)
    assert all(torch.allclose(one, image[0]) or torch.allclose(one, image[0].flip(-1)) for one in results)
    assert {bool(one[0, 0, 0] > 1) for one in results} == mirrored


def test_rotations_stay_within_the_setting():
    angles = np.degrees(np.arcsin(batches(rotation_degrees=10).at(0).transforms[:, 0, 1]))
    assert 7 < np.abs(angles).max() <= 10


def test_the_preset_gives_the_papers_epochs_and_rates():
    first, later = (make_recipe(Settings(preset="paper"), 3200, budget, replays=True) for budget in (TRAIN, UPDATE))
    assert (first.steps, later.steps, later.rates, later.decays) == (1500, 1000, (1e-5, 5e-5), False)


@pytest.mark.parametrize(("slices", "steps"), [(4, 200), (1600, 320), (19_200, 1800), (576_000, 54_000)])
def test_default_steps_follow_the_data(slices, steps):
    assert make_recipe(Settings(), slices, TRAIN, replays=False).steps == steps
