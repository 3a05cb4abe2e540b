"""Joining echoes of one heart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.options import without_names
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.provenance import provenance_of
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import doubt_about_cone, find_cone
from sonofuse.filters.regrid import covering, regridded, shown_points
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import ImageSource, Spacing, read_image, require_contrast
from sonofuse.io.reading import check_size
from sonofuse.registration.inputs import require_echo, require_volume
from sonofuse.registration.mosaic.blending import Blend
from sonofuse.registration.mosaic.placing import Placing, place
from sonofuse.registration.mosaic.result import Mosaic
from sonofuse.registration.quality.estimate import Estimate
from sonofuse.report.mosaic import mosaic_scene
from sonofuse.report.viewer.scene import Pictures

_MOST_ECHOES = 32


@own_threads
def mosaic(
    *echoes: ImageSource | Sequence[ImageSource],
    frame: int = 0,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    progress: Progress = silent,
) -> Mosaic:
    """Join two or more 3D echoes of one heart into a wider view, in the first one's space.

    Parameters
    ----------
    *echoes : path, or any image that `read` takes
        Two or more, from any windows and in any poses.

        They may also be given as one list.
    frame : int, optional
        The frame of the first echo, if it is 4D. Of each other, the frame at that phase is taken.
    spacing : float or sequence of float, optional
        In mm, x first, for the echoes that state none.
    third_axis : {"space", "time"}, optional
        As for `read`.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Mosaic
        An echo whose registration fails raises nothing: it is left out, and `left_out` names it.

    Raises
    ------
    InputError
        If there are fewer than two echoes or more than 32, or one is no ultrasound volume with a spacing.

    Examples
    --------
    >>> echo = sf.read("demo/echo.nii.gz")
    >>> parts = echo.array[..., :100], echo.array[..., 50:]
    >>> joined = sf.mosaic([sf.Image.from_array(part, echo.grid.spacing) for part in parts])
    >>> joined.left_out, joined.image.shape[2] > 140
    ((), True)
    """
    sources: Any = echoes[0] if len(echoes) == 1 and isinstance(echoes[0], list | tuple) else echoes
    if not 2 <= len(sources) <= _MOST_ECHOES:
        raise InputError(
            None, f"A mosaic needs from 2 to {_MOST_ECHOES} echoes, not {len(sources):d}", "Give that many."
        )
    progress("Reading", 0)
    images = [_read(source, spacing, third_axis) for source in sources]
    provenance, notes = provenance_of(*images), _notes(images)
    images[0] = images[0].frame(frame)
    placings = _place_all(images, part(progress, 0.05, 0.6))
    joined = {index: placing for index, placing in placings.items() if placing.estimate.verdict != "failed"}
    stills = {index: images[index].frame(placing.frame) for index, placing in joined.items()}

    first = images[0].grid
    points = [first.corners, *(joined[index].pose(shown_points(stills[index])) for index in joined if index)]
    grid = covering(np.vstack(points), first, first.step)
    check_size("The mosaic", grid.size)
    blend, levels = Blend(grid), {}
    for count, (index, placing) in enumerate(joined.items()):
        progress("Blending", 0.6 + 0.4 * count / len(joined))
        levels[index] = blend.add(stills[index], placing.pose, index + 1)
    image = Image(_in_type(blend, images[0].volume.dtype), grid, modality="us", provenance=provenance)
    tissue = Image(blend.probability, grid, provenance=provenance)
    leading, covered = Image(blend.leading, grid), int(np.count_nonzero(blend.leading))

    def pictures() -> Pictures:
        doubts = (doubt_about_cone(still, find_cone(still)) for still in stills.values())
        if withheld := next(filter(None, doubts), None):
            return Pictures(None, withheld)
        alone = Image(regridded(Image(images[0].volume * find_cone(images[0]), first), grid), grid)
        return mosaic_scene(image, tissue, alone, leading, len(images))

    return Mosaic(
        image=image,
        tissue=tissue,
        views=tuple(_row(index, placings[index], levels.get(index), covered) for index in range(len(images))),
        notes=notes,
        options={"frame": frame} | without_names(spacing=spacing, third_axis=third_axis),
        provenance=provenance,
        _names=tuple(image.name for image in images),
        _pictures=Lazy(pictures),
    )


def _read(source: ImageSource, spacing: Spacing, third_axis: ThirdAxis) -> Image:
    image = read_image(source, third_axis=third_axis)
    if image.grid.spacing is None and spacing is not None:
        image = read_image(source, spacing=spacing, third_axis=third_axis)
    require_volume(image)
    require_contrast(image)
    require_echo(image)
    return image


def _notes(images: Sequence[Image]) -> tuple[str, ...]:
    return tuple(f"Echo {number}: {note}" for number, image in enumerate(images, 1) for note in image.notes)


def _place_all(images: Sequence[Image], progress: Progress) -> dict[int, Placing]:
    """On the first echo. One that is not sure there may share more with another that has been placed."""
    placings, anchors = {0: Placing(Affine(), Estimate(0, 0), 0)}, [0]
    for anchor in anchors:  # which grows
        onto, through = images[anchor].frame(placings[anchor].frame), placings[anchor]
        for index in range(1, len(images)):
            if index in anchors:
                continue
            progress("Registering", len(anchors) / len(images))
            pose, estimate, frame = place(images[index], onto)
            estimate = estimate.plus(through.estimate.expected_error, estimate.cause)
            if index not in placings or estimate.error_bound < placings[index].estimate.error_bound:
                placings[index] = Placing(through.pose @ pose, estimate, frame)
        open_ones = sorted(
            set(placings) - set(anchors), key=lambda index: placings[index].estimate.error_bound
        )
        sure = [index for index in open_ones if placings[index].estimate.verdict == "good"]
        # A doubtful one is an anchor only as a last resort.
        rest = [index for index in open_ones if placings[index].estimate.verdict != "failed"][:1]
        anchors += sure or rest * (anchor == anchors[-1])
    return placings


def _in_type(blend: Blend, dtype: np.dtype) -> np.ndarray:
    """That of the first echo. Within the field of view, no voxel is as black as the blank around it."""
    if dtype.kind == "f":
        return np.maximum(blend.volume, 0)
    return (np.clip(np.rint(blend.volume), 1, np.iinfo(dtype).max) * (blend.leading > 0)).astype(dtype)


def _row(
    index: int, placing: Placing, levels: tuple[float, float, int] | None, covered: int
) -> dict[str, Any]:
    gain, offset, new = levels or (None, None, 0)
    estimate = placing.estimate.record if index else dict.fromkeys(placing.estimate.record) | {"reasons": ()}
    return {
        "number": index + 1,
        **estimate,
        "frame": placing.frame,
        "gain": gain,
        "offset": offset,
        "new_share": new / covered if levels else None,
        "to_mosaic": placing.pose.matrix.tolist() if levels else None,
    }
