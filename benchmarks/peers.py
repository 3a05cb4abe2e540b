"""Other registration tools, on the same uncompressed files, with the echo as the fixed image and its cone as mask.

NiftyReg must be on PATH (conda-forge has it). elastix is inside SimpleITK. greedy and ANTs come from PyPI, into
environments of their own under `benchmarks/work/`. Each peer returns where its stages take some points of
the echo, and the seconds that registering took, without Python's start or the mapping of those points.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import sonofuse as sf
from benchmarks.pairs import WORK, near_starts
from benchmarks.tables import print_table
from sonofuse.core.parallel import thread_count
from sonofuse.evaluation.measures import nearest_distances
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.resample import shrink
from sonofuse.simulation.pairs import Pair

_RAS = np.array([-1.0, -1.0, 1.0])  # to and from LPS
_PACKAGES = {"dipy": "dipy", "greedy": "picsl-greedy", "ants": "antspyx"}


@dataclass(frozen=True)
class Files:
    folder: Path
    points: np.ndarray
    """Of the echo, in LPS."""
    small: bool
    """Whether the echo is a few centimetres across, as in neurosurgery, and needs finer settings than a heart."""

    @classmethod
    def write(cls, pair: Pair, folder: Path) -> Files:
        """The echo, its mask and the scan; and the first two halved, for peers that would take minutes."""
        grid, cone = pair.echo.grid, find_cone(pair.echo)
        half, coarse = shrink(pair.echo.volume, grid, 2 * grid.step.max())
        images = {
            "echo": pair.echo,
            "scan": pair.scan,
            "mask": sf.Image(erode(cone, 2).astype(np.uint8), grid),
            "half": sf.Image(half, coarse),
            "half_mask": sf.Image(
                erode(shrink(cone, grid, 2 * grid.step.max())[0] > 0.9).astype(np.uint8), coarse
            ),
        }
        for name, image in images.items():
            sf.write(image, folder / f"{name}.nii")
        return cls(folder, pair.echo_points, bool(cone.sum() * grid.step.prod() < 80**3))

    def run(self, *words: object) -> str:
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), str(thread_count())
        )
        options = {"cwd": self.folder, "env": os.environ | threads, "capture_output": True, "text": True}
        return subprocess.run(list(map(str, words)), check=True, **options).stdout


@dataclass(frozen=True)
class Result:
    rigid: np.ndarray
    deformable: np.ndarray
    seconds: float


def niftyreg_commands(
    files: Files, aladin: str = "-ln 3 -lp 2", f3d: str = "-ln 3 -lp 2 -sx 16 -be 0.01"
) -> float:
    """The seconds that its two commands take. The defaults are its fast settings."""
    images = "-ref echo.nii -flo scan.nii -rmask mask.nii -res moved.nii -voff"
    began = time.perf_counter()
    files.run(*f"reg_aladin {images} -rigOnly -nac -aff rigid.txt {aladin}".split())
    files.run(*f"reg_f3d {images} -aff rigid.txt -cpp spline.nii {f3d}".split())
    return time.perf_counter() - began


def niftyreg(files: Files, **settings: str) -> Result:
    """Block matching, then B-splines on normalised mutual information."""
    seconds = niftyreg_commands(files, **settings)
    np.savetxt(files.folder / "points.txt", files.points * _RAS)
    files.run(*["reg_transform", "-ref", "echo.nii", "-land", "spline.nii", "points.txt", "moved.txt"])
    return Result(_by_ras_matrix(files), np.loadtxt(files.folder / "moved.txt") * _RAS, seconds)


def elastix(files: Files, metric: str = "AdvancedMattesMutualInformation", iterations: int = 250) -> Result:
    """Stochastic gradient descent on mutual information: rigid, then coarse B-splines."""
    shared = {
        "FixedImagePyramid": "FixedRecursiveImagePyramid",
        "MovingImagePyramid": "MovingRecursiveImagePyramid",
        "MaximumNumberOfIterations": iterations,
        "ImageSampler": "RandomSparseMask",
        "ErodeMask": "false",
        "AutomaticTransformInitialization": "false",
        "RequiredRatioOfValidSamples": 0.02,
        "WriteResultImage": "false",
        "FinalBSplineInterpolationOrder": 0,
    }
    rigid, spline = (
        sitk.GetDefaultParameterMap("rigid", 3),
        sitk.GetDefaultParameterMap("bspline", 1, 16 if files.small else 32),
    )
    for stage in rigid, spline:
        for name, value in shared.items():
            stage[name] = [str(value)]
    rigid["Metric"] = [metric]
    spline["Metric"], spline["MaximumNumberOfIterations"] = [metric], [str(iterations // 2)]
    spline["Registration"] = ["MultiResolutionRegistration"]
    began = time.perf_counter()
    echo, scan, mask = (
        sitk.ReadImage(files.folder / f"{name}.nii") for name in ("half", "scan", "half_mask")
    )
    registration = sitk.ElastixImageFilter()
    registration.SetFixedImage(echo)
    registration.SetMovingImage(scan)
    registration.SetFixedMask(mask)
    registration.SetParameterMaps([rigid, spline])
    registration.SetNumberOfThreads(thread_count())
    _quietly(registration, files)
    seconds, found = time.perf_counter() - began, registration.GetTransformParameterMaps()
    np.savetxt(files.folder / "points.txt", files.points, header=f"point\n{len(files.points)}", comments="")
    return Result(_transformix(files, found[:1]), _transformix(files, found), seconds)


def greedy(files: Files, metric: str = "WNCC 2x2x2 -bg NaN", levels: str = "100x40x0") -> Result:
    """Rigid, then a smooth diffeomorphism, on weighted local correlation.

    That has a sign, and blood is dark in echo and bright in the scans, so a heart's echo is inverted for it.
    """
    echo = sf.read(files.folder / "half.nii")
    signed = echo.volume if files.small else echo.volume.max() - echo.volume
    sf.write(sf.Image(signed, echo.grid), files.folder / "signed.nii")
    shared = f"-V 0 -threads {thread_count()} -i signed.nii scan.nii -gm half_mask.nii -m {metric}"
    sigmas = "10mm 2mm" if files.small else "16mm 3mm"
    commands = [
        f"{shared} -a -dof 6 -ia-identity -n {levels} -o rigid.txt",
        f"{shared} -it rigid.txt -n 30x10x0 -s {sigmas} -o warp.nii",
    ]
    script = f"""
