"""CT and cine MR scanners."""

from functools import partial

import numpy as np

from sonofuse.anatomy.structures import LV, RV
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, random_rotation, rotation
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.canvas import LABELS, LEAFLETS, LEFT_BLOOD, RIGHT_BLOOD, Material, table
from sonofuse.simulation.fields import smooth_noise

_MUSCLES = (Material.MYOCARDIUM, Material.THIN_WALL, Material.ANNULUS, Material.LV_MUSCLE, Material.RV_MUSCLE)
_FATS = (Material.FAT, Material.INNER_FAT, Material.HEART_FAT)


def scan_ct(body: Body, rng: np.random.Generator, spacing: float = 1.2) -> Acquisition:
    """An axial CT in Hounsfield units, with contrast that fills the right heart unevenly or not at all."""
    u = rng.uniform
    extent = np.array([*[u(2.6, 4.4)] * 2, u(2, 3.8)]) * max(body.pose.size, 50)
    size = (extent / spacing).astype(int)
    grid = Grid(tuple(size), (spacing,) * 3, -extent / 2 + rng.normal((-15, 12, 12), 10))
    placement = Affine.from_linear(body.patient_axes, body.pose.centre)
    tissues = body.tissues_on(grid, placement)
    left, muscle = u(190, 650), u(50, 130)
    right = left * u(0.75, 1.3) if u() < 0.5 else u(muscle, left)
    units = table(
        {
            Material.AIR: -1000,
            Material.LUNG: u(-900, -650),
            _FATS: u(-120, -60),
            Material.PERICARDIUM: u(-80, 30),
            Material.BONE: u(200, 800),
            Material.LIVER: u(40, 130),
            Material.SPLEEN: u(50, 220),
            Material.GUT_CONTENT: u(0, 60) if u() < 0.8 else u(100, 600),
            _MUSCLES: muscle,
            Material.LV_MESH: muscle + u(0.3, 0.9) * (left - muscle),
            Material.RV_MESH: muscle + u(0.3, 0.9) * (right - muscle),
            LEAFLETS: u(0.45, 1) * left,
            Material.RV_LEAFLET: u(0.8, 1) * right,
            Material.CALCIUM: u(700, 1600),
            LEFT_BLOOD: left,
            RIGHT_BLOOD: right,
            (Material.RA, Material.CAVA): right * u(0.9, 1.5),
        },
        default=u(35, 65),
    )
    unevenness = table(
        {Material.RV: u(0, 0.2) * right, (Material.RA, Material.CAVA): u(0, 0.5) * right, Material.BONE: 180},
        u(5, 20),
    )
    voxels = units[tissues] + unevenness[tissues] * smooth_noise(grid, u(5, 16), rng)
    voxels += u(10, 70) * rng.standard_normal(grid.shape, np.float32)
    voxels = gaussian(voxels, np.array([u(0.6, 1.8), 0.8, 0.8]) * u(0.8, 1.4) / spacing)
    image = Image(np.clip(voxels, -1024, 3071).astype(np.int16), grid, modality="ct")
    return Acquisition.from_tissues(body, image, tissues, placement, placement)


def scan_mr(
    body: Body, rng: np.random.Generator, spacing: float = 1.5, *, late: bool = False, long_axes: int = 0
) -> Acquisition:
    """A bright-blood cine stack, or a `late` enhancement, with up to three `long_axes` as its companions."""
    grid, placement = _plan_stack(body, rng, spacing)
    excite = partial(_excite, body, late, int(rng.integers(1 << 32)), rng.uniform(0, 2.2), rng)
    voxels, tissues = excite(grid, placement)
    companions = []
    for angle in rng.normal((-0.45, 1.6, 0.6), 0.2)[:long_axes]:
        plane = Grid((*grid.size[:2], 1), (spacing, spacing, 7), np.array([*grid.origin[:2], 0]))
        turn = rotation((0, 0, angle)) @ rotation(rng.normal((np.pi / 2, 0, 0), 0.06))
        own = body.pose.frame @ Affine.from_linear(turn, rng.normal(0, 2.5, 3))
        companions.append(Image(excite(plane, own)[0], plane.moved((placement.inverse() @ own).matrix)))
    image = Image(voxels, grid, modality="mr", companions=tuple(companions))
    return Acquisition.from_tissues(body, image, tissues, placement, placement)


