"""The pairs with a known answer, and the starts from which every method is run on them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import sonofuse as sf
from sonofuse.anatomy.structures import AORTA, LA, LV, MYOCARDIUM, PULMONARY, RA, RV
from sonofuse.core.grid import bounding_box
from sonofuse.core.transforms import Affine, fit_rigid, random_rotation, rotation
from sonofuse.evaluation.starts import near_start, with_pose
from sonofuse.filters.resample import resample
from sonofuse.io.points import read_point_pairs
from sonofuse.simulation.body import Body
from sonofuse.simulation.pairs import Pair, pair_of

DATA = Path(os.environ.get("SONOFUSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
WORK = Path(__file__).parent / "work"

GROUPS = {
    "plain": tuple(f"mr{subject}" for subject in range(101, 107)),
    "strained": ("mr107", "mr108"),
    "dropout": ("mr109", "mr110"),
    "ct": ("ct1", "ct2"),
    "resect": ("T1", "FLAIR"),
}
"""In all but `resect` the scan is real and the echo is simulated from it."""
CARDIAC = GROUPS["plain"] + GROUPS["strained"] + GROUPS["dropout"] + GROUPS["ct"]


_FROM_HEARTS = np.array(
    [0, MYOCARDIUM, LA, LV, RA, RV, AORTA, PULMONARY, 0, 0, 0, 0, 0, LV, RV, LV, RV, 0], np.uint8
)
"""Their walls are painted anew, and their valve planes go to the ventricles."""
_CT_VALVES = {"aortic": (15, -181, 660), "mitral": (29, -162, 648)}
"""In ct/ct.nii.gz, model-labelled."""


def modality(name: str) -> str:
    return "ct" if name in GROUPS["ct"] else "mr"


def load_pair(name: str) -> Pair:
    """A pair of `GROUPS`, as its files pose it."""
    if name in GROUPS["resect"]:
        echo, scan, points = (
            DATA / "resect" / f"Case24-{part}"
            for part in ("US-before.nii.gz", f"{name}.nii.gz", "MRI-beforeUS.tag")
        )
    else:
        echo, points = DATA / "pairs" / name / "echo.nii.gz", DATA / "pairs" / name / "points.csv"
        scan = DATA / ("ct/ct.nii.gz" if modality(name) == "ct" else f"acdc/test/patient{name[2:]}_ED.nii.gz")
    echo_points, scan_points = read_point_pairs(points)
    return Pair(sf.read(echo), sf.read(scan), echo_points.positions, scan_points.positions)


def real_look_pairs(split: str) -> Iterator[Pair]:
    """A pair for each of 60 CAMUS subjects of `train`, or 25 of `test`, made on first use.

    A real patient's 2D views are warped onto a real MR's left ventricle, so the echo has real clutter and
    dropout, and nothing of the MR's grey values. The MRs repeat where there are fewer of them.
    """
    tool, scans = (
        DATA.parent / "tools" / "textured_pair.py",
        sorted((DATA / "acdc" / split).glob("*_ED.nii.gz")),
    )
    subjects = sorted((DATA / "camus" / split).glob("*_4CH_ED.png"))[:60]
    for number, view in enumerate(subjects):
        scan, folder = scans[number % len(scans)], WORK / "real-look" / f"{split}{number:02d}"
        if not (folder / "points.csv").exists():
            labels, stem = str(scan).replace(".nii", "_gt.nii"), str(view).removesuffix("_4CH_ED.png")
            subprocess.run([sys.executable, tool, labels, stem, folder, str(number)], check=True)
        points = (side.positions for side in read_point_pairs(folder / "points.csv"))
        yield Pair(sf.read(folder / "echo.nii.gz"), sf.read(scan), *points)


def whole_hearts() -> Iterator[sf.Image]:
    """The four label maps of data/hearts, numbered as our structures are."""
    for stored in map(sf.read, sorted((DATA / "hearts").glob("*.nii.gz"))):
        yield sf.Image(_FROM_HEARTS.take(stored.volume, mode="clip"), stored.grid)


def whole_heart_pairs(view: str, rng: np.random.Generator, each: int = 5) -> Iterator[Pair]:
    """A simulated CT and transoesophageal echo, `each` times for each of those hearts."""
    for labels in whole_hearts():
        for _ in range(each):
            window = {"half_angle": 39, "flaws": rng.uniform(0, 0.5), "missing_wall": False, "strain": 2}
            yield pair_of(Body.around(labels, rng), "ct", rng, view=view, **window)


def zoomed_on_valve(pair: Pair, valve: str, rng: np.random.Generator) -> Pair:
    """A CT pair of data/pairs, cut to a cone from its probe that ends 25 mm past a valve."""
    centre = fit_rigid(pair.scan_points, pair.echo_points)(_CT_VALVES[valve]) + rng.normal(0, 3, 3)
    axes = Rotation.align_vectors([centre], [(0, 0, 1)])[0].as_matrix() @ rotation(
        (0, 0, rng.uniform(0, np.pi))
    )

    def inside(points):
        x, y, z = (points @ axes).T
        narrow = np.maximum(np.abs(x), np.abs(y)) < np.tan(np.radians(39)) * z
        return narrow & (np.linalg.norm(points, axis=1) < np.linalg.norm(centre) + 25)

    grid, kept = pair.echo.grid, inside(pair.echo_points)
    volume = pair.echo.volume * inside(grid.points()).reshape(grid.shape)
    box = bounding_box(volume > 0, 2)
    return Pair(
        sf.Image(volume[box], grid.cropped(box)), pair.scan, pair.echo_points[kept], pair.scan_points[kept]
    )


def with_slipped_slices(
    pair: Pair, rng: np.random.Generator, share: float, millimetres: float = 10.0
) -> Pair:
    """A `share` of the MR's slices moved within their planes, each by up to `millimetres`."""
    grid, slices = pair.scan.grid, []
    for plane in pair.scan.volume.astype(np.float32):
        angle, length = rng.uniform(0, 2 * np.pi), rng.uniform(0, millimetres) * (rng.uniform() < share)
        slices.append(
            ndimage.shift(
                plane, length * np.array([np.sin(angle), np.cos(angle)]) / grid.step[1::-1], order=1
            )
        )
    return Pair(pair.echo, sf.Image(np.array(slices), grid), pair.echo_points, pair.scan_points)


