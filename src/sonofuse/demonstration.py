"""Both jobs on a simulated pair, whose true alignment is known."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.transforms import Affine
from sonofuse.io.images import write_image
from sonofuse.io.outputs import Layout, check_folder, staged_folder
from sonofuse.io.points import write_point_pairs
from sonofuse.io.reading import FilePath
from sonofuse.registration.folder import fusion_layout
from sonofuse.registration.register import register
from sonofuse.registration.result import Fusion
from sonofuse.report.page import Heading
from sonofuse.simulation.pairs import simulate_pair
from sonofuse.tissue.characterize import characterize
from sonofuse.tissue.result import Tissue, tissue_layout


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
    out: FilePath | None = None, *, seed: int = 0, report: bool = True, progress: Progress = silent
) -> Demo:
    """Simulate an echo and an MR of one heart, run both jobs, and measure the true error.

    Parameters
    ----------
    out : path, optional
        The folder for the images and the results.
    seed : int, optional
        Another seed gives another heart.
    report : bool, optional
        Write the reports.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Demo
        With the `tissue` map, the `fusion`, and its true `error` and `error_before` in mm.

    Raises
    ------
    InputError
        If the folder holds what must not be replaced.

    Examples
    --------
    >>> demo = sf.demo()
    >>> demo.fusion.verdict, demo.error < 5 < demo.error_before
    ('good', True)
    """
    if seed < 0:
        raise InputError(None, "seed is {}", "Give 0 or more.", seed)
    if out is not None:
        check_folder(out, _layout(report))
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
        with staged_folder(out, _layout(report)) as folder:
            write_image(pair.echo, folder / "echo.nii.gz")
            write_image(pair.scan, folder / "mr.nii.gz")
            write_point_pairs(pair.echo_points.round(3), pair.scan_points.round(3), folder / "points.csv")
            tissue.write_into(folder / "tissue", report=report, heading=Heading("Simulated demo"))
            fusion.write_into(folder / "fusion", report=report, heading=Heading("Simulated demo"))
    return Demo(tissue, fusion, pair.error(Affine()), pair.error(fusion.echo_to_scan))


def _layout(report: bool) -> Layout:
    parts = tissue_layout(report=report, posteriors=False, paper=False), fusion_layout(report=report)
    nested = (f"{result.kind}/{pattern}" for result in parts for pattern in result.patterns)
    return Layout("demo", ("echo.nii.gz", "mr.nii.gz", "points.csv", *nested))
