"""Time drift and update beside the paper's recipe. All start from one model, and each runs once."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from timing import OURS, PEERS, in_each_precision, row, run

import hospital_cl
from hospital_cl.learning.recipe import UPDATE
from hospital_cl.workflows.steps.judging import snapshot
from hospital_cl.workspace.folder import open_workspace
from hospital_cl.workspace.versions import load_version

# What the default comes to at a site of the paper's size. It gives small sites more.
SCHEDULES = {"": [], f" with `--epochs {UPDATE.fewest_epochs}`": ["--epochs", UPDATE.fewest_epochs]}


def hand_over(workspace: Path, new_site: str, folder: Path) -> None:
    """The slices and the model, as the peer reads them."""
    with open_workspace(workspace) as opened:
        data, parent = snapshot(opened), load_version(opened)
    studies = [data.studies[study] for study in data.slices["study"].tolist()]
    table = [(s.id, s.site == new_site, s.split, parent.classes.index(s.label)) for s in studies]
    np.save(folder / "table.npy", np.array(table, [("patient", int), ("new", bool), ("split", "U5"), ("label", int)]))
    np.save(folder / "hu.npy", data.pixels(slice(None)))
    state = safetensors.numpy.load(parent.weights())
    backbone = {name.removeprefix("backbone."): state[name] for name in state if name.startswith("backbone.")}
    safetensors.numpy.save_file(backbone, folder / "parent.safetensors")


def ours(workspace: Path, old: str, new: str, flags: list) -> tuple[float, dict]:
    copy = shutil.copytree(workspace, workspace.with_name("copy"))
    (first, report), (second, result) = (
        run([*OURS, command, "--site", new, *flags, "--json", "--workspace", copy], (0, 3))
        for command in ("drift", "update")
    )
    shutil.rmtree(copy)
    by_site = {r["site"]: r["balanced_accuracy"] for r in json.loads(result)["results"] if r["level"] == "slice"}
    steps = 2 * json.loads(report)["probe_steps"]
    return first + second, {"steps": steps, "balanced_accuracy": [by_site[old], by_site[new]]}


def described(outcome: dict) -> str:
    return f"{outcome['steps']}; {' and '.join(f'{100 * value:.1f}' for value in outcome['balanced_accuracy'])} %"


def on_real_sites(scratch: Path, split: Path, backbone: str, size: int) -> None:
    sites = sorted(labels.parent.name for labels in split.glob("*/labels.csv"))
    for old, new in (sites, sites[::-1]):
        hospital_cl.init(workspace=(workspace := scratch / old))
        for site in sites:
            folder = split / site
            hospital_cl.ingest(folder / "dicom", site=site, labels=folder / "labels.csv", workspace=workspace)
        run([*OURS, "train", "--site", old, "--backbone", backbone, "--image-size", size, "--workspace", workspace])
        hand_over(workspace, new, scratch)
        peers = in_each_precision(
            "the paper's recipe", [sys.executable, PEERS / "stock.py", scratch, backbone, size], "auto"
        )
        results = {name: run(command) for name, command in peers.items()}
        times = {name: [seconds] for name, (seconds, _) in results.items()}
        theirs = "; ".join(f"{name} {described(json.loads(printed))}" for name, (_, printed) in results.items())
        for schedule, flags in SCHEDULES.items():
            seconds, outcome = ours(workspace, old, new, flags)
            row(f"`drift` and `update`{schedule}, {old} first", {"": [seconds]} | times)
            print(f"| Steps; balanced accuracy, old and new site | {described(outcome)} | {theirs} |", flush=True)
