from dataclasses import replace

import numpy as np
import pytest
import torch

import hospital_cl
from hospital_cl.learning.familiarity import GRID, LEAST_AIR, Familiarity
from hospital_cl.phantoms import NORTH, SOUTH, write_series, write_site


def head(rng, size=96):
    """Brain in a skull, clipped to the values of the chests."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] / rng.uniform(0.7, 1)
    radius = np.hypot(x / 0.75, y / 0.95)
    drawn = np.select([radius < 0.85, radius < 0.95, radius < 1], [35, 600, 30], -1000)
    return np.clip(drawn + rng.normal(0, NORTH.noise_hu, (4, size, size)), -1024, None).astype(np.int16)


def test_only_darkness_with_tissue_on_all_sides_is_enclosed_air():
    ring, open_ring = torch.zeros(2, 1, GRID, GRID)
    ring[0, 4:20, 4:20] = open_ring[0, 4:20, 4:20] = 1
    ring[0, 6:16, 6:16] = open_ring[0, 6:16, 6:] = 0.25
    found = Familiarity(GRID, 1).enclosed_air(torch.stack([ring, open_ring])).exp() - LEAST_AIR
    assert found.tolist() == pytest.approx([100 * 0.75 / GRID**2, 0], abs=1e-6)


def test_no_head_gets_a_label_although_its_headers_say_chest(sure, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(10):
        write_series(tmp_path / str(number), head(rng), f"head {number}")
    series = hospital_cl.predict(tmp_path, model=sure.models).series
    assert [(one.unfamiliar, one.label) for one in series] == [(True, None)] * 10


def test_evaluate_says_which_cases_predict_would_not_answer(sure, tmp_path):
    hospital = sure.copy_to(tmp_path)
    write_series(tmp_path / "head", head(np.random.default_rng(0)), "head")
    (labels := tmp_path / "head.csv").write_text("patient_id,label,split\nhead,normal,test")
    hospital.run("ingest", tmp_path / "head", "--site", "north", "--labels", labels)
    hospital.ingest(NORTH, {"test": 2}, slices=4, size=96, seed=4)
    document = hospital.run("evaluate")
    assert [case["unfamiliar"] for case in document["patients"]] == [True] + [False] * 4
    assert document["unfamiliar_shares"] == {"north": 0.2}


def test_status_still_answers_when_the_weights_are_damaged(trained):
    (trained.workspace / "versions" / "1" / "weights.safetensors").write_bytes(b"")
    document = trained.run("status", status=[3])
    assert (len(document["sites"]), "has changed since" in document["attention"][0]) == (2, True)


def test_at_most_a_twentieth_of_a_learned_sites_patients_are_unfamiliar(sure, tmp_path):
    write_site(tmp_path, NORTH, {"test": 50}, slices=4, size=96, seed=1)
    series = hospital_cl.predict(tmp_path, model=sure.models).series
    assert len(series) == 100
    assert sum(one.unfamiliar for one in series) <= 5


def test_status_says_which_new_site_differs_before_it_has_labels(sure, tmp_path):
    hospital = sure.copy_to(tmp_path)
    for site in (replace(NORTH, name="twin"), SOUTH):
        write_site(tmp_path / site.name, site, {"test": 12}, slices=4, size=96)
        hospital.run("ingest", tmp_path / site.name, "--site", site.name)
    differs = {site["name"]: site["differs"] for site in hospital.run("status")["sites"]}
    assert differs == {"north": None, "twin": False, "south": True}
    assert "south differs enough to be worth a drift" in hospital.invoke("status").stdout
