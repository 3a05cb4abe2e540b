"""From a rough pose to a deformation: search, rank the likely poses, refine and deform the best, judge it."""

from functools import partial

from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.registration.blocks import trimmed_rigid_fit
from sonofuse.registration.deformation import Stiffness, fit_deformation
from sonofuse.registration.rigid import refine_rigid
from sonofuse.registration.unlearned import evidence
from sonofuse.registration.unlearned.methods import RECIPES, SURVEY, Method
from sonofuse.registration.unlearned.scene import COARSE, FINE, Scene
from sonofuse.registration.unlearned.search import likely_poses, match_each_block
from sonofuse.registration.verdict import Alignment

_CANDIDATES = 5
_SHIFTS = 2  # voxels that a block may move in a discrete search
_KNOTS, _BENDING, _STRETCHING = 0.3, 0.01, 0.3  # with the size of the echo as the unit of length
_ECHO_FIRMNESS = 5.0  # two echoes score higher, so their shadows and speckle pull harder


@own_threads
def align(
    method: str, echo: Image, scan: Image, start: Affine, *, rigid: bool, scan_is_echo: bool
) -> Alignment:
    """Register two volumes by one of `METHODS`. `start` maps points of the echo roughly to the scan."""
    scene = Scene.of(echo, scan, start, scan_is_echo)
    poses = [] if scene is None else likely_poses(scene, start, _CANDIDATES)
    if scene is None or not poses:
        return Alignment(method, start, start, (evidence.overlap(0.0),))
    candidates = thread_map(partial(_scored, scene), [start, *poses])
    recipe, (_, pose) = RECIPES[method], max(candidates, key=lambda candidate: candidate[0])
    starts = [pose, _discrete_fit(scene, recipe, pose)] if recipe.discrete else [pose]
    levels = thread_map(lambda level: recipe.level(scene, level, pose), [COARSE, FINE])
    pose = max((refine_rigid(levels[-1], rough) for rough in starts), key=levels[-1].overlap(pose).score)
    transform: Transform = pose
    if not rigid:
        firmness = _ECHO_FIRMNESS if scan_is_echo else 1.0
        stiffness = Stiffness(
            _KNOTS * scene.size, firmness * _BENDING * scene.size**2, firmness * _STRETCHING
        )
        transform = Chain((fit_deformation(levels, pose, scene.echoes[FINE].grid, stiffness), pose))
    return Alignment(method, pose, transform, evidence.checks(scene, pose, transform, candidates))


def _scored(scene: Scene, pose: Affine) -> tuple[float, Affine]:
    """The best pose near one, and a score that a chance match over a small overlap cannot win."""
    level = SURVEY.level(scene, COARSE, pose)
    pose = refine_rigid(level, pose, iterations=12)
    match = level.overlap(pose)
    return match.score(pose) * (len(match.points) / max(len(level.points), 1)) ** 0.75, pose


def _discrete_fit(scene: Scene, method: Method, pose: Affine) -> Affine:
    """The pose that best explains where the clearer half of the echo's blocks match."""
    centres, matches = match_each_block(scene, method, pose, _SHIFTS)
    half = len(centres) // 2
    return trimmed_rigid_fit(centres[:half], matches[:half]) if half >= 6 else pose
