"""Registering an echo to a scan."""

from dataclasses import replace
from typing import Literal

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.options import without_names
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.core.provenance import provenance_of
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, require_contrast
from sonofuse.io.points import Points
from sonofuse.models.catalogue import ModelSource
from sonofuse.registration.assemble import assemble_fusion
from sonofuse.registration.inputs import Start, make_plan, read_pair, with_mask
from sonofuse.registration.methods.method import Alignment, Method
from sonofuse.registration.methods.points import PointsMethod
from sonofuse.registration.plan import Plan, timed
from sonofuse.registration.point_pairs import match_points
from sonofuse.registration.region_maps import read_regions
from sonofuse.registration.regions_on_scan import Regions
from sonofuse.registration.result import Fusion
from sonofuse.registration.tracking.follower import Step
from sonofuse.registration.tracking.track import track_sequence
lazy from sonofuse.registration.diagnosis import diagnose
lazy from sonofuse.registration.tracking.phase import best_frame
lazy from sonofuse.tissue.result import Tissue
lazy from sonofuse.tissue.scale import Scale

_COMPRESSED = (
    "The echo is log-compressed, so the regions' speckle parameters are left empty. "
    "To measure them, give --dynamic-range."
)


@own_threads
def register(
    echo: ImageSource,
    scan: ImageSource,
    *,
    modality: str | None = None,
    method: str | Method = "auto",
    rigid: bool = False,
    echo_model: ModelSource | None = None,
    scan_model: ModelSource | None = None,
    start: Start = "auto",
    echo_points: Points | None = None,
    scan_points: Points | None = None,
    mask: ImageSource | None = None,
    frame: int | None = None,
    track: bool = False,
    regions: Literal["auto"] | ImageSource | None = None,
    dynamic_range: float | None = None,
    tissue: Tissue | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    echo_spacing: Spacing = None,
    scan_spacing: Spacing = None,
    progress: Progress = silent,
) -> Fusion:
    """Align a 3D echo with a CT, an MR or another echo, and say how far off the result probably is.

    Parameters
    ----------
    echo : path, or any image that `read` takes
        A 3D or 4D ultrasound image.
    scan : path, or any image that `read` takes
        An image file, or a folder of DICOM files. --series and --phase choose within it.
    modality : {"ct", "mr", "us"}, optional
        Of the scan: ct, mr or us. By default it is read from the file or its values.
    method : str or Method, optional
        auto; regions or pem, which use models; or combined, orientation, lc2, ssc, lnmi, gradient or phase,
        which need none; or points, which fits your pairs of points alone.

        `auto` takes `regions` where the models recognise a heart in both images or you give a model, and
        otherwise `combined`, or `lc2` for a second echo. `pem` is the method of Oktay et al.
    rigid : bool, optional
        Turn and shift only.
    echo_model : path or Model, optional
        Your own model for the echo.
    scan_model : path or Model, optional
        Your own model for the scan.
    start : {"auto", "header"}, path, transform, pairs of points or Fusion, optional
        auto, which finds a heart in any pose; header; an earlier result's folder; or a file with an
        echo-to-scan transform or three or more pairs of points, such as the report saves. Pairs keep holding the fit.

        In memory, a transform is a 4×4 matrix in LPS mm, SimpleITK's, ours, or any function of points. Pairs are
        two arrays of shape (n, 3), the echo's first, or one of shape (n, 6). Only the rigid part is used.
    echo_points : path, PointSet or array of shape (n, 3), optional
        Three or more points in the echo, such as 3D Slicer saves. With --scan-points they start the fit and hold it.
    scan_points : path, PointSet or array of shape (n, 3), optional
        The same points in the scan. They are matched by name, or else by order.
    mask : path, or any image that `read` takes, optional
        Fit only where this is not 0, such as around a valve. It may be drawn on the scan or on the echo.
    frame : int, optional
        The frame of a 4D echo, counted from 0. By default, the one that best matches the scan's phase.
    track : bool, optional
        Also follow the whole sequence, with a transform and an estimate for each frame.
    regions : "auto", path, or any image that `read` takes, optional
        Labels on the scan, or auto for the heart's structures and the 17 segments of the LV's wall. The result then
        has a row for each, and the echo and its maps on the scan's grid.
    dynamic_range : float, optional
        Of a log-compressed echo, in dB, for the regions' speckle parameters.
    tissue : Tissue, optional
        The echo's tissue result, for the regions. By default it is mapped with the default options.
    series, phase : optional
        As for `read`, for the scan. Of several phases, end-diastole is taken by default.
    spacing : float or sequence of float, optional
        In mm, x first, for the image that has none; if both have one, in place of the echo's.
    third_axis : {"space", "time"}, optional
        space reads a stack of planes as a volume, whatever its file says.
    echo_spacing : float or sequence of float, optional
        The echo's spacing in mm, x first, in place of its file's.
    scan_spacing : float or sequence of float, optional
        The scan's spacing in mm, x first, in place of its file's.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Fusion
        A registration that goes wrong raises nothing: its `verdict` says so.

    Raises
    ------
    InputError
        If an image cannot be read, is no volume or has no spacing, or if the two seem to be swapped.

    References
    ----------
    Oktay et al. Structured Decision Forests for Multi-modal Ultrasound Image Registration. MICCAI 2015.

    Examples
    --------
    >>> fusion = sf.register("demo/echo.nii.gz", "demo/mr.nii.gz")
    >>> fusion.verdict, fusion.expected_error < fusion.error_bound < 5
    ('good', True)
    >>> sf.register("demo/echo.nii.gz", "demo/mr.nii.gz", start=fusion, rigid=True).method
    'regions'
    """
    timings: dict[str, float] = {}
    progress("Reading", 0)
    with timed(timings, "reading"):
        sequence, scan = read_pair(
            echo,
            scan,
            series=series,
            phase=phase,
            spacing=spacing,
            third_axis=third_axis,
            echo_spacing=echo_spacing,
            scan_spacing=scan_spacing,
        )
        echo = sequence.frame(frame or 0)
        if track and sequence.frames == 1:
            raise InputError(sequence.name, "has one frame, so there is nothing to track", "Give a 4D echo.")
        notes: list[str] = []
        if echo_points is not None or scan_points is not None:
            if not (isinstance(start, str) and start == "auto"):
                raise InputError(None, "The points are a start too", "Give either them or --start.")
            *start, unmatched = match_points(echo_points, scan_points)
            notes += unmatched
        plan = make_plan(scan, echo.grid, modality, method, rigid, echo_model, scan_model, start)
        plan = plan if mask is None else with_mask(plan, mask, echo.grid)
        labels = None if regions is None else read_regions(regions, plan.scan)
        plan = replace(
            plan, provenance=provenance_of(plan, labels and labels.maps, tissue, echo_points, scan_points)
        )

    if track and isinstance(plan.method, PointsMethod):
        raise InputError(None, "The method points cannot follow a sequence", "Drop --method or --track.")
    searching = frame is None and sequence.frames > 1
    chosen_at = 0.2 if track or not searching else 0.7
    if searching:
        with timed(timings, "choosing the frame"):
            frame = best_frame(sequence, plan, part(progress, 0.05, chosen_at))
            echo = sequence.frame(frame)
        notes.append(f"Of frames 0 to {sequence.frames - 1}, frame {frame} matches the scan's phase best.")

    progress("Registering", chosen_at)
    with timed(timings, "registering"):
        require_contrast(echo)
        alignment, method = _aligned(plan, echo)

    tracked = None
    if track:
        with timed(timings, "tracking"):
            tracked = track_sequence(
                sequence,
                plan,
                Step(replace(alignment, method=method), plan.source(echo)),
                part(progress, 0.25, 0.9),
            )
        notes += tracked.notes(frame or 0, alignment.rigid, echo.grid)

    fusion, measured = assemble_fusion(alignment, echo, plan, timings, sequence, tracked), None
    if labels is not None and fusion.verdict == "failed":
        notes.append("The registration failed, so the regions were not measured.")
    elif labels is not None:
        progress("Measuring the regions", 0.9)
        with timed(timings, "regions"):
            transforms = fusion.echo_to_scan, fusion.scan_to_echo
            measured = Regions.measure(
                labels, sequence, frame or 0, *transforms, fusion.provenance, tissue, dynamic_range
            )
        notes += [_COMPRESSED] * (
            dynamic_range is None and Scale.from_image(sequence.frame(frame or 0)).hides_amplitudes
        )

    given = without_names(
        echo_model=echo_model, scan_model=scan_model, mask=mask, regions=regions, series=series, phase=phase,
        spacing=spacing, third_axis=third_axis, echo_spacing=echo_spacing, scan_spacing=scan_spacing,
    )  # fmt: skip
    options = {
        **fusion.options,
        "frame": frame,
        "track": track,
        "dynamic_range": dynamic_range,
        "given": given,
    }
    return replace(
        fusion,
        notes=(*fusion.notes, *notes),
        options=options,
        timings=timings,
        regions=measured,
    )


def _aligned(plan: Plan, echo: Image) -> tuple[Alignment, Method]:
    """Diagnosed, and held by any pairs of points. With the method that ran, which the pairs may have overruled."""
    if plan.pairs:
        plan.pairs.require_within(echo.grid, plan.scan.image.grid)
    source = plan.source(echo)
    free = plan.align(source)
    diagnosed = diagnose(plan, source, free)
    if not plan.pairs or isinstance(free.method, PointsMethod):
        return diagnosed, free.method
    held = PointsMethod().hold(plan.pairs, echo, free)
    return held if diagnosed is free else replace(held, estimate=diagnosed.estimate), free.method
