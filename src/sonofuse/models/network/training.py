"""Training the network. This alone needs PyTorch, which `make models` installs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from sonofuse.core.progress import Progress
from sonofuse.filters.resample import resample
from sonofuse.filters.smooth import gaussian
from sonofuse.models.network.frame import network_inputs, probe_frame
from sonofuse.models.network.unet import UNet, forward, layer_shapes
from sonofuse.models.preprocessing import Preprocessed

Labelled = tuple[Preprocessed, np.ndarray]
"""An image in sector units with its probe at the top, and labels on its grid: the last class all over, if it
is no apical view."""

_BATCH = 24
_RATE = 5e-3
_THREADS = 2  # fixed, since their number changes how sums are rounded


def train_network(
    images: Sequence[Labelled], classes: int, steps: int, rng: np.random.Generator, progress: Progress
) -> UNet:
    torch.set_num_threads(_THREADS)
    torch.manual_seed(int(rng.integers(1 << 32)))
    *hidden, last = (
        nn.Conv2d(ins, outs, side, padding=side // 2) for side, ins, outs in layer_shapes(classes)
    )
    norms = [nn.BatchNorm2d(layer.out_channels) for layer in hidden]
    layers = nn.ModuleList(
        [*(nn.Sequential(*pair, nn.ReLU()) for pair in zip(hidden, norms, strict=True)), last]
    )
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps, pct_start=0.15)
    halve, double = (
        partial(functional.max_pool2d, kernel_size=2),
        partial(functional.interpolate, scale_factor=2),
    )
    layers.to(memory_format=torch.channels_last)
    for step in range(steps):
        progress("Learning to find the heart", step / steps)
        drawn = (_view(images[index], rng) for index in rng.integers(len(images), size=_BATCH))
        inputs, labels = (torch.from_numpy(np.array(part)) for part in zip(*drawn, strict=True))
        with torch.autocast("cpu", enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            scores = forward(inputs.permute(0, 3, 1, 2), layers, halve, double)
        shares = functional.avg_pool2d((labels[:, None] == torch.arange(classes)[:, None, None]).float(), 2)
        optimiser.zero_grad()
        functional.cross_entropy(scores.float(), shares).backward()
        optimiser.step()
        schedule.step()
    layers.eval()
    return UNet(tuple(map(_matrix, [*map(fuse_conv_bn_eval, hidden, norms), last])))


def _view(image: Labelled, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The image as another scanner might show it, in a frame that is a little off."""
    seen, labels = image
    jitter = np.eye(2, 3) * np.exp(rng.normal(0, 0.05)) + rng.normal(0, (0.04, 0.04, 0.015), (2, 3))
    jitter[0] *= rng.choice((-1, 1))
    frame = probe_frame(seen, seen.grid.centre - (0, 1e6, 0), 1, jitter)
    grey, known = seen.on(frame)
    grey = 255 * (gaussian(grey, rng.uniform(0, 0.8)) / 255) ** float(np.exp(rng.normal(0, 0.25)))
    return network_inputs(grey, known), resample(labels, seen.grid, frame, nearest=True)[0]


def _matrix(layer: nn.Conv2d) -> np.ndarray:
    """As `UNet` holds a layer, rounded to the half precision of a model file."""
    assert layer.bias is not None
    weights = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    return torch.vstack([weights, layer.bias]).detach().half().float().numpy()
