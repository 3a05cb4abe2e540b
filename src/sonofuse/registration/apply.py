"""Carrying things through a registration, and writing them."""

from typing import Any, overload

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import provenance_of
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.files import write
from sonofuse.io.images import Choice, ImageSource, Spacing
from sonofuse.io.outputs import check_file
from sonofuse.io.reading import FilePath
from sonofuse.registration.carry import Cargo, Side
from sonofuse.registration.result import Fusion


@overload
def apply[Typed: (Image, PointSet)](
    result: Fusion | FilePath, thing: Typed, *, to: Side, **options: Any
) -> Typed: ...
@overload
def apply(result: Fusion | FilePath, thing: Cargo, *, to: Side, **options: Any) -> Any: ...
def apply(  # type: ignore[misc]
    result: Fusion | FilePath,
    thing: Cargo,
    *,
    to: Side,
    out: FilePath | None = None,
    labels: bool | None = None,
    like: ImageSource | None = None,
    resolution: float | None = None,
    rigid: bool = False,
    force: bool = False,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Any:
    """Carry an image, labels, points or a mesh between echo and scan.

    Parameters
    ----------
    result : Fusion or path
        The folder that `sonofuse register` wrote.
    thing : path, image, PointSet, array of shape (n, 3), or meshio.Mesh
        An image, a label map, points (.mrk.json, .fcsv, .tag, .csv) or a mesh (.stl, .ply, .obj, VTK).
    to : {"echo", "scan"}
        Where it is to go. An image arrives on that side's grid, with its own background where it does not reach.
    out : path, optional
        The file to write.
    labels : bool, optional
        Whether the image is a label map, whose values are never mixed. By default its values decide.
    like : path, or any image that `read` takes, optional
        An image in that side's space, on whose grid to arrive.
    resolution : float, optional
        Arrive on cubic voxels of this many mm that cover all that is carried, along that grid's axes.
    rigid : bool, optional
        Leave the deformation out.
    force : bool, optional
        Carry it even if the registration failed.
    series, phase, spacing, third_axis : optional
        As for `read`.

    Returns
    -------
    Image, PointSet, array or meshio.Mesh
        Of the kind that was given.

    Raises
    ------
    InputError
        If the registration failed or its files are damaged; if the image is already on that side; or if `out`
        is an input or one of the images that were registered.

    Examples
    --------
    >>> on_mr = sf.apply("demo/fusion", "demo/tissue/tissue.nii.gz", to="scan", out="tissue_on_mr.nii.gz")
    >>> on_mr.shape == sf.read("demo/mr.nii.gz").shape
    True
    """
    fusion = result if isinstance(result, Fusion) else Fusion.load(result)
    if out is not None:
        check_file(out, fusion, thing, like)
    reading = {"series": series, "phase": phase, "spacing": spacing, "third_axis": third_axis}
    carried = fusion.route(to, rigid=rigid, force=force).carry(thing, labels, like, resolution, **reading)
    if out is not None:
        write(
            PointSet(carried, (), provenance_of(fusion)) if isinstance(carried, np.ndarray) else carried, out
        )
    return carried
