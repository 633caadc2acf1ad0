import sys
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from hospital_cl import HospitalError
from hospital_cl.core.settings import Settings
from hospital_cl.learning import team, training
from hospital_cl.learning.backbones import describe, new_classifier
from hospital_cl.learning.batches import Batches
from hospital_cl.learning.device import CPU, Device
from hospital_cl.learning.drift import measure_drift
from hospital_cl.learning.losses import Anchor, Anchored
from hospital_cl.learning.recipe import UPDATE, make_recipe
from hospital_cl.learning.training import fit
from tests.cohorts import cohort_of
from tests.learning.ranks import PIXELS

ALL = cohort_of([(site, label, 10) for site in ("new", "old") for label in "xy"], PIXELS)
NEW, OLD = ALL.at_sites({"new"}), ALL.at_sites({"old"})
# An odd batch, so that the ranks' parts differ in size.
RECIPE = replace(make_recipe(Settings(batch_size=14, learning_rate=1e-4), 20, UPDATE, replays=True), steps=12)
GPU = Device(torch.device("cuda", 0), torch.float32, "cuda")


def parent_on(device):
    parent = new_classifier(describe(Settings(backbone="test_resnet"), ["x", "y"], 32), None, seed=0)[0].on(device)
    fit(parent, replace(RECIPE, steps=30), OLD, device, "Training")
    return parent


def updated(parent, device, free_share=0, keeper=None, recipe=RECIPE):
    model = deepcopy(parent)
    fit(model, recipe, NEW, device, "Updating", OLD, Anchored(Anchor(0.3, 1), parent, free_share), keeper)
    return model


def distance(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return float(torch.cat([(a - b).flatten() for a, b in pairs if a.is_floating_point()]).norm())


@pytest.mark.parametrize(
    ("device", "free_share"),
    [(CPU, 0), pytest.param(GPU, 0.5, marks=pytest.mark.gpu)],
    ids=["frozen statistics", "statistics pooled over GPUs"],
)
def test_two_ranks_learn_the_same_model_and_score_each_slice_once(device, free_share, tmp_path, monkeypatch):
    monkeypatch.setitem(team.BACKENDS, "cuda", "gloo")
    parent, notes, read_here = parent_on(device), tmp_path / "read", []
    alone = updated(parent, device, free_share)
    expected = measure_drift(parent, alone, ALL, device)
    watched = replace(ALL, read=lambda slices: (read_here.extend(slices["id"]), ALL.read(slices))[1])
    monkeypatch.chdir(Path(__file__).parents[2])
    with team.leading(2, CPU, [sys.executable, "-m", "tests.learning.ranks", str(notes)]):
        together = updated(parent, device, free_share)
        assert len(notes.read_text().split()) == RECIPE.steps * 6
        notes.unlink()
        scores = measure_drift(parent, alone, watched, device)
    assert distance(together, alone) < (0.001 if device is CPU else 0.05) * distance(alone, parent)
    assert all(np.allclose(ours, theirs, atol=1e-3) for ours, theirs in zip(scores, expected, strict=True))
    assert (len(read_here), sorted([*read_here, *map(int, notes.read_text().split())])) == (20, list(range(40)))


def test_a_batch_that_leaves_a_rank_nothing_to_replay_is_refused():
    with pytest.raises(HospitalError, match="too small for 8 GPUs"):
        Batches(RECIPE, ["x", "y"], NEW, OLD, 0, 8)


class Keeper(dict):
    """Stops the run once it has saved so many states."""

    load, saves_left = dict.get, 0

    def save(self, key, content):
        self[key] = content
        self.saves_left -= 1
        if not self.saves_left:
            raise KeyboardInterrupt


@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=pytest.mark.gpu)], ids=str)
@pytest.mark.parametrize("stop", [1, 7, RECIPE.steps])
def test_an_interrupted_training_goes_on_to_the_same_weights(device, stop, monkeypatch):
    parent, keeper = parent_on(device), Keeper()
    unbroken = updated(parent, device, 0.5)
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    keeper.saves_left = stop
    with pytest.raises(KeyboardInterrupt):
        updated(parent, device, 0.5, keeper)
    resumed = updated(parent, device, 0.5, keeper)
    assert keeper.saves_left == stop - RECIPE.steps
    assert distance(resumed, unbroken) <= (0 if device is CPU else 0.05) * distance(unbroken, parent)


@pytest.mark.gpu
def test_a_graphed_step_learns_what_a_plain_one_does():
    parent = parent_on(GPU)
    graphed = updated(parent, GPU, 0.5, recipe=replace(RECIPE, cuda_graphs=True))
    assert distance(updated(parent, GPU, 0.5), graphed) < 0.05 * distance(graphed, parent)
