"""The simulated images that the bundled models learn from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from loky import ProcessPoolExecutor

from sonofuse.anatomy.pose import organ_landmarks, organ_pose
from sonofuse.anatomy.structures import LV, ROLES
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import thread_count
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import resample, resample_labels
from sonofuse.filters.slices import Study
from sonofuse.models.forest.examples import Example
from sonofuse.models.network.frame import sector_unit
from sonofuse.models.preprocessing import Preprocessed
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.canvas import LABELS
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.negatives import negative_echo
from sonofuse.simulation.planes import PLANE_SPACING, apical_views
from sonofuse.simulation.probe import FROM_OESOPHAGUS, VIEWS, ZOOMED
from sonofuse.simulation.proportions import Proportions
from sonofuse.simulation.scans import scan_ct, scan_mr

RESOLUTION, FLAT_RESOLUTION = 2.0, 1.2  # in mm, and in sector units
_SPACING, _ZOOMED_SPACING = 1.8, 1.1  # mm: simulating any finer would be lost at the working resolution
_HEART = Grid((94, 78, 98), (1 / 31,) * 3, np.array([-1.05, -1.25, -1.15]))  # in organ sizes


def draw[Drawn](simulate: Callable[[np.random.Generator], Drawn], stream: int, count: int) -> list[Drawn]:
    """In processes, because painting a subject is mostly Python."""
    generators = (np.random.default_rng([stream, seed]) for seed in range(count))
    alone = dict.fromkeys(("SONOFUSE_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with ProcessPoolExecutor(thread_count(), env=alone) as pool:
        return list(pool.map(simulate, generators, chunksize=8))


def echo_example(rng: np.random.Generator) -> Example:
    """Of any view. Some are cropped, as exports often are."""
    body, view = Body.draw(rng), str(rng.choice(list(VIEWS), p=list(VIEWS.values())))
    seen = scan_echo(body, rng, _ZOOMED_SPACING if view in ZOOMED else _SPACING, view=view)
    near = 0.33 if view in FROM_OESOPHAGUS else 0.13  # a black atrium passes for the surround
    cuts = rng.uniform(0, ((near, 0.1), (0.25, 0.25), (0.25, 0.25))) * (
        rng.uniform() < np.c_[[0.5, 0.15, 0.15]]
    )
    box = tuple(
        slice(int(n * first), n - int(n * last))
        for n, (first, last) in zip(seen.image.grid.shape, cuts, strict=True)
    )
    return _example(body, seen, Image(seen.image.volume[box], seen.image.grid.cropped(box)))


def ct_example(rng: np.random.Generator) -> Example:
    """Some are windowed, or clipped at water."""
    body = Body.draw(rng)
    seen = scan_ct(body, rng, _SPACING)
    low = rng.choice((-1024, 0, int(rng.uniform(-300, 0))), p=(0.65, 0.22, 0.13))
    high = int(rng.uniform(300, 1000)) if low > -1024 and rng.uniform() < 0.5 else None
    return _example(body, seen, Image(seen.image.volume.clip(low, high), seen.image.grid))


def mr_example(rng: np.random.Generator) -> Example:
    """Within a close stack the labels are the slices' own, which moved with them."""
    body = Body.draw(rng, Proportions.draw(rng, in_systole=0.4))
    long_axes = int(rng.integers(1, 4)) if rng.uniform() < 0.2 else 0
    seen = scan_mr(body, rng, _SPACING, late=rng.uniform() < 0.15, long_axes=long_axes)
    study = Study.from_image(seen.image) if long_axes else None
    example, traced = (
        _example(body, seen, study.joined(seen.pose.centre) if study else seen.image),
        seen.labels,
    )
    if study or traced.grid.step[2] > 11:
        return example
    in_stack = resample(np.ones(traced.grid.shape, bool), traced.grid, example.grid, nearest=True) > 0
    regions = resample_labels(traced.volume, traced.grid, example.grid)
    return replace(example, regions=np.where(in_stack, regions, example.regions))


def echo_negative(rng: np.random.Generator) -> Preprocessed:
    return Preprocessed.from_image(negative_echo(rng, _SPACING), RESOLUTION)


def flat_examples(rng: np.random.Generator) -> list[Example]:
    examples = []
    for image, labels in apical_views(rng):
        seen, grid = _in_sector_units(image)
        pose = organ_pose(labels, grid, ROLES)
        examples.append(Example(seen, labels, grid, pose, organ_landmarks(labels == LV, grid, pose)))
    return examples


def flat_negative(rng: np.random.Generator) -> Preprocessed:
    """No heart, or a heart from another window than the apex."""
    if rng.uniform() < 0.5:
        return _in_sector_units(negative_echo(rng, PLANE_SPACING, flat=True))[0]
    return _in_sector_units(
        scan_echo(Body.draw(rng), rng, PLANE_SPACING, view="parasternal", flat=True).image
    )[0]


def _example(body: Body, seen: Acquisition, image: Image) -> Example:
    """With labels of the whole heart, in view or not."""
    grid = _HEART.moved(Affine.from_linear(seen.pose.axes * max(seen.pose.size, 54), seen.pose.centre).matrix)
    regions = LABELS[body.tissues_on(grid, seen.to_body)]
    return Example(Preprocessed.from_image(image, RESOLUTION), regions, grid, seen.pose, seen.landmarks)


def _in_sector_units(image: Image) -> tuple[Preprocessed, Grid]:
    grid = Grid(image.grid.size, tuple(image.grid.step[:2] / sector_unit(image)))
    return Preprocessed.from_image(Image(image.volume, grid), FLAT_RESOLUTION), grid