import time, picsl_greedy
began = time.perf_counter()
for command in {commands!r}:
    picsl_greedy.Greedy3D().execute(command)
print(time.perf_counter() - began)
"""
    seconds = float(files.run(environment("greedy"), "-c", script).split()[-1])
    warp = sitk.DisplacementFieldTransform(sitk.ReadImage(files.folder / "warp.nii", sitk.sitkVectorFloat64))
    warped = np.array([warp.TransformPoint(point) for point in files.points.tolist()])
    return Result(_by_ras_matrix(files), _by_ras_matrix(files, warped), seconds)


def ants(files: Files, metric: str = "mattes") -> Result:
    """Rigid, then SyN, on Mattes mutual information."""
    script = f"""
import json, time, ants, pandas
began = time.perf_counter()
echo, scan, mask = (ants.image_read(name + ".nii") for name in ("half", "scan", "half_mask"))
shared = dict(mask=mask, mask_all_stages=True, random_seed=1)
rigid = ants.registration(
    echo, scan, "Rigid", initial_transform="Identity", aff_metric={metric!r}, outprefix="./rigid",
    aff_iterations=(150, 40), aff_shrink_factors=(2, 1), aff_smoothing_sigmas=(1, 0), **shared
)["fwdtransforms"]
both = ants.registration(
    echo, scan, "SyNOnly", initial_transform=rigid, outprefix="./syn", reg_iterations=(10, 0),
    flow_sigma=6, total_sigma=1, **shared
)["fwdtransforms"]
seconds = time.perf_counter() - began
points = pandas.DataFrame({files.points.tolist()}, columns=list("xyz"))
moved = [ants.apply_transforms_to_points(3, points, stage, [False] * len(stage)) for stage in (rigid, both)]
print(json.dumps([*(frame.values.tolist() for frame in moved), seconds]))
"""
    rigid, deformable, seconds = json.loads(files.run(environment("ants"), "-c", script).splitlines()[-1])
    return Result(np.array(rigid), np.array(deformable), seconds)


PEERS: dict[str, Callable[[Files], Result]] = {
    "NiftyReg": niftyreg,
    "NiftyReg-LNCC": partial(niftyreg, f3d="-ln 3 -lp 2 -sx 16 -be 0.01 --lncc -5 -maxit 40"),
    "elastix": elastix,
    "greedy": greedy,
    "ANTs": ants,
}


def measure(peer: Callable[[Files], Result], pair: Pair, wall: np.ndarray | None = None) -> dict[str, float]:
    """A peer that gives up has left the start as it was."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = peer(Files.write(pair, Path(folder)))
        except (subprocess.CalledProcessError, RuntimeError) as error:
            print(f"A peer gave up: {getattr(error, 'stderr', error)}"[-400:], file=sys.stderr)
            result = Result(pair.echo_points, pair.echo_points, np.nan)
    return errors(result, pair, wall)