def posed(pair: Pair, pose: Affine) -> Pair:
    """The pair with the echo's header, and its points, moved."""
    return Pair(with_pose(pair.echo, pose), pair.scan, pose(pair.echo_points), pair.scan_points)


def cropped_unevenly(pair: Pair, rng: np.random.Generator) -> Pair:
    """Up to 15% cut from each side of the scan, so that a box shared with the echo gives nothing away."""
    box = tuple(
        slice(int(n * rng.uniform(0, 0.15)), int(n * rng.uniform(0.85, 1))) for n in pair.scan.grid.shape
    )
    scan = sf.Image(pair.scan.volume[box], pair.scan.grid.cropped(box))
    return Pair(pair.echo, scan, pair.echo_points, pair.scan_points)


def on_coarse_grid(pair: Pair, step: float = 1.0) -> Pair:
    """The scan as a clinical MR is stored: along the patient's axes, and padded with zeros."""
    low, high = pair.scan.grid.corners.min(axis=0), pair.scan.grid.corners.max(axis=0)
    grid = sf.Grid(tuple((high - low) // step + 1), (step,) * 3, low)
    scan = sf.Image(resample(pair.scan.volume, pair.scan.grid, grid), grid)
    return Pair(pair.echo, scan, pair.echo_points, pair.scan_points)


def with_brain_shift(pair: Pair, rng: np.random.Generator, millimetres: float = 4.0) -> Pair:
    """The scan with a smooth bulge, 15 mm in standard deviation, near the landmarks."""
    centre, push = pair.scan_points.mean(axis=0) + 8 * random_rotation(rng)[0], random_rotation(rng)[0]

    def bulge(points: np.ndarray) -> np.ndarray:
        return millimetres * push * np.exp(-((points - centre) ** 2).sum(axis=1, keepdims=True) / (2 * 15**2))

    grid, moved = pair.scan.grid, pair.scan_points
    for _ in range(20):
        moved = pair.scan_points - bulge(moved)
    volume = resample(pair.scan.volume, grid, grid, lambda points: points + bulge(points), outside=None)
    return Pair(pair.echo, sf.Image(volume, grid), pair.echo_points, moved)


def near_starts(name: str, count: int, seed: int = 0) -> list[Pair]:
    """A heart starts 10 to 20° and 5 to 12 mm off; the brain 5 to 10° and 5 to 10 mm, with its MR cropped."""
    pair, rng = load_pair(name), np.random.default_rng([seed, *name.encode()])
    points = pair.echo_points, pair.scan_points
    if name in GROUPS["resect"]:
        return [
            posed(cropped_unevenly(pair, rng), near_start(*points, rng, (5, 10), (5, 10)))
            for _ in range(count)
        ]
    return [posed(pair, near_start(*points, rng)) for _ in range(count)]
