"""When an anchored update freezes the BatchNorm statistics.

Frozen statistics keep the old sites best. But where they are far from a new site's, that site is not learned at all.
"""

from statistics import fmean

import torch
from torch import Tensor, nn

from hospital_cl.core.cohort import Cohort
from hospital_cl.learning.device import Device
from hospital_cl.learning.inference import activations
from hospital_cl.learning.model import Classifier

SAMPLE_A_CLASS = 16
FAR = 0.2  # Two real sources lay under 0.1 apart. Phantoms that could not be learned frozen lay 0.29 and more.
FREE_SHARE = 0.75  # Of the steps, for a far site. The rest settle the model on the statistics that it will keep.


def divergence(layer: nn.BatchNorm2d, inputs: Tensor) -> float:
    """Kullback-Leibler, of the inputs' normal distribution from the layer's, as a mean over channels."""
    assert layer.running_mean is not None
    assert layer.running_var is not None
    variance, mean = torch.var_mean(inputs.float(), dim=(0, 2, 3), correction=0)
    expected = layer.running_var + layer.eps
    ratio = (variance + layer.eps) / expected
    return float((ratio - 1 - ratio.log() + (mean - layer.running_mean).square() / expected).mean() / 2)


def free_share(parent: Classifier, new: Cohort, device: Device) -> float:
    """The share of an update's steps, from its start, in which the statistics follow the batches."""
    found: list[float] = []
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs: found.append(divergence(layer, inputs[0])))
        for layer in parent.batch_norms()
    ]
    sample = torch.from_numpy(new.pixels(new.even_sample(SAMPLE_A_CLASS)))
    activations(parent, parent.image(sample.to(device.torch_device)), device)
    for hook in hooks:
        hook.remove()
    return FREE_SHARE if found and fmean(found) > FAR else 0
