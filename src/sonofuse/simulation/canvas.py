"""A volume of tissue kinds that shapes are painted onto."""

from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.anatomy.structures import AORTA, LA, LV, MYOCARDIUM, PULMONARY, RA, RV
from sonofuse.core.grid import Grid, box_between
from sonofuse.core.parallel import kernel

_BALL = np.eye(3)


class Material(IntEnum):
    AIR = 0
    FAT = auto()
    MUSCLE = auto()
    BONE = auto()
    LUNG = auto()
    LIVER = auto()
    SPLEEN = auto()
    GUT = auto()
    GUT_CONTENT = auto()
    VESSEL = auto()
    INNER_FAT = auto()
    PERICARDIUM = auto()
    HEART_FAT = auto()
    THIN_WALL = auto()
    ANNULUS = auto()
    CALCIUM = auto()
    MYOCARDIUM = auto()
    LV = auto()
    LV_MUSCLE = auto()
    LV_MESH = auto()
    LV_LEAFLET = auto()
    RV = auto()
    RV_MUSCLE = auto()
    RV_MESH = auto()
    RV_LEAFLET = auto()
    LA = auto()
    RA = auto()
    CAVA = auto()
    AORTA = auto()
    CUSP = auto()
    PULMONARY = auto()


LEFT_BLOOD = (Material.LV, Material.LA, Material.AORTA, Material.VESSEL)
RIGHT_BLOOD = (Material.RV, Material.RA, Material.PULMONARY, Material.CAVA)
LEAFLETS = (Material.LV_LEAFLET, Material.RV_LEAFLET, Material.CUSP)


def table(values: dict[Material | tuple[Material, ...], float], default: float = 0.0) -> np.ndarray:
    """A value for every tissue, to be indexed by a volume of tissues. Later entries win."""
    out = np.full(len(Material), default, np.float32)
    for tissues, value in values.items():
        out[np.array(tissues)] = value
    return out


# As clinicians draw them, cavities include their papillary muscles and trabeculae.
LABELS = table(
    {
        (Material.RV, Material.RV_MUSCLE, Material.RV_MESH, Material.RV_LEAFLET): RV,
        Material.MYOCARDIUM: MYOCARDIUM,
        (Material.LV, Material.LV_MUSCLE, Material.LV_MESH, Material.LV_LEAFLET): LV,
        Material.LA: LA,
        Material.RA: RA,
        (Material.AORTA, Material.CUSP): AORTA,
        Material.PULMONARY: PULMONARY,
    }
).astype(np.uint8)


class Canvas:
    """Each shape is painted `over` some tissues, or over all. The grid is isotropic and not turned."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.tissues = np.zeros(grid.shape, np.uint8)
        self.heights = grid.origin[2] + grid.step[2] * np.arange(grid.size[2])

    def ellipsoid(
        self,
        tissue: Material,
        centre: ArrayLike,
        radii: ArrayLike,
        axes: np.ndarray | None = None,
        over: Iterable[Material] = Material,
        between: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        """An ellipsoid whose axes are the columns of `axes`, cut to the heights `between`."""
        scaled = (np.eye(3) if axes is None else axes) / np.asarray(radii)
        levels = np.where((between[0] <= self.heights) & (self.heights <= between[1]), 1.0, 0.0)
        self._paint(tissue, centre, scaled @ scaled.T, levels, over)

    def rod(
        self,
        tissue: Material,
        start: ArrayLike,
        end: ArrayLike,
        radius: float,
        over: Iterable[Material] = Material,
    ) -> None:
        """A spindle between two points."""
        half = np.subtract(end, start) / 2
        length = np.linalg.norm(half) + 1e-6
        along = np.outer(half, half) / length**2
        form = (np.eye(3) - along) / radius**2 + along / (length + radius) ** 2
        self._paint(tissue, np.add(start, half), form, np.ones(len(self.heights)), over)

    def tube(
        self, tissue: Material, path: ArrayLike, radius: ArrayLike, over: Iterable[Material] = Material
    ) -> None:
        """A vessel through some points, with one radius or one at each."""
        points = np.asarray(path, float)
        radii, levels = np.broadcast_to(radius, len(points)), np.ones(len(self.heights))
        for (start, first), (end, last) in pairwise(zip(points, radii, strict=True)):
            count = int(2.5 * np.linalg.norm(end - start) / min(first, last)) + 1
            for share in np.arange(count + 1) / count:
                form = _BALL / (first + share * (last - first)) ** 2
                self._paint(tissue, start + share * (end - start), form, levels, over)

    def around(self, centre: np.ndarray, reach: float, axes: np.ndarray) -> tuple[np.ndarray, ...]:
        """A view of the tissues near a point, and each voxel's x, y and z from it along some axes."""
        low, high = (self.grid.to_indices(centre + side).astype(int) for side in (-reach, reach + 2))
        box = box_between(low, high)
        part = self.tissues[box]
        indices: tuple[np.ndarray, ...] = np.indices(part.shape, sparse=True)
        firsts = self.grid.to_points(low) - centre
        x, y, z = (
            (self.grid.step[0] * indices[2 - axis] + firsts[axis]).astype(np.float32) for axis in range(3)
        )
        return part, *(x * a + y * b + z * c for a, b, c in axes.T.astype(np.float32))

    def cup(
        self,
        tissue: Material,
        centre: ArrayLike,
        section: np.ndarray,
        widths: np.ndarray,
        drift: ArrayLike = (0, 0),
        over: Iterable[Material] = Material,
    ) -> None:
        """A stack of ellipses: the semi-axes in the columns of `section`, times one width for each height.

        Their centres move by `drift` for each millimetre of height.
        """
        to_disc = np.linalg.inv(section) @ np.column_stack([np.eye(2), -np.asarray(drift, float)])
        self._paint(tissue, centre, to_disc.T @ to_disc, widths**2, over)

    def _paint(
        self,
        tissue: Material,
        centre: ArrayLike,
        form: np.ndarray,
        levels: np.ndarray,
        over: Iterable[Material],
    ) -> None:
        step = self.grid.step[0]
        covered = -1 if over is Material else sum(1 << kind for kind in set(over))
        _fill(self.tissues, (centre - self.grid.origin) / step, form * step**2, levels, int(tissue), covered)


@kernel
def _fill(
    tissues: np.ndarray, centre: np.ndarray, form: np.ndarray, levels: np.ndarray, tissue: int, covered: int
) -> None:
    """Paint where the quadratic form about the centre is below each slice's level, a run of x at a time."""
    nz, ny, nx = tissues.shape
    a = form[0, 0]
    yy, yz, zz = form[1, 1] - form[0, 1] ** 2 / a, form[1, 2] - form[0, 1] * form[0, 2] / a, form[2, 2]
    zz -= form[0, 2] ** 2 / a
    for z in range(nz):
        dz = z - centre[2]
        if levels[z] <= max(0.0, (zz - yz * yz / yy) * dz * dz):
            continue
        for y in range(ny):
            dy = y - centre[1]
            room = levels[z] - (yy * dy * dy + 2 * yz * dy * dz + zz * dz * dz)
            if room > 0:
                middle, half = centre[0] - (form[0, 1] * dy + form[0, 2] * dz) / a, np.sqrt(room / a)
                run = tissues[
                    z, y, max(0, int(np.ceil(middle - half))) : max(0, min(nx, int(middle + half + 1)))
                ]
                for x in range(len(run)):
                    run[x] = tissue if (np.int32(covered) >> np.int32(run[x])) & 1 else run[x]
