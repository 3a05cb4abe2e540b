"""Training an edge model on the user's labelled images."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonofuse.anatomy.pose import organ_landmarks, organ_pose, organ_roles
from sonofuse.anatomy.structures import LANDMARKS, Roles, label_numbers
from sonofuse.core.cluster import cluster_executor
from sonofuse.core.errors import InputError, numerals
from sonofuse.core.grid import Grid, bounding_box
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.points import PointSet
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.provenance import provenance_of
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, Spacing, read_image, read_labels, require_contrast
from sonofuse.io.outputs import check_file
from sonofuse.io.points import read_points
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import Row, read_table
from sonofuse.models.forest.examples import Example, dilate_cavity
from sonofuse.models.forest.forest import MAX_REGIONS
from sonofuse.models.forest.training import Effort, Task, train_model
from sonofuse.models.model import Model
from sonofuse.models.preprocessing import Preprocessed

_VOXELS_ACROSS = {2: 72, 3: 32}  # an organ's size in working voxels, unless a resolution is given
_FINEST = {2: 400, 3: 64}
_MOST_LANDMARKS = 32


class _Case(NamedTuple):
    row: Row
    labels: Image
    """Cropped to what is labelled."""
    landmarks: PointSet | None


@own_threads
def train(
    manifest: FilePath,
    *,
    out: FilePath | None = None,
    labels: Sequence[int] | str | None = None,
    dilate: float = 0.0,
    resolution: float | None = None,
    effort: float = 1.0,
    seed: int = 0,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Model:
    """Train an edge model on labelled images of one organ, 2D or 3D.

    Parameters
    ----------
    manifest : path
        A CSV with the columns image, labels and, optionally, landmarks: paths relative to it.
    out : path, optional
        The model file to write.
    labels : sequence of int or str, optional
        The labels whose boundaries are edges, such as 1,2,3 or lv,rv. By default, all.
    dilate : float, optional
        Grow the innermost label by this many mm first. Cavities drawn on echo are smaller than on CT or MR.
    resolution : float, optional
        The working resolution in mm, by default a 32nd of the organ's size (in 2D, a 72nd). Lower is slower.
    effort : float, optional
        Scales the length of the training. Raising it helps only with many images.
    seed : int, optional
        The same seed gives the same model.
    series, phase, spacing, third_axis : optional
        As for `read`, for every image.
    scheduler : str, optional
        The address of a Dask scheduler, or its scheduler file. Its workers grow the trees.
    executor : concurrent.futures.Executor, optional
        Grows the trees of each forest, in place of this process's threads.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If a row cannot be used, or the images are not all of one kind.

    References
    ----------
    Oktay et al. Structured Decision Forests for Multi-modal Ultrasound Image Registration. MICCAI 2015.

    Examples
    --------
    This is cut short to run in seconds. A usable model needs 20 images or more, and the default effort.

    >>> manifest = sf.simulate("mr", "hearts", count=2)
    >>> sf.train(manifest, effort=0.01, resolution=4).labels
    (1, 2, 3, 4, 5, 6, 7)
    """
    rows = read_table(manifest, ("image", "labels"))
    if not (0 <= dilate < 100 and 0.01 <= effort <= 20 and seed >= 0):
        raise InputError(
            None,
            "An option is out of range",
            "dilate must be from 0 to 100, effort from 0.01 to 20, and seed 0 or more.",
        )
    files = [
        row.path(column) for row in rows for column in ("image", "labels", "landmarks") if row.get(column)
    ]
    if out is not None:
        check_file(out, manifest, *files)

    def image_of(row: Row) -> Image:
        return read_image(
            row.path("image"), series=series, phase=phase, spacing=spacing, third_axis=third_axis
        )

    progress("Reading", 0)
    cases = thread_map(lambda row: _read_case(row, image_of, own_grid=spacing is not None), rows)
    values, edged = _choose_labels(cases, labels, manifest)
    names = _landmark_names(cases)
    regions = [_renumbered(case.labels.volume, values) for case in cases]
    roles = Counter(map(organ_roles, regions)).most_common(1)[0][0]
    grids = [case.labels.grid for case in cases]
    _require_alike(cases, regions, roles, values)
    size = np.median(
        [organ_pose(region, grid, roles).size for region, grid in zip(regions, grids, strict=True)]
    )
    step = float(size / _VOXELS_ACROSS[grids[0].ndim] if resolution is None else resolution)
    if not size / _FINEST[grids[0].ndim] <= step <= size / 8:
        raise InputError(
            None,
            f"The resolution must be from {size / _FINEST[grids[0].ndim]:.2g} to {size / 8:.2g} for this organ",
            f"Give one in that range, not {step:g}.",
        )

    def example(index: int) -> Example:
        case, grid = cases[index], grids[index]
        region = dilate_cavity(regions[index], grid, roles.cavity, dilate)
        pose = organ_pose(region, grid, roles)
        if given := case.landmarks:
            landmarks = given.positions[[given.names.index(name) for name in names]]
        else:
            landmarks = organ_landmarks(region == roles.cavity, grid, pose)
        return Example(Preprocessed.from_image(image_of(case.row), step), region, grid, pose, landmarks)

    task = Task(values, edged, roles, names or LANDMARKS, step, mirror=not names)
    with cluster_executor(scheduler) as cluster:
        examples = thread_map(example, np.random.default_rng(seed).permutation(len(cases)).tolist())
        budget = Effort().scaled(effort)
        model = train_model(examples, task, budget, seed, cluster or executor, part(progress, 0.05, 1))
    model = replace(model, provenance=provenance_of(manifest, *files))
    if out is not None:
        model.save(out)
    return model


def _read_case(row: Row, image_of: Callable[[Row], Image], own_grid: bool) -> _Case:
    with row.blamed():
        image, labels = image_of(row), read_labels(row.path("labels"))
        require_contrast(image)
        if max(image.frames, labels.frames) > 1:
            raise InputError(image.name, "or its labels are a sequence", "Train on single frames.")
        if labels.grid.size == image.grid.size and (own_grid or labels.grid.spacing is None):
            labels = replace(labels, grid=image.grid)
        volume = read_labels(labels, image.grid).volume
        if not volume.any():
            raise InputError(
                labels.name, "labels nothing inside its image", "Check that they belong together."
            )
        landmarks = read_points(path) if (path := row.optional_path("landmarks")) else None
    if landmarks is not None:
        numbers = tuple(str(number + 1) for number in range(len(landmarks)))
        names = tuple(name.lower() for name in landmarks.names)
        landmarks = replace(landmarks, names=names if len(set(names)) == len(landmarks) else numbers)
    box = bounding_box(volume, [2 + (span.stop - span.start) // 5 for span in bounding_box(volume)])
    return _Case(row, Image(volume[box].copy(), image.grid.cropped(box)), landmarks)


def _choose_labels(
    cases: list[_Case], wanted: Sequence[int] | str | None, manifest: FilePath
) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """The labels to learn, and which of them make edges. Those that make none still give context, if few."""
    present = sorted({int(value) for case in cases for value in np.unique(case.labels.volume)} - {0})
    chosen = present if wanted is None else sorted(set(label_numbers(wanted)))
    if not set(chosen) <= set(present):
        raise InputError(
            manifest, "does not hold all of the labels {}", f"Choose from {numerals(present)}.", wanted
        )
    if len(chosen) > MAX_REGIONS:
        raise InputError(
            manifest,
            f"has {len(chosen):d} labels, over the limit of {MAX_REGIONS}",
            "Choose some with --labels.",
        )
    values = present if len(present) <= MAX_REGIONS else chosen
    return tuple(values), tuple(value in chosen for value in values)


def _renumbered(volume: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    return np.select([volume == value for value in values], list(range(1, len(values) + 1))).astype(np.uint8)


def _landmark_names(cases: list[_Case]) -> tuple[str, ...]:
    names = [case.landmarks.names if case.landmarks else () for case in cases]
    for case, own in zip(cases, names, strict=True):
        if sorted(own) != sorted(names[0]) or len(own) > _MOST_LANDMARKS:
            raise case.row.error(
                "its landmarks ({}) differ from the first row's",
                f"Give every row the same ones, at most {_MOST_LANDMARKS}, or give none.",
                ", ".join(own) or "none",
            )
    return names[0]


def _require_alike(
    cases: list[_Case], regions: list[np.ndarray], roles: Roles, values: tuple[int, ...]
) -> None:
    def kind(grid: Grid) -> str:
        return f"{grid.ndim}D {'with' if grid.spacing else 'without'} a spacing"

    for case, region in zip(cases, regions, strict=True):
        if (own := kind(case.labels.grid)) != (first := kind(cases[0].labels.grid)):
            raise case.row.error("the image is {}", "Train on one kind.", f"{own}, but the first is {first}")
        if (region == roles.cavity).sum() < 8:
            raise case.row.error(
                f"label {values[roles.cavity - 1]:d}, which locates the organ, is missing", "Remove the row."
            )
