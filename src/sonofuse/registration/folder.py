"""The files of a fusion's folder, in this format and the earlier one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import nibabel

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Transform
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout
from sonofuse.io.reading import parsing, read_text
from sonofuse.io.records import SavedResult, grid_from_record
from sonofuse.registration.regions_on_scan import REGION_FILES
from sonofuse.registration.tracking.track import TRACK_FILES
from sonofuse.report.page import PAGE
from sonofuse.report.viewer.scene import Pictures
lazy from sonofuse.io.transforms import read_transform, write_displacement_field, write_transform
lazy from sonofuse.report.viewer.format_1 import scene_in

SCAN_ON_ECHO, ECHO_IN_SCAN = "scan_on_echo.nii.gz", "echo_in_scan.nii.gz"
_FORWARD, _BACKWARD = "echo_to_scan.h5", "scan_to_echo.h5"
_RIGID, _FIELD = "echo_to_scan_rigid.tfm", "echo_to_scan_field.nii.gz"
_PICTURES = "pictures.json"
_AGREEMENT = 0.2  # mm: twice the error of a deformation's inverse
_FIELD_STEP = 3.0  # mm between the vectors of the displacement field


def fusion_layout(*, report: bool = True, track: bool = False, regions: object = None, **_: Any) -> Layout:
    """The files that `register` and `save` will write with these options."""
    extras = (PAGE, _PICTURES) * report + TRACK_FILES * track + REGION_FILES * (regions is not None)
    return Layout(
        "fusion", (RECORD, _FORWARD, _BACKWARD, _RIGID, _FIELD, SCAN_ON_ECHO, ECHO_IN_SCAN, *extras)
    )


def write_transforms(
    folder: Path,
    forward: Transform,
    backward: Transform,
    rigid: Affine,
    echo_grid: Grid,
    stored: Mapping[str, bytes],
) -> None:
    """HDF5 stamps a file with the time, so one that was `stored` before is written as it was."""
    for name, transform in (_FORWARD, forward), (_BACKWARD, backward), (_RIGID, rigid):
        if name in stored:
            (folder / name).write_bytes(stored[name])
        else:
            write_transform(transform, folder / name)
    if _FIELD in stored:  # a transform that has been through its file rounds differently
        (folder / _FIELD).write_bytes(stored[_FIELD])
    else:
        write_displacement_field(forward, echo_grid.with_step(_FIELD_STEP), folder / _FIELD)


def read_transforms(saved: SavedResult) -> tuple[Transform, Transform, dict[str, bytes]]:
    """From echo to scan, and back, and their files as they are stored."""
    paths = saved.file(_FORWARD), saved.file(_BACKWARD)
    forward, backward = (read_transform(path, intact=saved.has_checksums) for path in paths)
    if not saved.has_checksums:
        _require_agreement(saved, forward, backward)
    field = [saved.file(_FIELD)] if (saved.folder / _FIELD).is_file() and saved.holds(_FIELD) else []
    return forward, backward, {path.name: path.read_bytes() for path in (*paths, *field)}


def _require_agreement(saved: SavedResult, forward: Transform, backward: Transform) -> None:
    """Format 1 stored its transform three ways, so damage to one shows against the others."""
    grid = grid_from_record(saved.record["echo_grid"]).with_step(_FIELD_STEP)
    moved = forward(points := grid.points())
    gaps = {_BACKWARD: backward(moved) - forward.inverse()(moved)}
    if saved.holds(_FIELD):
        field = nibabel.Nifti1Image.from_filename(saved.file(_FIELD)).get_fdata()
        gaps = {_FORWARD: moved - points - field.T.reshape(3, -1).T} | gaps
    for name, gap in gaps.items():
        if not np.abs(gap).max() < _AGREEMENT:
            cause = "is damaged or has been changed: it disagrees with the result's other transforms"
            raise InputError(saved.folder / name, cause, "Copy the result again, or make it again.")


def write_pictures(folder: Path, pictures: Pictures) -> None:
    """A result holds no copy of the echo, so it keeps what its report shows."""
    (folder / _PICTURES).write_text(json.dumps(pictures._asdict()), encoding="utf-8")


def read_pictures(saved: SavedResult) -> Pictures:
    with parsing(saved.folder, "a fusion result"):
        if saved.holds(_PICTURES):
            return Pictures(**json.loads(read_text(saved.file(_PICTURES))))
        if saved.record["format_version"] == 1 and saved.holds(PAGE):  # which kept them in the page alone
            return Pictures(scene_in(read_text(saved.file(PAGE))))
    return Pictures(None)
