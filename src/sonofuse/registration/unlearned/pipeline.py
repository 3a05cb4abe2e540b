"""From a rough pose to a deformation: search, refine the likely poses, deform the best, and judge it."""

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.registration.blocks import trimmed_rigid_fit
from sonofuse.registration.deformation import Stiffness, fit_deformation
from sonofuse.registration.rigid import refine_rigid
from sonofuse.registration.unlearned import evidence
from sonofuse.registration.unlearned.methods import RECIPES, Method, describe
from sonofuse.registration.unlearned.scene import FINE, MEDIUM, Scene
from sonofuse.registration.unlearned.search import block_displacements, likely_poses
from sonofuse.registration.verdict import Alignment

_CANDIDATES = 5
_SHIFTS = 2  # voxels that a block may move in a discrete search
STIFF = [0.3, 0.01, 1.0]


@own_threads
def align(
    method: str, echo: Image, scan: Image, start: Affine, *, rigid: bool, scan_is_echo: bool
) -> Alignment:
    """Register two volumes by one of `METHODS`. `start` maps points of the echo roughly to the scan."""
    scene = Scene.of(echo, scan, start, scan_is_echo)
    poses = [] if scene is None else likely_poses(scene, start, _CANDIDATES)
    if scene is None or not poses:
        return Alignment(method, start, start, (evidence.overlap(0.0),))
    recipe = RECIPES[method]
    ranked = sorted(
        thread_map(lambda pose: _refined(scene, recipe, pose), [start, *poses]), key=lambda r: -r[0]
    )
    pose = ranked[0][1]
    fine = recipe.level(scene, FINE, pose)
    pose = refine_rigid(fine, pose)
    transform: Transform = pose
    if not rigid:
        stiffness = Stiffness(STIFF[0] * scene.size, STIFF[1] * scene.size**2, STIFF[2])
        levels = [recipe.level(scene, MEDIUM, pose), fine]
        transform = Chain((fit_deformation(levels, pose, scene.echoes[FINE].grid, stiffness), pose))
    return Alignment(method, pose, transform, evidence.checks(scene, method, pose, transform, ranked))


def _refined(scene: Scene, method: Method, pose: Affine) -> tuple[float, Affine]:
    """The best pose near one, and a score by which poses of different overlap compare."""
    if method.discrete:
        echo = describe(scene.echoes[MEDIUM], method.echo)
        scan = describe(scene.scan_at(MEDIUM, pose, _SHIFTS), method.scan)
        centres, moves = block_displacements(echo, scan, _SHIFTS)
        if len(centres) >= 6:
            pose = pose @ trimmed_rigid_fit(centres, centres + moves)
    level = method.level(scene, MEDIUM, pose)
    pose = refine_rigid(level, pose, iterations=15)
    match = level.overlap(pose)
    return match.score(pose) * np.sqrt(len(match.points) / max(len(level.points), 1)), pose
