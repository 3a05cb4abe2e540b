"""Named points."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class PointSet:
    """Points in LPS millimetres, a row of (x, y, z) each, with their names if they have any."""

    positions: np.ndarray
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        positions = np.array(self.positions, float).reshape(-1, 3)
        positions.flags.writeable = False
        object.__setattr__(self, "positions", positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.positions, dtype, copy=copy)