def errors(result: Result, pair: Pair, wall: np.ndarray | None) -> dict[str, float]:
    """The seconds, and after each stage the mean point error and the mean distance to the nearest point of a `wall`."""
    found = {"seconds": result.seconds}
    for stage, points in ("rigid", result.rigid), ("deformable", result.deformable):
        found[stage] = float(np.linalg.norm(points - pair.scan_points, axis=1).mean())
        if wall is not None:
            found[f"{stage} to surface"] = float(nearest_distances(points, wall).mean())
    return found


def require_niftyreg() -> None:
    if not shutil.which("reg_aladin"):
        sys.exit(
            "NiftyReg is not on PATH. Install it, for example with: micromamba install -c conda-forge niftyreg"
        )


def environment(name: str) -> Path:
    """The Python of a peer's own environment, which is made on first use."""
    home, python = WORK.resolve() / name, os.environ.get("PEER_PYTHON", sys.executable)
    if not (home / "installed").exists():
        subprocess.run([python, "-m", "venv", "--clear", home], check=True)
        if subprocess.run([home / "bin" / "pip", "install", "--quiet", _PACKAGES[name]]).returncode:
            sys.exit(
                f"{_PACKAGES[name]} could not be installed. Set PEER_PYTHON to a Python that it supports."
            )
        (home / "installed").touch()
    return home / "bin" / "python"


def _by_ras_matrix(files: Files, points: np.ndarray | None = None) -> np.ndarray:
    matrix = np.loadtxt(files.folder / "rigid.txt")
    return (((files.points if points is None else points) * _RAS) @ matrix[:3, :3].T + matrix[:3, 3]) * _RAS


def _quietly(tool, files: Files) -> None:
    tool.SetOutputDirectory(str(files.folder))
    tool.LogToConsoleOff()
    tool.Execute()


def _transformix(files: Files, stages) -> np.ndarray:
    tool = sitk.TransformixImageFilter()
    small = [dict(stage) | {"Size": ("2", "2", "2")} for stage in stages]  # or it resamples a whole image too
    tool.SetTransformParameterMaps(small)
    tool.SetMovingImage(sitk.Image(4, 4, 4, sitk.sitkFloat32))
    tool.SetFixedPointSetFileName(str(files.folder / "points.txt"))
    _quietly(tool, files)
    lines = (files.folder / "outputpoints.txt").read_text().splitlines()
    return np.array([line.split("OutputPoint = [")[1].split("]")[0].split() for line in lines], float)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run each peer once on one pair.")
    parser.add_argument("pair", nargs="?", default="mr101")
    name = parser.parse_args().pair
    require_niftyreg()
    (pair,) = near_starts(name, 1)
    figures = {peer: measure(run, pair) for peer, run in PEERS.items()}
    rows = (
        {"Peer": peer} | {key: f"{value:.2f}" for key, value in row.items()} for peer, row in figures.items()
    )
    print_table(f"Peers on {name}, from {pair.error(lambda points: points):.1f} mm off", rows)


if __name__ == "__main__":
    main()
