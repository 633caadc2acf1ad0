"""Equation 1, Algorithm 1 and the losses, against values worked out by hand."""

from math import log

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hospital_cl.learning.drift import multi_layer_drift
from hospital_cl.learning.losses import Anchor, anchor_loss, focal_loss
from hospital_cl.learning.model import Activations
from hospital_cl.learning.selection import patient_aware

# Mean drifts: patient 7 has 0.4, patient 3 has 0.6, and patient 5 has 0.3, with the most drifted slice of all.
PATIENTS = np.array([7, 3, 7, 5, 3, 7, 5, 3, 5])
DRIFT = np.array([0.2, 0.5, 0.6, 0.9, 0.7, 0.4, 0.0, 0.6, 0.0], np.float32)


def test_equation_1():
    source = [torch.tensor([[1.0, 0], [3, 4], [1, 1]]), torch.tensor([[1.0, 2, 2], [1, 0, 0], [0, 2, 0]])]
    probe = [torch.tensor([[0.0, 1], [4, 3], [5, 5]]), torch.tensor([[2.0, 1, 2], [-1, 0, 0], [0, 7, 0]])]
    # Cosines: 0 and 8/9; 24/25 and -1; 1 and 1, as length does not count.
    assert multi_layer_drift(source, probe).tolist() == pytest.approx([5 / 9, 1.02, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("capacity", "per_patient", "expected"),
    [(4, 2, [4, 7, 2, 5]), (3, 2, [4, 7, 2]), (3, 1, [4, 2, 3]), (100, 1, [4, 2, 3]), (4, 30, [4, 7, 1, 2])],
)
def test_algorithm_1(capacity, per_patient, expected):
    assert patient_aware(DRIFT, PATIENTS, capacity, per_patient).tolist() == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=40), st.integers(1, 45), st.integers(1, 8), st.integers(0, 99))
def test_algorithm_1_equals_the_papers_loop_cut_at_the_capacity(patients, capacity, per_patient, seed):
    drift = np.random.default_rng(seed).random(len(patients))
    slices = {patient: [i for i, p in enumerate(patients) if p == patient] for patient in patients}
    buffer = []
    for own in sorted(slices.values(), key=lambda own: sum(drift[i] for i in own) / len(own), reverse=True):
        if len(buffer) >= capacity:
            break
        buffer += sorted(own, key=drift.__getitem__, reverse=True)[:per_patient]
    assert patient_aware(drift, np.array(patients), capacity, per_patient).tolist() == buffer[:capacity]


@pytest.mark.parametrize(("gamma", "weights"), [(0, (1, 1)), (2, (0.04, 0.64))])
def test_focal_loss(gamma, weights):
    logits = torch.tensor([[0.8, 0.2], [0.8, 0.2]]).log()
    expected = (-weights[0] * log(0.8) - weights[1] * log(0.2)) / 2
    assert focal_loss(logits, torch.tensor([0, 1]), gamma).item() == pytest.approx(expected, rel=1e-5)


def test_the_anchor_holds_only_replayed_slices_that_the_parent_gets_right():
    features = torch.tensor([[9.0, 9], [0, 1], [0, 1]])
    now = Activations(torch.tensor([[9.0, 9], [3, 0], [0, 5]]), (features, features), None)
    before = torch.tensor([[1.0, 0], [1, 0]])
    parent = Activations(before, (before, before), None)
    # The first replayed slice: a mean square of 2, and a right angle. The second was corrected to class 1.
    loss = anchor_loss(Anchor(logits=0.5, features=3), now, parent, torch.tensor([0, 0, 1]))
    assert loss.item() == pytest.approx((0.5 * 2 + 3 * 1) / 2)
