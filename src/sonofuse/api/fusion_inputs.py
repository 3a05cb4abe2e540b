"""Reading and checking what a registration is given."""

from pathlib import Path

import numpy as np

from sonofuse.api.edges import ModelSource, load_model
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine, Transform, fit_rigid
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, require_contrast
from sonofuse.io.points import holds_points, read_point_pairs
from sonofuse.io.reading import FilePath, read_text
from sonofuse.registration.modality import evident_modality
from sonofuse.registration.target import Target

Start = FilePath | Transform
_MODALITIES = {"mri": "mr", "cta": "ct", "echo": "us", "ultrasound": "us"}


def make_target(scan: Image, method: str, modality: str | None, *models: ModelSource | None) -> Target:
    require_volume(scan)
    require_contrast(scan)
    if scan.frames > 1:
        raise InputError(
            f"{scan.name} holds {scan.frames} phases. Choose one with --phase: in a cine MR, 0 is "
            "usually end-diastole."
        )
    echo_model, scan_model = (None if model is None else load_model(model) for model in models)
    return Target(
        scan,
        str(method).lower(),
        modality and _MODALITIES.get(modality.lower(), modality.lower()),
        echo_model,
        scan_model,
    )


def read_pair(
    echo: ImageSource, scan: ImageSource, series: Choice, phase: Choice, spacing: Spacing
) -> tuple[Image, Image]:
    readers = (lambda: read_image(echo), lambda: read_image(scan, series=series, phase=phase))
    images = thread_map(lambda reader: reader(), readers)
    if spacing is not None:
        for index in [i for i, image in enumerate(images) if image.grid.spacing is None] or [0]:
            images[index] = read_image(images[index], spacing=spacing)
    require_volume(images[0])
    if images[0].frames == 1:
        require_contrast(images[0])
    _require_echo_first(*images)
    return images[0], images[1]


def _require_echo_first(echo: Image, scan: Image) -> None:
    kind = echo.modality or evident_modality(echo)
    if (
        kind == "mr" and not echo.modality
    ):  # a 16-bit echo can pass for one, so the other image must be the cone
        shares = [(image.volume[::4, ::4, ::4] > 0).mean() for image in (echo, scan)]
        kind = (
            kind
            if shares[0] > 0.7 > shares[1] and (scan.modality or evident_modality(scan)) in (None, "us")
            else None
        )
    if kind in ("ct", "mr"):
        raise InputError(
            f"{echo.name} appears to be {kind.upper()}, not ultrasound. Give the echo first, then the scan."
        )


def require_volume(image: Image) -> None:
    if min(image.grid.size) < 3:
        raise InputError(f"{image.name} is not a volume: it is {image.grid}. Registration needs 3D images.")
    if image.grid.spacing is None:
        raise InputError(f"{image.name} does not state its spacing. Give it in mm with --spacing.")


def read_start(start: Start, echo: Image) -> Affine | None:
    """The rigid pose that a start amounts to, or None to search."""
    if isinstance(start, str) and start.lower() in ("auto", "header"):
        return Affine() if start.lower() == "header" else None
    if not callable(start) and not Path(start).expanduser().exists():
        raise InputError(
            f"The start {start} does not exist. Give auto, header, or a transform or point file."
        )
    name = "The start" if callable(start) else start
    if callable(start) or not holds_points(start) or _holds_transform(start):
        from sonofuse.io.transforms import read_transform

        source = echo.grid.centre + (echo.grid.corners - echo.grid.centre) / 3
        target = (start if callable(start) else read_transform(start))(source)
    else:
        source, target = (points.positions for points in read_point_pairs(start))
    spreads = [np.linalg.svd(points - points.mean(axis=0), compute_uv=False) for points in (source, target)]
    if len(source) < 3 or min(spread[1] for spread in spreads) < 1:
        raise InputError(f"{name} does not fix a rotation. Give three or more pairs that are not in a line.")
    pose = fit_rigid(source, target)
    mirrored = fit_rigid(source * (-1, 1, 1), target)(source * (-1, 1, 1))
    misses = [np.linalg.norm(placed - target, axis=1).mean() for placed in (pose(source), mirrored)]
    if misses[0] > max(5, 3 * misses[1]):
        raise InputError(f"{name} describes a mirror image. Check the order of the points and their axes.")
    return pose


def _holds_transform(path: FilePath) -> bool:
    """A .txt file may hold points or an ITK transform."""
    return str(path).lower().endswith(".txt") and read_text(path).startswith("#Insight Transform")