def _excite(
    body: Body,
    late: bool,
    sequence: int,
    breathing: float,
    rng: np.random.Generator,
    grid: Grid,
    placement: Affine,
) -> tuple[np.ndarray, np.ndarray]:
    """Voxels, and the tissues that would be traced. Each thick slice is a breath-hold, and so a little shifted.

    `sequence` seeds the contrast, which all of a study's series share.
    """
    spacing, layers, contrast = grid.step[0], 3 if grid.step[2] > 4 else 1, np.random.default_rng(sequence)
    thickness = min(grid.step[2], 10) * rng.uniform(0.5, 1)
    slabs = []
    for height in grid.origin[2] + grid.step[2] * np.arange(grid.size[2]) if layers > 1 else ():
        shift = rng.normal(0, breathing, 2) * (3 if rng.uniform() < 0.05 else 1)
        origin = np.array([*(grid.origin[:2] + shift), height - thickness / 3])
        slabs.append(Grid((*grid.size[:2], layers), (spacing, spacing, thickness / 3), origin))
    tissues = np.concatenate([body.tissues_on(slab, placement) for slab in slabs or [grid]])
    along = placement.linear.T @ body.pose.axes[:, 2] / body.pose.size
    z, y, x = (grid.origin[a] + grid.step[a] * np.arange(grid.size[a], dtype=np.float32) for a in (2, 1, 0))
    depth = 0.3 - (along[2] * z[:, None, None] + along[1] * y[:, None] + along[0] * x)
    stagnation = np.clip(contrast.uniform(0, 0.55) * depth + rng.normal(0, 0.06, (len(z), 1, 1)), -0.2, 0.65)
    stagnation = stagnation.astype(np.float32).repeat(layers, axis=0)
    layered = Grid(tissues.shape[::-1], (spacing, spacing, grid.step[2] / layers))
    blur, noise, gamma = contrast.uniform((0.5, 0.005, 0.8), (1.3, 0.12 if late else 0.04, 1.25))
    signal = (
        _late_signal(tissues, layered, contrast)
        if late
        else _cine_signal(tissues, layered, stagnation, contrast)
    )
    signal = signal.reshape(-1, layers, *grid.shape[1:]).mean(axis=1)
    signal = gaussian(signal, np.array([0, 1, 1]) * blur / spacing)
    signal *= np.exp(_coil_gain(grid, rng) + rng.normal(0, 0.04, (len(signal), 1, 1))).astype(np.float32)
    real, imaginary = float(noise) * rng.standard_normal((2, *grid.shape), np.float32)
    # Clinicians outline a cavity wherever part of the slice's thickness shows it.
    drawn = tissues[layers // 2 :: layers]
    for layer in range(layers):
        for cavity, walls in (LV, (Material.MYOCARDIUM,)), (RV, (Material.THIN_WALL,)):
            shown = (LABELS[tissues[layer::layers]] == cavity) & np.isin(drawn, walls)
            drawn = np.where(shown, tissues[layer::layers], drawn)
    return (300 * np.hypot(signal + real, imaginary) ** float(gamma)).astype(np.int16), drawn


def _plan_stack(body: Body, rng: np.random.Generator, spacing: float) -> tuple[Grid, Affine]:
    """Mostly a short-axis stack from apex to base; otherwise slices at any angle through the whole heart."""
    pose, u = body.pose, rng.uniform
    apex, base = pose.frame.inverse()(body.landmarks[:2])[:, 2]
    pitch = rng.choice((u(5, 10.5), 10, u(11, 19)), p=(0.4, 0.48, 0.12))
    if u() < 0.8:
        axes = pose.axes @ rotation(rng.normal(0, 0.08, 3) * (1, 1, 0)) @ rotation((0, 0, u(0, 2 * np.pi)))
        top = base - pitch * u(0.1, 1.1) if u() < 0.62 else base + u(-5, 30)
        bottom = apex + u(-14, 8)
    else:
        axes, top, bottom = random_rotation(rng), u(0.8, 1.5) * pose.size, -u(0.8, 1.5) * pose.size
        pitch = max(spacing, 2.0) if u() < 0.4 else u(5, 8)
    count, width = max(4, round((top - bottom) / pitch) + 1), int(u(250, 320) / spacing)
    origin = np.array([*(rng.normal(0, 12, 2) - width * spacing / 2), top - (count - 1) * pitch])
    return Grid((width, width, count), (spacing, spacing, pitch), origin), Affine.from_linear(
        axes, pose.centre
    )


def _cine_signal(
    tissues: np.ndarray, grid: Grid, stagnation: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`stagnation` is the share of its contrast with muscle that blood loses: most where it is slow, at the apex."""
    u = rng.uniform
    muscle, fat = u(0.14, 0.5), u(0.45, 1.7)
    levels = table(
        {
            Material.AIR: 0,
            Material.LUNG: u(0.01, 0.12),
            Material.FAT: fat,
            Material.INNER_FAT: fat * u(0.4, 1),
            Material.HEART_FAT: fat * u(0.5, 1),
            Material.PERICARDIUM: u(0.05, 0.5) if u() < 0.75 else u(0.5, 1.4),
            Material.BONE: u(0.05, 0.5),
            Material.MUSCLE: muscle * u(0.6, 1.1),
            Material.LIVER: muscle * u(0.8, 1.6),
            Material.SPLEEN: u(0.25, 0.8),
            Material.GUT: muscle * u(0.7, 1.4),
            Material.GUT_CONTENT: u(0.2, 1.8),
            _MUSCLES: muscle,
            (Material.LV_MUSCLE, Material.RV_MUSCLE): muscle + u(-0.03, 0.17),
            Material.LV_MESH: muscle + u(0.0, 0.5) * (1 - muscle),
            Material.RV_MESH: muscle + u(0.15, 0.7) * (1 - muscle),
            LEAFLETS: u(0.6, 1),
            Material.CALCIUM: 0.1,
            LEFT_BLOOD: 1,
            RIGHT_BLOOD: u(0.7, 1.12),
            Material.VESSEL: u(0.7, 1.5),
        }
    )
    rough = table(
        {
            (Material.INNER_FAT, Material.GUT_CONTENT, Material.BONE, Material.LUNG, Material.MUSCLE): u(
                0.1, 0.45
            )
        },
        u(0.02, 0.1),
    )
    rough[[Material.LV_MESH, Material.RV_MESH, Material.LV, Material.RV]] = u(
        (0.1, 0.1, 0.02, 0.03), (0.35, 0.35, 0.13, 0.17)
    )
    signal = levels[tissues] * np.exp(rough[tissues] * smooth_noise(grid, u(4, 12), rng))
    cavities = np.isin(LABELS, (LV, RV)).astype(np.float32)
    signal -= cavities[tissues] * stagnation * (signal - muscle)
    # Fat and water cancel where they share a voxel, which outlines every organ in black.
    fatty = gaussian(table({_FATS: 1})[tissues], np.array([0, 1, 1]) * 1.1 / grid.step[0])
    return signal * (1 - u(0, 0.9) * 4 * fatty * (1 - fatty))


def _late_signal(tissues: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Sound muscle is nulled. Scar, which spreads from the cavity's side, is as bright as blood or brighter."""
    u = rng.uniform
    muscle = u(0.03, 0.45)
    levels = rng.uniform(0.2, 0.8, len(Material)).astype(np.float32)
    for materials, level in (
        ((Material.AIR, Material.LUNG), u(0, 0.2)),
        (_FATS, u(0.3, 2)),
        (_MUSCLES, muscle),
        ((Material.THIN_WALL, Material.ANNULUS, Material.LV_MESH, Material.RV_MESH), u(muscle, 1)),
        ((*LEFT_BLOOD, *RIGHT_BLOOD, *LEAFLETS), 1),
    ):
        levels[list(materials)] = level
    inward = gaussian(LABELS[tissues] == LV, 4 / grid.step[::-1])
    scar = np.clip(2 * (smooth_noise(grid, u(30, 60), rng) + u(1, 5) * inward - u(0.7, 2.5)), 0, 1)
    signal = levels[tissues] + (tissues == Material.MYOCARDIUM) * scar * np.float32(u(0.8, 1.7) - muscle)
    return signal * np.exp(u(0.03, 0.15) * smooth_noise(grid, u(5, 14), rng))


def _coil_gain(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.05, 0.4) * smooth_noise(grid, rng.uniform(80, 160), rng)
