"""The Stable-Drift paper's recipe as a user would write it in stock PyTorch, with a DataLoader.

    python stock.py DATA BACKBONE SIZE [--mixed]

DATA holds hu.npy, table.npy and parent.safetensors. It prints the steps taken and the balanced accuracy by site.
"""

import copy
import json
import os
import sys
from itertools import chain, islice
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torchvision.transforms import v2

BATCH, EPOCHS, BUFFER, SLICES_A_PATIENT = 32, 10, 30_000, 30
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
LOADING = {"num_workers": min(8, os.cpu_count()) * ON_GPU, "pin_memory": ON_GPU}
torch.backends.cudnn.benchmark = True


class Slices(Dataset):
    def __init__(self, hu, labels, rows, size, augment=False):
        self.hu, self.targets, self.rows = hu, labels[rows].tolist(), rows
        steps = [v2.Resize(size)] * (size != hu.shape[1])
        steps += [v2.RandomHorizontalFlip(), v2.RandomRotation(15, v2.InterpolationMode.BILINEAR)] * augment
        self.transform = v2.Compose([*steps, v2.RGB(), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        hu = torch.from_numpy(self.hu[self.rows[index]].astype(np.float32))
        return self.transform(((hu + 1350) / 1500).clamp(0, 1)[None]), self.targets[index]


def balanced(slices, batch, steps):
    weights = 1 / np.bincount(slices.targets)[slices.targets]
    return DataLoader(slices, batch, sampler=WeightedRandomSampler(weights, batch * steps), **LOADING)


def network(backbone, device=DEVICE):
    return timm.create_model(backbone, num_classes=2).to(device, memory_format=torch.channels_last)


def precision(mixed, device=DEVICE):
    return torch.autocast(device, torch.bfloat16, enabled=mixed)


def train(model, parts, steps, mixed, each_step=lambda: None):
    optimiser = torch.optim.AdamW(model.parameters(), 5e-5 if "swin" in type(model).__name__.lower() else 1e-5)
    model.train()
    for batches in zip(*(balanced(part, BATCH // len(parts), steps) for part in parts), strict=True):
        images, targets = (
            torch.cat([t.to(DEVICE, non_blocking=True) for t in kind]) for kind in zip(*batches, strict=True)
        )
        with precision(mixed):
            losses = functional.cross_entropy(model(images), targets, reduction="none")
        ((1 - (-losses).exp()) ** 2 * losses).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        each_step()
    return model.eval()


@torch.inference_mode()
def drift(parent, probe, slices, mixed):
    found = []
    for images, _ in DataLoader(slices, 128 if ON_GPU else 16, **LOADING):
        images = images.to(DEVICE, non_blocking=True)
        with precision(mixed):
            stages = [m.forward_intermediates(images, indices=2, intermediates_only=True) for m in (parent, probe)]
        pooled = ([stage.float().mean(dim=(2, 3)) for stage in own] for own in stages)
        found.append(sum(1 - functional.cosine_similarity(a, b) for a, b in zip(*pooled, strict=True)) / 2)
    return torch.cat(found).cpu().numpy()


def choose(scores, table):
    chosen = []
    for label in np.unique(table["label"]):
        patients = np.unique(table["patient"][table["label"] == label])
        ranked = sorted(
            (np.flatnonzero(table["patient"] == p) for p in patients), key=lambda rows: -scores[rows].mean()
        )
        chosen += islice(chain(*(rows[np.argsort(-scores[rows])[:SLICES_A_PATIENT]] for rows in ranked)), BUFFER // 2)
    return chosen


@torch.inference_mode()
def balanced_accuracy(model, slices, mixed):
    with precision(mixed):
        answers = [model(images.to(DEVICE)).argmax(1) for images, _ in DataLoader(slices, BATCH, **LOADING)]
    right = torch.cat(answers).cpu().numpy() == slices.targets
    return float(np.mean(np.bincount(slices.targets, right) / np.bincount(slices.targets)))


def main(folder, backbone, size, mixed):
    hu, table = np.load(folder / "hu.npy", "r"), np.load(folder / "table.npy")
    parent = network(backbone).eval()
    parent.load_state_dict(safetensors.torch.load_file(folder / "parent.safetensors"))

    def rows(new, split):
        return np.flatnonzero((table["new"] == new) & (table["split"] == split))

    def slices(chosen, augment=False):
        return Slices(hu, table["label"], chosen, size, augment)

    new, old = slices(rows(True, "train"), augment=True), rows(False, "train")
    steps = EPOCHS * -(-len(new) // BATCH)
    probe = train(copy.deepcopy(parent), [new], steps, mixed)
    buffer = old[choose(drift(parent, probe, slices(old), mixed), table[old])]
    model = train(parent, [new, slices(buffer, augment=True)], steps, mixed)
    torch.save(model.state_dict(), folder / "updated.pt")
    with (folder / "updated.pt").open() as file:
        os.fsync(file.fileno())
    results = [balanced_accuracy(model, slices(rows(is_new, "test")), mixed) for is_new in (False, True)]
    print(json.dumps({"steps": 2 * steps, "balanced_accuracy": results}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), "--mixed" in sys.argv)
