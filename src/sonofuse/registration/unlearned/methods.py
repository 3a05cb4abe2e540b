"""Each method is a representation and a similarity."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import erode
from sonofuse.registration.maps import Maps
from sonofuse.registration.similarity import Level, Similarity
from sonofuse.registration.unlearned import representations as shown
from sonofuse.registration.unlearned.scene import Scene, View
from sonofuse.registration.unlearned.similarities import (
    linear_combination,
    mutual_information,
    product,
    squared_correlation,
)

_MARGIN = 4  # voxels of scan around the echo, for it to move into
_STRONG = 20.0  # an echo's brightness says little about an interface, but it shows only a scan's strong ones


@dataclass(frozen=True)
class Method:
    echo: Callable[[View], shown.Channels]
    scan: Callable[[View], shown.Channels]
    similarity: Similarity
    cell: int = 8
    """The side of the similarity's window, in voxels."""
    discrete: bool = False
    """Whether blocks try every displacement before the gradient is followed."""

    def level(self, scene: Scene, level: int, pose: Affine) -> Level:
        """The comparison of the two images around one pose."""
        echo = describe(scene.echoes[level], self.echo)
        scan = describe(scene.scan_at(level, pose, _MARGIN), self.scan)
        # Neighbouring voxels say much the same, so a quarter of them will do.
        z, y, x = np.indices(echo.grid.shape, sparse=True)
        band = ((z + y) % 2 == 0) & ((z + x) % 2 == 0)
        compared = Level.of(echo, band, self.cell * echo.grid.step[0], scan, self.similarity)
        # On the scan's own lattice no point is blurred by interpolation, which would favour `pose` itself.
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, compared.points.shape)
        points = compared.points + jitter @ echo.grid.affine[:3, :3].T
        return replace(compared, points=points, values=echo.at(points)[0])


def describe(view: View, representation: Callable[[View], shown.Channels]) -> Maps:
    """Filters see the rim of a field of view, so it counts as unknown."""
    return Maps.of(representation(view), erode(view.known), view.grid)


RECIPES = {
    "lc2": Method(shown.brightness_and_gradient, shown.brightness_and_gradient, linear_combination),
    "ssc": Method(
        shown.self_similarity, partial(shown.self_similarity, floor=_STRONG), product, discrete=True
    ),
    "lnmi": Method(shown.brightness, shown.brightness, mutual_information, cell=10),
    "gradient": Method(shown.gradient_magnitude, shown.gradient_magnitude, product, 10),
    "phase": Method(shown.phase, shown.phase, squared_correlation, 10),
    "orientation": Method(shown.orientation, partial(shown.orientation, floor=_STRONG), product),
}
METHODS = tuple(RECIPES)
SURVEY = Method(shown.orientation, shown.orientation, product)
"""Ranks rough poses for every method. It hears faint structure too, so it is the hardest to mislead."""


def best_method(scan_modality: str | None) -> str:
    """The most accurate method for a scan of this modality; `us` is another echo."""
    return "lc2" if scan_modality == "us" else "orientation"
