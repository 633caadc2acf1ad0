"""The classifier: all that follows the resize, shared by training and export."""

from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from hospital_cl.core.documents.versions import Architecture
from hospital_cl.learning.device import Device
from hospital_cl.learning.familiarity import Familiarity, area_weights


class Activations(NamedTuple):
    logits: Tensor  # [batch, classes]
    layers: tuple[Tensor, Tensor]  # The backbone's last two stages, each pooled to [batch, channels].
    texture: Tensor  # The stage before those, likewise.


class Classifier(nn.Module):
    """Stored slices to class probabilities and unfamiliarity. Its state's names are those of the weights files."""

    shrink: Tensor
    mean: Tensor
    std: Tensor
    temperature: Tensor

    def __init__(self, architecture: Architecture, **timm_options: Any) -> None:
        super().__init__()
        self.architecture = architecture
        name, store, size = architecture.backbone, architecture.store_size, architecture.image_size
        config = timm.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            timm_options["img_size"] = size
        classes, channels = len(architecture.classes), len(architecture.mean)
        self.backbone: Any = timm.create_model(name, num_classes=classes, in_chans=channels, **timm_options)
        self.register_buffer("shrink", area_weights(store, size), persistent=False)
        self.register_buffer("mean", torch.tensor(architecture.mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(architecture.std).view(1, -1, 1, 1), persistent=False)
        self.eval()
        self.has_idle_weights = False  # Ones that only ever meet padding, as a feature map is so small.
        with torch.no_grad(), ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d):
                    hooks.enter_context(layer.register_forward_hook(self._note_idle_weights))
            width = self.activations(torch.zeros(1, 1, size, size)).texture.shape[1]
        self.register_buffer("temperature", torch.ones(1))
        self.familiarity = Familiarity(size, width).eval()

    def _note_idle_weights(self, layer: nn.Conv2d, _: object, output: Tensor) -> None:
        travel, reach = (output.shape[-1] - 1) * layer.stride[-1], layer.dilation[-1] * (layer.kernel_size[-1] // 2)
        self.has_idle_weights |= travel < reach

    def image(self, hu: Tensor) -> Tensor:
        """Stored HU [batch, store, store] to a windowed picture [batch, 1, size, size] from 0 to 1."""
        hu = hu.float()
        if self.architecture.image_size != self.architecture.store_size:
            hu = self.shrink.T @ hu @ self.shrink
        low, high = self.architecture.window
        return ((hu - low) / (high - low)).clamp(0, 1).unsqueeze(1)

    def activations(self, image: Tensor) -> Activations:
        normalised = (image - self.mean) / self.std
        if not torch.compiler.is_exporting():
            normalised = normalised.contiguous(memory_format=torch.channels_last)
        final, stages = self.backbone.forward_intermediates(normalised, indices=3)
        texture, last_but_one = (stage.float().mean(dim=(2, 3)) for stage in stages[:2])
        layers = last_but_one, self.backbone.forward_head(final, pre_logits=True).float()
        return Activations(self.backbone.forward_head(final).float(), layers, texture)

    def probabilities(self, logits: Tensor) -> Tensor:
        return (logits / self.temperature).softmax(dim=1)

    def forward(self, resized: Tensor) -> tuple[Tensor, Tensor]:
        image = self.image(resized)
        logits, _, texture = self.activations(image)
        return self.probabilities(logits), self.familiarity(self.familiarity.distances(image, texture))

    def on(self, device: Device) -> Self:
        self.to(device.torch_device)
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.clone(memory_format=torch.channels_last)
        return self

    def batch_norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]

    def weights(self) -> bytes:
        return as_safetensors(self.state_dict())

    @property
    def weight_bytes(self) -> int:
        return sum(value.nbytes for value in self.state_dict().values())


def as_safetensors(state: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in state.items()})


def load_classifier(architecture: Architecture, weights: bytes, device: Device) -> Classifier:
    model = Classifier(architecture)
    model.load_state_dict(safetensors.torch.load(weights))
    return model.on(device)
