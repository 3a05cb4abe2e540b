"""Both jobs on a simulated pair, whose true alignment is known."""

from dataclasses import dataclass

import numpy as np

from sonofuse.api.fusion import register
from sonofuse.api.fusion_results import Fusion
from sonofuse.api.tissue import characterize
from sonofuse.api.tissue_results import Tissue
from sonofuse.core.errors import InputError
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.transforms import Affine
from sonofuse.io.images import write_image
from sonofuse.io.outputs import check_output, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import write_table
from sonofuse.simulation.pairs import simulate_pair

_POINT_COLUMNS = [f"{side}_{axis}" for side in ("echo", "scan") for axis in "xyz"]


@dataclass(frozen=True, eq=False, repr=False)
class Demo:
    tissue: Tissue
    fusion: Fusion
    error_before: float
    error: float
    """The mean distance in mm between endocardial points that truly correspond."""

    def __repr__(self) -> str:
        error = f"True error on this simulated pair: {self.error:.1f} mm, from {self.error_before:.0f} mm"
        return f"{self.tissue}\n{self.fusion}\n{error}"


@own_threads
def demo(
    out: FilePath | None = None, *, seed: int = 2, report: bool = True, progress: Progress = silent
) -> Demo:
    """Simulate an echo and an MR of one heart, map the echo's tissue and register the two."""
    if seed < 0:
        raise InputError(f"seed is {seed}. Give 0 or more.")
    if out is not None:
        check_output(out, folder=True)
    progress("Simulating", 0)
    pair = simulate_pair(
        "mr",
        np.random.default_rng(seed),
        view="apical",
        half_angle=38,
        flaws=0.3,
        missing_wall=False,
        strain=2,
    )
    tissue = characterize(pair.echo, progress=part(progress, 0.2, 0.4))
    fusion = register(pair.echo, pair.scan, progress=part(progress, 0.4, 0.7))
    if out is not None:
        progress("Writing", 0.7)
        with staged_folder(out) as folder:
            write_image(pair.echo, folder / "echo.nii.gz")
            write_image(pair.scan, folder / "mr.nii.gz")
            points = np.hstack([pair.echo_points, pair.scan_points]).round(3).tolist()
            write_table(
                folder / "points.csv", [dict(zip(_POINT_COLUMNS, row, strict=True)) for row in points]
            )
            tissue.write_into(folder / "tissue", report=report, case="Simulated demo")
            fusion.write_into(folder / "fusion", report=report, case="Simulated demo")
    return Demo(tissue, fusion, pair.error(Affine()), pair.error(fusion.echo_to_scan))
