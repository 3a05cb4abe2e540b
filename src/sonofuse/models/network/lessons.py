"""What a network is shown in training, and what it should answer."""

from typing import NamedTuple

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, rotation
from sonofuse.filters.resample import resample
from sonofuse.filters.smooth import gaussian
from sonofuse.models.forest.examples import Example
from sonofuse.models.network.frame import cells_of, frame_size, network_inputs, upright_frame
from sonofuse.models.network.unet import to_cells
from sonofuse.models.preprocessing import Preprocessed

_ASKED = {2: 1200, 3: 7000}  # cells, most of them in view: neighbours say much the same


class Lesson(NamedTuple):
    inputs: np.ndarray
    """Of every cell. The rest is of the `asked` ones."""
    asked: np.ndarray
    labels: np.ndarray
    known: np.ndarray
    places: np.ndarray
    size: np.ndarray
    present: np.ndarray


def scan_lesson(example: Example, rng: np.random.Generator) -> Lesson:
    return _lesson(example.preprocessed, upright_frame(*example.located(True, rng)), example, rng)


def echo_lesson(seen: Preprocessed, frame: Grid, example: Example | None, rng: np.random.Generator) -> Lesson:
    """In a probe's frame that is a little off, mirrored or not, and in 3D at any roll. No `example`, no heart."""
    spread = np.arange(3) < frame.ndim
    jitter = np.eye(3) * np.exp(rng.normal(0, 0.05) * spread) + rng.normal(0, 0.04, (3, 3)) * np.outer(
        spread, spread
    )
    jitter[:, 0] *= rng.choice((-1, 1))
    if frame.ndim == 3:
        jitter = rotation((0, 0, rng.uniform(0, 2 * np.pi))) @ jitter
    moved = Affine.from_linear(jitter, rng.normal(0, 1.4, 3) * spread, (np.array(frame.size) - 1) / 2)
    return _lesson(seen, Grid.from_affine(frame.size, frame.affine @ moved.matrix), example, rng)


def _lesson(seen: Preprocessed, frame: Grid, example: Example | None, rng: np.random.Generator) -> Lesson:
    """With the image as another scanner might show it."""
    grey, known = seen.on(frame)
    grey = gaussian(grey, rng.uniform(0.4, 0.8)) if rng.uniform() < 0.5 else grey
    grey = 255 * (grey / 255) ** float(np.exp(rng.normal(0, 0.25)))
    inputs, cells = to_cells(network_inputs(grey, known)), cells_of(frame)
    waits = rng.standard_exponential(inputs[..., 0].size) / (inputs[..., -1].ravel() + 0.15)
    asked = np.sort(np.argpartition(waits, _ASKED[frame.ndim])[: _ASKED[frame.ndim]])
    labels, places, size = np.zeros(frame.shape, np.uint8), np.zeros((len(asked), 3)), 0.0
    if example:
        labels, pose = resample(example.regions, example.grid, frame, nearest=True), example.pose
        points = cells.to_points(np.column_stack(np.unravel_index(asked, cells.shape)[::-1]))
        places, size = pose.frame.inverse()(points) / pose.size, np.log(pose.size / frame_size(frame))
        if frame.ndim == 2:  # a plane has no side of its own, so x follows the screen
            places[:, 0] *= np.sign(np.linalg.det(frame.direction))
    labels, known = (to_cells(part[..., None]).reshape(-1, 2**frame.ndim)[asked] for part in (labels, known))
    return Lesson(
        inputs,
        asked,
        labels.astype(np.int64),
        *(np.asarray(part, np.float32) for part in (known, places, [size], [bool(example)])),
    )
