"""A procedural heart, in the millimetres of an adult.

The origin is the middle of the left ventricle's base. The z axis runs from the apex towards the atria, the x axis
towards the right ventricle and the y axis towards the anterior wall.
"""

import numpy as np

from sonofuse.simulation import vessels
from sonofuse.simulation.canvas import Canvas, Material
from sonofuse.simulation.proportions import Proportions
from sonofuse.simulation.valves import Valve, Valves
from sonofuse.simulation.ventricles import Cup, paint_muscles


def paint_heart(canvas: Canvas, heart: Proportions, rng: np.random.Generator) -> Valves:
    """From the outside in. Each chamber, with its wall, presses into those that were painted before it."""
    u, left, right = rng.uniform, Cup.left(heart, rng), Cup.right(heart, rng)
    valves = Valves.draw(heart, right[0].top[2], rng)
    atria = [vessels.right_atrium(heart, valves, rng), vessels.left_atrium(heart, valves, rng)]
    trunk, aorta = vessels.pulmonary_artery(valves, rng), vessels.aorta(valves, rng)
    funnel = _infundibulum(right[-1], valves.pulmonary)
    thin, fat = u(1.2, 4), u(0, 5) * (u() < 0.7)
    sac = u(1, 2.5) if u() < 0.92 else u(3, 12)  # an effusion
    for tissue, margin in (Material.PERICARDIUM, fat + sac), (Material.HEART_FAT, fat):
        left.paint(canvas, tissue, heart.wall + margin / 2, apex=u(3, 6) + margin)
        for lobe in right:
            lobe.paint(canvas, tissue, thin + margin + 0.6 * fat, apex=thin + margin + 2 * fat)
        for part in funnel, *(pool[-1] for pool in (*atria, trunk, aorta)):
            part.paint(canvas, tissue, 2.5 + margin)
    _paint_grooves(canvas, heart, rng)

    for pool in (*atria, trunk):
        _paint_pool(canvas, pool, u(1.8, 3.5))
    for lobe in right:
        lobe.paint(canvas, Material.THIN_WALL, thin, apex=thin, shift=(0, 0, u(1.5, 4)))
    funnel.paint(canvas, Material.THIN_WALL, thin, over=set(Material) - {Material.PULMONARY})
    for tissue, mesh in (Material.RV_MESH, 0), (Material.RV, u()):
        for lobe in right:
            lobe.paint(canvas, tissue, -2.5 * mesh, apex=-30 * mesh)
    funnel.paint(canvas, Material.RV)
    above, _, _, height = canvas.around(
        valves.pulmonary.centre, 1.3 * valves.pulmonary.radius, valves.pulmonary.axes
    )
    above[(height > 0) & (above == Material.RV)] = Material.PULMONARY

    septal = heart.wall * u(-0.05, 0.3), heart.wall * rng.normal(0, 0.08), u(-2, 3)
    left.paint(canvas, Material.MYOCARDIUM, heart.wall, apex=u(0.4, 1) * heart.wall, shift=septal)
    # Trabeculae too fine to resolve line the cavity, most thickly on the free wall and at the apex.
    mesh = u(0.15, 1) ** 1.5 * 0.14 * heart.radius
    left.paint(canvas, Material.LV_MESH)
    left.paint(canvas, Material.LV, -mesh, apex=-u(1, 4) * mesh, shift=(0.6 * mesh, 0, 0))
    paint_muscles(canvas, left, right, rng)
    _paint_pool(canvas, aorta, u(2, 3.5))
    valves.paint(canvas, heart.contraction, rng)
    return valves


def _infundibulum(outflow: Cup, valve: Valve) -> vessels.Tube:
    path = np.array([outflow.top - (0, 0, 24), valve.along(-12), valve.centre])
    return vessels.Tube(Material.RV, path, valve.radius * np.array([1.15, 1.1, 1]))


def _paint_pool(canvas: Canvas, pool: vessels.Pool, wall: float) -> None:
    for part in pool:
        part.paint(canvas, Material.THIN_WALL, wall)
    for part in pool:
        part.paint(canvas, part.blood)


def _paint_grooves(canvas: Canvas, heart: Proportions, rng: np.random.Generator) -> None:
    """Fat gathers between the ventricles, around the base and over the apex."""
    outer, tip = heart.outer, -heart.length
    for side in 1, -1:
        top = (0.25 * outer, side * 1.05 * outer, 0)
        canvas.rod(Material.HEART_FAT, top, (0.2 * outer, side * 0.65 * outer, tip), rng.uniform(3, 11))
    canvas.ellipsoid(Material.HEART_FAT, (0, 0, 2), (outer + rng.uniform(0, 8),) * 2 + (rng.uniform(6, 16),))
    canvas.ellipsoid(Material.HEART_FAT, (outer + 12, 5, 0), (0.5 * heart.rv_width + 20, outer + 10, 16))
    canvas.ellipsoid(Material.HEART_FAT, (*rng.normal(4, 6, 2), tip + 4), rng.uniform(8, 28, 3))
