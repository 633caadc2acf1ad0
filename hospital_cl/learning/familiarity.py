"""How far a slice lies from those that a model learned, by aggregate statistics that hold no patient's features.

The last layer will not do: training leaves it little but the class, and a head looks ordinary there.
"""

import torch
from torch import Tensor, nn

GRID = 28
LEAST_AIR = 0.003
VARIANCE_FLOOR = 0.1  # Of the mean variance, so that a feature that is nearly always zero cannot decide alone.
SHRINKAGE = 0.3  # Of the correlations, as there can be fewer slices than features.


def area_weights(length: int, cells: int) -> Tensor:
    """[length, cells]: each pixel's share of each cell's area."""
    starts, cell_starts = torch.arange(length)[:, None] * cells, torch.arange(cells) * length
    overlap = torch.minimum(starts + cells, cell_starts + length) - torch.maximum(starts, cell_starts)
    return overlap.clamp_min(0) / length


class Familiarity(nn.Module):
    """Two distances: in the texture that a middle stage of the network sees, and in the air that the body encloses."""

    to_grid: Tensor
    up_to: Tensor
    texture_mean: Tensor
    whitening: Tensor
    usual_air: Tensor
    limits: Tensor

    def __init__(self, image_size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("to_grid", area_weights(image_size, GRID), persistent=False)
        self.register_buffer("up_to", torch.ones(GRID, GRID).tril(), persistent=False)
        self.register_buffer("texture_mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("usual_air", torch.zeros(1))
        self.register_buffer("limits", torch.ones(2))

    def enclosed_air(self, image: Tensor) -> Tensor:
        """[batch]: the log of how much darker the picture is than what surrounds it on all four sides."""
        grid = self.to_grid.T @ image[:, 0] @ self.to_grid

        def rim(rows: Tensor) -> Tensor:
            # A running maximum from each end, as ONNX has no such operator.
            return torch.minimum(*((rows.unsqueeze(2) * mask).amax(dim=3) for mask in (self.up_to, self.up_to.T)))

        surroundings = torch.minimum(rim(grid), rim(grid.transpose(1, 2)).transpose(1, 2))
        return ((surroundings - grid).mean(dim=(1, 2)) + LEAST_AIR).log()

    def distances(self, image: Tensor, texture: Tensor) -> Tensor:
        """[batch, 2]"""
        mahalanobis = ((texture - self.texture_mean) @ self.whitening).square().mean(dim=1).sqrt()
        return torch.stack([mahalanobis, (self.enclosed_air(image) - self.usual_air).abs()], dim=1)

    def forward(self, distances: Tensor) -> Tensor:
        """[batch, 1]: the larger distance, as a share of its limit."""
        return (distances / self.limits).amax(dim=1, keepdim=True)

    def learn(self, textures: Tensor, air: Tensor) -> None:
        values = textures.double().cpu()
        mean, variance = values.mean(dim=0), values.var(dim=0, correction=0)
        spread = (variance + VARIANCE_FLOOR * variance.mean() + 1e-12).sqrt()
        standard = (values - mean) / spread
        shrunk = (1 - SHRINKAGE) * standard.T @ standard / len(values) + SHRINKAGE * torch.eye(len(mean))
        self.texture_mean.copy_(mean)
        self.whitening.copy_(torch.linalg.cholesky(torch.linalg.inv(shrunk)) / spread[:, None])
        self.usual_air.copy_(air.median())
