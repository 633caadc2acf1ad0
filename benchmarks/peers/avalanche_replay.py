"""Seconds of each training step of Avalanche's Replay, with 16 new and 16 replayed slices.

python avalanche_replay.py BACKBONE STEPS [--mixed]
"""

import json
import sys
import time

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import make_avalanche_dataset
from avalanche.benchmarks.utils.data_attribute import DataAttribute
from avalanche.core import SupervisedPlugin
from avalanche.training.supervised import Replay
from stock import BATCH, Slices, network, precision

backbone, steps, mixed = sys.argv[1], int(sys.argv[2]), "--mixed" in sys.argv
HALF = BATCH // 2
ends = []


class Stopwatch(SupervisedPlugin):
    def after_training_iteration(self, strategy, **_):
        assert len(strategy.mb_x) == (BATCH if ends else HALF)
        ends.append(time.perf_counter())


class MixedReplay(Replay):
    def forward(self):
        with precision(mixed, "cpu"):
            return super().forward().float()


def experience(count):
    hu, labels = np.random.default_rng(count).integers(-1000, 200, (count, 224, 224), np.int16), np.arange(count) % 2
    about = [
        DataAttribute(labels.tolist(), "targets"),
        DataAttribute([0] * count, "targets_task_labels", use_in_getitem=True),
    ]
    return make_avalanche_dataset(Slices(hu, labels, np.arange(count), 224, augment=True), data_attributes=about)


model = network(backbone, "cpu")
optimiser = torch.optim.AdamW(model.parameters(), 5e-5)
strategy = MixedReplay(
    model=model,
    optimizer=optimiser,
    criterion=torch.nn.CrossEntropyLoss(),
    mem_size=HALF,
    train_mb_size=HALF,
    plugins=[Stopwatch()],
    evaluator=None,
)
for each in benchmark_from_datasets(train=[experience(HALF), experience(HALF * (steps + 1))]).train_stream:
    strategy.train(each)
print(json.dumps(np.diff(ends[1:]).tolist()))
