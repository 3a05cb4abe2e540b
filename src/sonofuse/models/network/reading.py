"""A network's outputs, read as structures and a pose."""

from dataclasses import dataclass

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import LV, MYOCARDIUM
from sonofuse.core.grid import Grid
from sonofuse.filters.resample import resample_channels
from sonofuse.models.detection import Structures
from sonofuse.models.network.frame import cells_of, frame_size, network_inputs
from sonofuse.models.network.unet import LABELS, PLACE, PRESENCE, SIZE, SPREAD, UNet, to_cells, to_voxels
from sonofuse.models.preprocessing import Preprocessed


@dataclass(frozen=True, eq=False)
class Reading:
    structures: Structures
    presence: float
    """The log-odds that the image shows the organ at all."""
    spread: float
    """How far off the network expects its places to be, in organ sizes."""

    @classmethod
    def from_frame(cls, network: UNet, seen: Preprocessed, frame: Grid) -> Reading:
        grey, known = seen.on(frame)
        inputs = network_inputs(grey, known)
        outputs = network.outputs(inputs)
        scores = to_voxels(outputs[..., LABELS])
        if frame.ndim == 2:  # a second look, in a mirror, costs little
            scores = (scores + to_voxels(network.outputs(inputs[:, :, ::-1])[..., LABELS])[..., ::-1]) / 2
        shares = np.exp(scores - scores.max(axis=0))
        shares /= shares.sum(axis=0)

        organ = to_cells(((1 - shares[0]) * known)[..., None]).mean(axis=3)
        voting = organ >= min(0.3, 0.5 * organ.max())
        votes = outputs[voting].astype(float)
        spreads = np.exp(np.clip(votes[:, SPREAD], -1.5, 3) - 2)
        weights = (organ[voting] + 1e-6) / spreads**2
        size, presence, spread = np.average([votes[:, SIZE], votes[:, PRESENCE], spreads], 1, weights)
        pose = _pose(
            cells_of(frame).points(voting), votes[:, PLACE], weights, frame_size(frame) * np.exp(size)
        )
        return cls(Structures(frame, known, shares[1:], pose), float(presence), float(spread))

    @property
    def clarity(self) -> float:
        """The mean probability of the likelier label, where that is the LV or its wall."""
        pair = self.structures.probabilities[[MYOCARDIUM - 1, LV - 1]]
        likelier = pair.max(axis=0)[pair.sum(axis=0) > 0.5]
        return float(likelier.sum() / (len(likelier) + 1))

    def on(self, grid: Grid, known: np.ndarray) -> np.ndarray:
        """The probabilities on another grid, and 0 beyond what is `known` there."""
        frame, _, probabilities, _ = self.structures
        return resample_channels(probabilities, frame, grid, known)


def _pose(points: np.ndarray, places: np.ndarray, weights: np.ndarray, size: float) -> Pose:
    """The frame that best puts the points at their places. In a mirrored image, y is the only axis that errs."""
    middle, place = np.average(points, 0, weights), np.average(places, 0, weights)
    left, _, right = np.linalg.svd(((points - middle).T * weights) @ (places - place))
    x, _, z = (axes := left @ right).T
    return Pose(
        middle - size * axes @ place,
        np.column_stack([x, np.cross(z, x), z]),
        float(size),
        np.linalg.det(axes) < 0,
    )
