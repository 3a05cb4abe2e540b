"""The two jobs together: what the echo says about regions that were drawn on the scan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.core.transforms import Transform
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.resample import resample
from sonofuse.io.images import write_image
from sonofuse.io.records import SavedResult
from sonofuse.io.tables import write_table
from sonofuse.registration.region_maps import RegionMaps
lazy from sonofuse.tissue.characterize import characterize
lazy from sonofuse.tissue.result import Tissue
lazy from sonofuse.tissue.speckle.estimate import region_statistics

_MAPS = ("echo_on_scan", "tissue_on_scan", "coverage_on_scan")
REGION_FILES = (*(f"{name}.nii.gz" for name in _MAPS), "regions.csv")


@dataclass(frozen=True, eq=False, repr=False)
class Regions:
    """The maps lie on the scan's grid, which can be large, so each is made when asked for and not kept."""

    rows: tuple[Mapping[str, Any], ...]
    """For each label: its size on the scan, its coverage, and statistics of the part that is covered."""
    _map: Callable[[str], Image]

    @classmethod
    def measure(
        cls,
        labels: RegionMaps,
        sequence: Image,
        frame: int,
        echo_to_scan: Transform,
        scan_to_echo: Transform,
        provenance: Provenance,
        tissue: Tissue | None,
        dynamic_range: float | None,
    ) -> Regions:
        echo, tissue = sequence.frame(frame), tissue or characterize(sequence)
        if (tissue.labels.grid.size, tissue.labels.frames) != (echo.grid.size, sequence.frames):
            raise InputError(
                echo.name, "is not the image of the tissue result", "Characterize the same image."
            )
        probability, classes = (
            Image(i.frame(frame).volume, echo.grid) for i in (tissue.probability, tissue.labels)
        )
        cone = find_cone(echo)
        volumes = echo.volume * cone, probability.volume, (cone & (classes.volume > 0)).view(np.uint8)
        maps = {name: Image(volume, echo.grid) for name, volume in zip(_MAPS, volumes, strict=True)}
        on_scan = partial(_on_scan, maps, labels.maps[0].grid, scan_to_echo, provenance)

        still, found = replace(tissue, probability=probability, labels=classes), []
        for layer in labels.maps:
            # Interpolation would smooth the speckle, so the labels go to the echo's own voxels.
            on_echo = resample(layer.volume, layer.grid, echo.grid, echo_to_scan, nearest=True)
            if on_echo.any():
                found += region_statistics(
                    echo, Image(on_echo, echo.grid), tissue=still, dynamic_range=dynamic_range
                )
        covered = on_scan("coverage_on_scan").volume
        rows = (row for layer in labels.maps for row in _rows(layer, covered, found))
        named = (
            {"label": row["label"], "name": labels.names.get(row["label"], "")} | row if labels.names else row
            for row in rows
        )
        return cls(tuple(named), on_scan)

    @classmethod
    def from_saved(cls, saved: SavedResult) -> Regions:
        return cls(tuple(saved.record["regions"]), partial(_saved_map, saved))

    @property
    def echo_on_scan(self) -> Image:
        return self._map("echo_on_scan")

    @property
    def tissue_on_scan(self) -> Image:
        return self._map("tissue_on_scan")

    @property
    def coverage_on_scan(self) -> Image:
        """1 where the echo measured something: inside its field of view, and not in a shadow."""
        return self._map("coverage_on_scan")

    def write_into(self, folder: Path) -> None:
        for name in _MAPS:
            write_image(self._map(name), folder / f"{name}.nii.gz")
        write_table(folder / "regions.csv", self.rows)

    def __repr__(self) -> str:
        shares = [row["coverage"] for row in self.rows]
        return f"Regions: {len(shares)}, of which the echo covers {min(shares):.0%} to {max(shares):.0%}"


def _on_scan(
    maps: Mapping[str, Image], grid: Grid, scan_to_echo: Transform, provenance: Provenance, name: str
) -> Image:
    volume = resample(
        maps[name].volume, maps[name].grid, grid, scan_to_echo, nearest=name == "coverage_on_scan"
    )
    return Image(volume, grid, provenance=provenance)


def _saved_map(saved: SavedResult, name: str) -> Image:
    return saved.image(f"{name}.nii.gz")


def _rows(labels: Image, covered: np.ndarray, found: list[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """Size and coverage are counted on the scan, which also has what lies beyond the echo's grid."""
    labelled, statistics = labels.volume != 0, {row["label"]: row for row in found}
    names, sizes = np.unique(labels.volume[labelled], return_counts=True)
    seen = dict(zip(*np.unique(labels.volume[labelled & (covered > 0)], return_counts=True), strict=True))
    return tuple(
        statistics.get(name, dict.fromkeys(found[0] if found else ()))
        | {
            "label": name,
            "voxels": size,
            "volume_mm3": round(size * float(labels.grid.step.prod()), 2),
            "coverage": round(int(seen.get(name, 0)) / size, 5),
        }
        for name, size in zip(names.tolist(), sizes.tolist(), strict=True)
    )
