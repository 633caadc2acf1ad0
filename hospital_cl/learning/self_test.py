"""A real computation on the device, for doctor."""

import numpy as np
import torch

from hospital_cl.core.cohort import SLICE, Cohort, Study
from hospital_cl.core.settings import Settings
from hospital_cl.learning.backbones import describe, new_classifier
from hospital_cl.learning.device import CPU, choose_device
from hospital_cl.learning.inference import predict
from hospital_cl.learning.recipe import TRAIN, make_recipe
from hospital_cl.learning.training import fit

SIZE, SLICES, TOLERANCE = 32, 8, 1e-3


def train_a_little(wanted: str) -> str:
    """Through the real loop. The device must then answer as the CPU does."""
    settings, device = Settings(backbone="test_resnet", batch_size=SLICES, epochs=8), choose_device(wanted)
    pixels = np.random.default_rng(0).integers(-1000, 100, (SLICES, SIZE, SIZE), np.int16)
    studies = {number: Study(number, "", "", "train", label, 0) for number, label in enumerate("ab")}
    slices = np.array([(row, 2 * row // SLICES, 0, row, row) for row in range(SLICES)], SLICE)
    cohort = Cohort(studies, slices, lambda wanted: pixels[wanted["row"]])
    model = new_classifier(describe(settings, ["a", "b"], SIZE), None, seed=0)[0].on(device)
    fit(model, make_recipe(settings, SLICES, TRAIN, replays=False), cohort, device, "Trying PyTorch")
    there, here = (predict(model.on(each), cohort, each)[0] for each in (device, CPU))
    if not np.allclose(there, here, atol=TOLERANCE):
        raise ArithmeticError("the device answers otherwise than the CPU")
    gpus = torch.cuda.device_count() if wanted == "cuda" else 0
    return f"{torch.__version__} trains on {device}." + f" GPUs: {gpus}." * bool(gpus)
