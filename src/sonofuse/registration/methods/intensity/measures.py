"""What an intensity method compares: a representation of each image, and a similarity."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sonofuse.core.transforms import Affine
from sonofuse.filters.morphology import erode
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.similarity import Level, Similarity
from sonofuse.registration.methods.intensity import representations as shown
from sonofuse.registration.methods.intensity.pyramids import Pyramids, View
from sonofuse.registration.methods.intensity.similarities import (
    linear_combination,
    mutual_information,
    product,
    squared_correlation,
)

_STRONG = 20.0  # an echo's brightness says little about an interface, but it shows only a scan's strong ones
_MARGIN = 4  # voxels of scan around the echo, for it to move into


@dataclass(frozen=True)
class Measure:
    echo: Callable[[View], shown.Channels]
    scan: Callable[[View], shown.Channels]
    similarity: Similarity
    cell: int = 8
    """The side of the similarity's window, in voxels."""

    def level(self, pair: Pyramids, level: int, pose: Affine) -> Level:
        """The comparison of the two images around one pose."""
        echo = describe(pair.echoes[level], self.echo)
        scan = describe(pair.scan_at(level, pose, _MARGIN), self.scan)
        # Neighbouring voxels say much the same, so a quarter of them will do.
        z, y, x = np.indices(echo.grid.shape, sparse=True)
        band = ((z + y) % 2 == 0) & ((z + x) % 2 == 0)
        compared = Level.from_band(echo, band, self.cell * echo.grid.step[0], scan, self.similarity)
        # On the scan's own lattice no point is blurred by interpolation, which would favour `pose` itself.
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, compared.points.shape)
        points = compared.points + jitter @ echo.grid.affine[:3, :3].T
        return replace(compared, points=points, values=echo.at(points)[0])


def describe(view: View, representation: Callable[[View], shown.Channels]) -> Features:
    """Filters see the rim of a field of view, so it counts as unknown."""
    return Features.from_channels(representation(view), erode(view.known), view.grid)


SURVEY = Measure(shown.orientation, shown.orientation, product)
"""Ranks rough poses for every method. It hears faint structure too, so it is the hardest to mislead."""

LC2 = Measure(shown.brightness_and_gradient, shown.brightness_and_gradient, linear_combination)
ORIENTATION = Measure(shown.orientation, partial(shown.orientation, floor=_STRONG), product)
SSC = Measure(shown.self_similarity, partial(shown.self_similarity, floor=_STRONG), product)
LNMI = Measure(shown.brightness, shown.brightness, mutual_information, cell=10)
GRADIENT = Measure(shown.gradient_magnitude, shown.gradient_magnitude, product, cell=10)
PHASE = Measure(shown.phase, shown.phase, squared_correlation, cell=10)
