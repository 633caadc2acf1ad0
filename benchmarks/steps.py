"""Time training steps and the drift pass alone, after they have warmed up: on the CPU, and on a GPU."""

import copy
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch
from timing import PEERS, PYTHON_OF_PEERS, in_each_precision, row, run

from hospital_cl.core.cohort import SLICE, Cohort, Study
from hospital_cl.core.settings import Settings
from hospital_cl.learning import training
from hospital_cl.learning.backbones import describe, new_classifier
from hospital_cl.learning.device import choose_device
from hospital_cl.learning.drift import measure_drift
from hospital_cl.learning.losses import Anchored
from hospital_cl.learning.recipe import UPDATE, make_recipe
from hospital_cl.learning.strategies import ANCHOR
from hospital_cl.workspace.store import SliceStore

BACKBONES = {"ResNet-50": "resnet50.a1_in1k", "Swin-T": "swin_tiny_patch4_window7_224.ms_in1k"}
KINDS = {"replay": False, "replay and the anchor": True}
A_SERIES = 200


def stored(scratch: Path, series: int) -> tuple[np.ndarray, Cohort]:
    hu, store = (
        np.random.default_rng(0).integers(-1000, 200, (series * A_SERIES, 224, 224), np.int16),
        SliceStore(scratch, 224),
    )
    for number, pixels in enumerate(np.split(hu, series)):
        store.write(number, pixels)
    studies = {number: Study(number, str(number), "a", "train", "xy"[number % 2], 0) for number in range(series)}
    slices = [(n, n // A_SERIES, n // A_SERIES, n % A_SERIES, n % A_SERIES + 1) for n in range(len(hu))]
    return hu, Cohort(studies, np.array(slices, SLICE), store.read)


class Laps:
    """Called after each step. The first lap warms up."""

    def __init__(self, steps_a_lap: int) -> None:
        self._steps_a_lap, self._steps, self.ends = steps_a_lap, 0, []

    def __call__(self, *_) -> None:
        self._steps += 1
        if self._steps % self._steps_a_lap == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.ends.append(time.perf_counter())

    def a_step(self, scale: float = 1) -> list[float]:
        return [scale * (end - start) / self._steps_a_lap for start, end in pairwise(self.ends)]


def our_steps(backbone: str, cohort: Cohort, wanted: str, steps_a_lap: int, *, anchor: bool, graphs: bool = False):
    device, laps, settings = (
        choose_device(wanted),
        Laps(steps_a_lap),
        Settings(backbone=backbone, steps=4 * steps_a_lap, cuda_graphs=graphs),
    )
    model = new_classifier(describe(settings, ["x", "y"], 224), None, 0)[0].on(device)
    anchored = Anchored(ANCHOR, copy.deepcopy(model), 0) if anchor else None
    with patch.object(training, "progress", contextmanager(lambda *_: (yield laps))):
        training.fit(
            model, make_recipe(settings, len(cohort), UPDATE, replays=True), cohort, device, "", cohort, anchored
        )
    return laps, model


def on_the_cpu(scratch: Path) -> None:
    _, cohort = stored(scratch, 2)
    for name, backbone in BACKBONES.items():
        command = [PYTHON_OF_PEERS, PEERS / "avalanche_replay.py", backbone, 3]
        peers = in_each_precision("Avalanche", command)
        times = {peer: json.loads(run(words)[1].splitlines()[-1]) for peer, words in peers.items()}
        for kind, anchor in KINDS.items():
            row(
                f"A step with {kind}, {name}",
                {"": our_steps(backbone, cohort, "cpu", 1, anchor=anchor)[0].a_step()} | times,
            )


@contextmanager
def busy_share():
    """Yields a function from a span of time to the share of it in which a kernel ran, by the driver's count."""
    samples = []
    command = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sampler:
        threading.Thread(
            target=lambda: [samples.append((time.perf_counter(), int(line))) for line in sampler.stdout]
        ).start()
        try:
            yield lambda start, end: fmean([share for at, share in samples if start <= at <= end] or [float("nan")])
        finally:
            sampler.terminate()


def on_a_gpu(scratch: Path) -> None:
    sys.path.append(str(PEERS))
    import stock

    (hu, cohort), device, peers = (
        stored(scratch, 48),
        choose_device("cuda"),
        {"stock PyTorch": False, "in bfloat16": True},
    )
    labels, rows = cohort.targets(["x", "y"]), np.arange(len(hu))

    def passes(work) -> Laps:
        laps = Laps(1)
        for _ in range(3):
            work()
            laps()
        return laps

    with busy_share() as busy:
        for name, backbone in BACKBONES.items():
            plain, times = stock.network(backbone), {}
            for peer, mixed in peers.items():
                stock.train(
                    plain, [stock.Slices(hu, labels, rows, 224, augment=True)] * 2, 120, mixed, laps := Laps(30)
                )
                times[peer] = laps.a_step(1000)
            for (kind, anchor), graphs in product(KINDS.items(), (False, True)):
                kind += " as a CUDA graph" * graphs
                laps, model = our_steps(backbone, cohort, "cuda", 60, anchor=anchor, graphs=graphs)
                share = busy(laps.ends[0], laps.ends[-1])
                row(f"A step with {kind}, {name}; GPU {share:.0f} % busy", {"": laps.a_step(1000)} | times, "ms")
            laps, slices = (
                passes(lambda model=model: measure_drift(model, model, cohort, device)),
                stock.Slices(hu, labels, rows, 224),
            )
            times = {
                peer: passes(lambda m=mixed, p=plain, s=slices: stock.drift(p, p, s, m)).a_step()
                for peer, mixed in peers.items()
            }
            share = busy(laps.ends[0], laps.ends[-1])
            row(f"Drift of {len(hu):,} slices, {name}; GPU {share:.0f} % busy", {"": laps.a_step()} | times)
    print(f"\nOn {device}, with PyTorch {torch.__version__}")
