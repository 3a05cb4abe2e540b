"""Each method is a representation and a similarity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import erode
from sonofuse.registration.maps import Maps
from sonofuse.registration.similarity import Level, LocalCorrelation, Similarity
from sonofuse.registration.unlearned import representations as shown
from sonofuse.registration.unlearned.scene import FINE, Scene, View
from sonofuse.registration.unlearned.similarities import closeness, linear_combination, mutual_information

_MARGIN = 4  # voxels of scan around the echo, for it to move into


@dataclass(frozen=True)
class Method:
    echo: Callable[[View], shown.Channels]
    scan: Callable[[View], shown.Channels]
    similarity: Similarity
    cell: int = 7
    """The side of the similarity's window, in voxels."""
    discrete: bool = False
    """Whether blocks try every displacement before the gradient is followed."""

    def level(self, scene: Scene, level: int, pose: Affine) -> Level:
        """The comparison of the two images around one pose."""
        echo = describe(scene.echoes[level], self.echo)
        scan = describe(scene.scan_at(level, pose, _MARGIN), self.scan)
        # Neighbouring voxels say much the same, so a quarter or a half of them will do.
        z, y, x = np.indices(echo.grid.shape, sparse=True)
        band = ((z + y) % 2 == 0) & ((z + x) % 2 == 0) if level == FINE else (z + y + x) % 2 == 0
        return Level.of(echo, band, self.cell * echo.grid.step[0], scan, self.similarity)


def describe(view: View, representation: Callable[[View], shown.Channels]) -> Maps:
    """Filters see the rim of a field of view, so it counts as unknown."""
    return Maps.of(representation(view), erode(view.known), view.grid)


def _squared_correlation(echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
    score, pulls = linear_combination(echo, np.column_stack([scan, np.zeros_like(scan)]), cells)
    return score, np.ascontiguousarray(pulls[:, :1])


RECIPES = {
    "lc2": Method(shown.brightness, shown.brightness_and_gradient, linear_combination),
    "ssc": Method(shown.self_similarity, shown.self_similarity, closeness, discrete=True),
    "lnmi": Method(shown.brightness, shown.brightness, mutual_information, cell=10),
    "gradient": Method(
        shown.gradient_magnitude, shown.gradient_magnitude, LocalCorrelation((1,), (0.01,)), 10
    ),
    "phase": Method(shown.phase, shown.phase, _squared_correlation, 10),
    "orientation": Method(shown.orientation, shown.orientation, closeness),
}
METHODS = tuple(RECIPES)


def best_method(scan_modality: str | None) -> str:
    """The most accurate method for a scan of this modality; `us` is another echo."""
    return "ssc"
