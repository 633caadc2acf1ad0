from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hospital_cl.learning.blending import blend_on_validation
from hospital_cl.learning.device import CPU
from hospital_cl.learning.model import Activations
from tests.cohorts import cohort_of


class Threshold(torch.nn.Module):
    """Calls a slice ill if its value is above the one weight."""

    architecture = SimpleNamespace(classes=["well", "ill"])

    def __init__(self, at):
        super().__init__()
        self.at = torch.nn.Parameter(torch.tensor(float(at)))

    def image(self, hu):
        return hu[:, 0, 0].float()

    def activations(self, values):
        return Activations(torch.stack([self.at.expand_as(values), values], dim=1), (), None)


def kept(old_ill, new_well):
    """The parent's threshold is 0, and training has moved it to 100."""
    values = {("old", "well"): -50, ("old", "ill"): old_ill, ("new", "well"): new_well, ("new", "ill"): 500}
    validation = cohort_of([(*group, 1) for group in values], np.array(list(values.values())).reshape(-1, 1, 1))
    model = Threshold(100)
    share = blend_on_validation(model, Threshold(0), validation, "new", {"old"}, CPU)
    assert model.at.item() == pytest.approx(100 * share)
    return share


def test_a_harmless_update_is_kept_whole():
    assert kept(old_ill=200, new_well=50) == 1


def test_a_harmful_update_is_taken_back_only_as_far_as_needed():
    assert kept(old_ill=75, new_well=50) == 0.7


def test_an_old_case_counts_for_more_than_a_new_one():
    assert kept(old_ill=90, new_well=95) == 0.85


def test_harm_to_one_old_site_counts_in_full_among_many():
    values = {(site, "well"): -50 for site in "abcd"} | {(site, "ill"): 500 for site in ("b", "c", "d", "new")}
    values |= {("a", "ill"): 90, ("new", "well"): 95}
    validation = cohort_of([(*group, 1) for group in values], np.array(list(values.values())).reshape(-1, 1, 1))
    assert blend_on_validation(Threshold(100), Threshold(0), validation, "new", set("abcd"), CPU) == 0.85


def test_statistics_are_taken_back_with_the_weights():
    parent, model = Threshold(0), Threshold(100)
    parent.norm, model.norm = torch.nn.BatchNorm2d(1), torch.nn.BatchNorm2d(1)
    model.norm.running_mean.fill_(10)
    validation = cohort_of([("old", "ill", 1), ("new", "well", 1)], np.array([75, 50]).reshape(-1, 1, 1))
    assert blend_on_validation(model, parent, validation, "new", {"old"}, CPU) == 0.7
    assert (model.norm.running_mean.item(), parent.norm.running_mean.item()) == pytest.approx((7, 0))


def test_without_validation_patients_at_the_new_site_all_is_kept():
    validation = cohort_of([("old", "ill", 1)], np.full((1, 1, 1), 50))
    assert blend_on_validation(Threshold(100), Threshold(0), validation, "new", {"old"}, CPU) == 1
