"""Training a network. This alone needs PyTorch, which `make models` installs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.progress import Progress
from sonofuse.models.network.lessons import Lesson
from sonofuse.models.network.unet import LABELS, PLACE, PRESENCE, SIZE, SPREAD, UNet, features, layer_shapes

_BATCH = {2: 24, 3: 4}
_RATE = 5e-3
_UNSEEN = 0.4  # the weight of a voxel beyond the field of view, where the network can only guess
_THREADS = 2  # fixed, since their number changes how sums are rounded


class _Layer(nn.Module):
    """The weights are a matrix, as Muon needs."""

    def __init__(self, rows: int, outs: int, ndim: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(outs, rows) / rows**0.5)
        self.norm, self.depth = nn.BatchNorm3d(outs), 3 if ndim == 3 else 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self.weights.view(len(self.weights), self.depth, 3, 3, -1)
        return self.norm(functional.conv3d(x, kernel.movedim(4, 1), padding=(self.depth // 2, 1, 1))).relu_()

    def matrix(self) -> torch.Tensor:
        """With the normalisation folded in."""
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        return torch.vstack([self.weights.T * gain, self.norm.bias - gain * self.norm.running_mean])


def train_network(
    draw: Callable[[np.random.Generator], Lesson],
    ndim: int,
    classes: int,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> UNet:
    torch.set_num_threads(_THREADS)
    torch.manual_seed(int(rng.integers(1 << 32)))
    *shapes, last_shape = layer_shapes(ndim, classes)
    layers, last = [_Layer(*shape, ndim) for shape in shapes], nn.Linear(*last_shape)
    vectors = [*last.parameters(), *(part for layer in layers for part in layer.norm.parameters())]
    optimisers = (
        torch.optim.Muon(
            [layer.weights for layer in layers], _RATE, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(vectors, weight_decay=0, fused=True),
    )
    block = (ndim - 1, 2, 2)
    halve, double = (
        partial(functional.max_pool3d, kernel_size=block),
        partial(functional.interpolate, scale_factor=block),
    )
    for step in range(steps):
        progress("Learning to find the heart", step / steps)
        with own_threads:
            drawn = thread_map(draw, rng.spawn(_BATCH[ndim]))
        batch: Any = Lesson(*(torch.from_numpy(np.array(part)) for part in zip(*drawn, strict=True)))
        with torch.autocast("cpu", enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            cells = features(batch.inputs.movedim(4, 1), layers, halve, double).movedim(1, 4).flatten(1, 3)
        rows = batch.asked + cells.shape[1] * torch.arange(len(cells))[:, None]
        asked = cells.flatten(0, 1).index_select(0, rows.ravel()).unflatten(0, rows.shape)
        _loss(last(asked.float()), batch).backward()
        for optimiser, rate in zip(optimisers, (_RATE, 2 * _RATE), strict=True):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, 1.25 * (1 - step / steps))
            optimiser.step()
            optimiser.zero_grad()
    matrices = *(layer.matrix() for layer in layers), torch.vstack([last.weight.T, last.bias])
    return UNet(
        tuple(matrix.detach().half().float().numpy() for matrix in matrices)
    )  # as a model file holds them


def _loss(outputs: torch.Tensor, batch: Any) -> torch.Tensor:
    """For a `Lesson` of tensors. Cross-entropy for labels and presence. Places have a Laplace error."""
    outputs, scores = outputs.tensor_split([LABELS.start], 2)
    chosen = (
        scores.unflatten(2, (-1, batch.labels.shape[2])).log_softmax(2).gather(2, batch.labels[:, :, None])
    )
    weights = batch.present[..., None] * (_UNSEEN + (1 - _UNSEEN) * batch.known)

    def mean(values: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
        return ((values * where).sum(1) / (where.sum(1) + 10)).mean()

    spread, heart = outputs[..., SPREAD].clamp(-1.5, 3) - 2, (batch.known * (batch.labels > 0)).mean(2)
    placing = (outputs[..., PLACE] - batch.places).abs().mean(2) / spread.exp() + spread
    sizing = (outputs[..., SIZE] - batch.size).abs()
    presence = functional.softplus(outputs[..., PRESENCE] * (1 - 2 * batch.present))
    labelling = mean(-chosen.flatten(1), weights.flatten(1))
    return labelling + mean(0.08 * placing + 0.2 * sizing, heart) + 0.1 * mean(presence, batch.known.mean(2))
