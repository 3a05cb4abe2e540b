"""Reading and checking what a registration is given."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.modality import evident_modality, modality_named
from sonofuse.core.parallel import together
from sonofuse.core.provenance import provenance_of
from sonofuse.core.transforms import Affine, PointMap, fit_rigid
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, read_labels, require_contrast
from sonofuse.io.points import PointPairs, holds_points, read_point_pairs
from sonofuse.io.reading import FilePath, parsing, read_text
from sonofuse.models.catalogue import ModelSource, load_model
from sonofuse.models.recognition import end_diastole
from sonofuse.registration.methods.method import Method
from sonofuse.registration.methods.sides import Target
from sonofuse.registration.methods.table import method_named
from sonofuse.registration.plan import Plan
from sonofuse.registration.point_pairs import Pairs
from sonofuse.registration.result import Fusion
lazy from sonofuse.io.transforms import from_sitk_transform, is_elastix, read_transform


class SitkTransform(Protocol):
    def TransformPoint(self, point: Any) -> Any: ...


type Start = Literal["auto", "header"] | PointPairs | PointMap | SitkTransform | Fusion


def make_plan(
    scan: Image,
    extent: Grid,
    modality: str | None,
    method: str | Method,
    rigid: bool,
    echo_model: ModelSource | None,
    scan_model: ModelSource | None,
    start: Start,
) -> Plan:
    """A start that deforms is taken at its nearest rigid pose over the middle of `extent`."""
    require_volume(scan)
    require_contrast(scan)
    if isinstance(start, str | os.PathLike) and not _is_word(start) and Path(start).expanduser().is_dir():
        start = Fusion.load(start)
    models = [None if model is None else load_model(model) for model in (echo_model, scan_model)]
    target = Target(scan.frame(0), models[1], modality=modality_named(modality) if modality else None)
    if scan.frames > 1:
        target = _at_end_diastole(target, scan)
    pose, pairs = _read_start(start, extent)
    provenance = provenance_of(*models, None if _is_word(start) else start)
    return Plan(target, method_named(method), models[0], pose, rigid, provenance, pairs=pairs)


def _at_end_diastole(first: Target, phases: Image) -> Target:
    """`first` is phase 0, whose detection is kept if that is the one."""
    phase = end_diastole(phases, first.model, first.detection)
    note = (
        f"Of phases 0 to {phases.frames - 1}, phase {phase} is taken for end-diastole. --phase picks another."
    )
    image = phases.frame(phase) if phase else first.image
    image = replace(image, notes=(*image.notes, note))
    return Target(image, first.own_model, modality=first.modality) if phase else replace(first, image=image)


def with_mask(plan: Plan, source: ImageSource, echo: Grid) -> Plan:
    """A mask is the scan's, unless it has the echo's grid, or lies there and not in the scan."""
    scan = plan.scan.image.grid
    mask = read_labels(source)
    if mask.grid.spacing is None:
        mask = read_labels(mask, echo if mask.grid.size == echo.size != scan.size else scan)
    if mask.frames > 1 or not mask.volume.any():
        raise InputError(
            mask.name, "is empty, or is a sequence", "Give one volume, with 0 outside the region to fit."
        )
    points = mask.grid.to_points(np.argwhere(mask.volume)[::31, ::-1])
    in_echo, in_scan = (grid.contains(points).mean() for grid in (echo, scan))
    if not in_echo and not in_scan:
        raise InputError(
            mask.name, "lies in neither the echo nor the scan", "Save it with the geometry of one of them."
        )
    plan = replace(plan, provenance=provenance_of(plan, mask))
    mask = Image(mask.volume != 0, mask.grid)
    if not mask.grid.matches(scan) and (mask.grid.matches(echo) or in_echo > 2 * in_scan):
        return replace(plan, echo_mask=mask)
    return replace(plan, scan=replace(plan.scan, mask=mask))


def read_pair(
    echo: ImageSource,
    scan: ImageSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    echo_spacing: Spacing = None,
    scan_spacing: Spacing = None,
) -> tuple[Image, Image]:
    readers = (
        lambda spacing=echo_spacing: read_image(echo, spacing=spacing, third_axis=third_axis),
        lambda spacing=scan_spacing: read_image(
            scan, series=series, phase=phase, spacing=spacing, third_axis=third_axis
        ),
    )
    images = together(*readers)
    if spacing is not None:
        lacking = [index for index, image in enumerate(images) if image.grid.spacing is None]
        if (len(lacking) == 2 and images[0].grid.size != images[1].grid.size) or (
            not lacking and echo_spacing is not None
        ):
            cause = "One --spacing cannot tell which of the two images it is for"
            raise InputError(None, cause, "Give --echo-spacing and --scan-spacing instead.")
        for index in lacking or [0]:
            images[index] = readers[index](spacing) if lacking else read_image(images[0], spacing=spacing)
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
        if not (shares[0] > 0.7 > shares[1] and (scan.modality or evident_modality(scan)) in (None, "us")):
            return
    if kind in ("ct", "mr"):
        raise InputError(
            echo.name, f"appears to be {kind.upper()}, not ultrasound", "Give the echo first, then the scan."
        )


def require_echo(image: Image) -> None:
    """A 16-bit echo can pass for an MR by its values, so only its file may say that."""
    if image.modality in ("ct", "mr") or (not image.modality and evident_modality(image) == "ct"):
        raise InputError(
            image.name, "is not ultrasound", "Give echoes only. register aligns one with a scan."
        )


def require_volume(image: Image) -> None:
    if image.grid.ndim == 2 and image.frames > 2:
        remedy = "Registration needs 3D images. If its planes are slices, give three spacings with --spacing."
        raise InputError(image.name, "is read as a 2D clip, not a volume", remedy)
    if min(image.grid.size) < 3:
        raise InputError(image.name, "is not a volume: it is {}", "Registration needs 3D images.", image.grid)
    if image.grid.spacing is None:
        raise InputError(image.name, "does not state its spacing", "Give it in mm with --spacing.")


def _read_start(start: Start, extent: Grid) -> tuple[Affine | None, Pairs | None]:
    """The rigid pose that a start amounts to, or None to search; and its pairs of points, if it is those."""
    if _is_word(start):
        return Affine() if str(start).lower() == "header" else None, None
    name, pairs = start if isinstance(start, str | os.PathLike) else "The start", None
    if (mapping := _as_mapping(start)) is None:
        pairs = Pairs.from_sets(*read_point_pairs(start))  # type: ignore[arg-type]
        source, target = pairs.echo, pairs.scan  # all, since any three fit a mirror image too
    else:
        source = extent.middle_points
        target = mapping(source)
    if not np.isfinite(target).all():
        raise InputError(name, "holds values that are not numbers", "Correct them.")
    spreads = [np.linalg.svd(points - points.mean(axis=0), compute_uv=False) for points in (source, target)]
    if len(source) < 3 or min(spread[1] for spread in spreads) < 1:
        raise InputError(name, "does not fix a rotation", "Give three or more pairs that are not in a line.")
    pose = fit_rigid(source, target)
    mirrored = fit_rigid(source * (-1, 1, 1), target)(source * (-1, 1, 1))
    misses = [np.linalg.norm(placed - target, axis=1).mean() for placed in (pose(source), mirrored)]
    if misses[0] > max(5, 3 * misses[1]):
        raise InputError(name, "describes a mirror image", "Check the order of the points and their axes.")
    return pairs.pose if pairs else pose, pairs


def _is_word(start: object) -> bool:
    return isinstance(start, str) and start.lower() in ("auto", "header")


def _as_mapping(start: Any) -> PointMap | None:
    """None for pairs of points."""
    if isinstance(start, Fusion):
        return start.rigid
    if isinstance(start, str | os.PathLike):
        if not Path(start).expanduser().exists():
            raise InputError(
                start, "does not exist", "Start from auto, header, a transform, points or a result."
            )
        if holds_points(start) and not _holds_transform(start):
            return None
        return read_transform(start)
    if hasattr(start, "TransformPoint"):
        return from_sitk_transform(start)
    if callable(start):
        return start
    if isinstance(start, np.ndarray | list | tuple) and len(start) == 4:
        with parsing("The start", "a 4×4 matrix"):
            matrix = np.array(start, float)
        if matrix.shape == (4, 4):
            if not np.allclose(matrix[3], (0, 0, 0, 1)):
                raise InputError(
                    None, "The start's last row is not 0, 0, 0, 1", "Put the shift in the last column."
                )
            return Affine(matrix)
    return None


def _holds_transform(path: FilePath) -> bool:
    """A .txt file may hold points, or a transform of ITK or elastix."""
    text = read_text(path) if str(path).lower().endswith(".txt") else ""
    return text.startswith("#Insight Transform") or is_elastix(text)
