"""From an alignment and its images to a `Fusion`, which computes its costly parts only when they are asked for."""

from collections.abc import Mapping
from functools import partial

from sonofuse.anatomy.structures import STRUCTURES
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.transforms import Affine
from sonofuse.filters.regrid import regridded
from sonofuse.io.records import Fingerprinted, fingerprint
from sonofuse.models.catalogue import load_model
from sonofuse.registration.carry import Leg, Route
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.movement import deformation_size, landmark_rows
from sonofuse.registration.pictures import outlines_of, placements, side_of, tracked_placements
from sonofuse.registration.plan import Plan
from sonofuse.registration.result import Fusion
from sonofuse.registration.tracking.track import Track
from sonofuse.report.fusion import fusion_scene
from sonofuse.report.viewer.scene import Pictures


def assemble_fusion(
    alignment: Alignment,
    echo: Image,
    plan: Plan,
    timings: Mapping[str, float],
    sequence: Image | None = None,
    track: Track | None = None,
) -> Fusion:
    """The `track` is of the `sequence` that the echo is a frame of."""
    scan, start, transform = plan.scan.image, plan.start or Affine(), alignment.transform
    images = {"echo": echo, "scan": scan}
    digests = {side: Lazy[str | None](partial(fingerprint, image)) for side, image in images.items()}
    # An image from another library's memory has no path, but may have a file all the same.
    pathless = (
        Fingerprinted(side, image.grid, digests[side])
        for side, image in images.items()
        if not image.provenance.paths
    )
    provenance = provenance_of(echo, scan, plan, Provenance(originals=frozenset(pathless)))
    inverse = Lazy(transform.inverse)
    landmarks = Lazy(lambda: landmark_rows(alignment, start))

    def fingerprints() -> dict[str, str | None]:
        found = {side: digest.value for side, digest in digests.items()}
        if alignment.echo:
            found |= {
                "echo_model": load_model(plan.echo_model or "us").fingerprint,
                "scan_model": plan.scan.model.fingerprint,
            }
        return found

    def scan_on_echo() -> Image:
        return Image(regridded(scan, echo.grid, transform), echo.grid, provenance=provenance)

    def echo_in_scan() -> Image:
        return Route.towards(
            "scan", Leg(echo.grid, transform), Leg(scan.grid, inverse.value), provenance
        ).in_full(echo)

    detections = {"echo": alignment.echo, "scan": alignment.scan}
    outlines = {side: Lazy(partial(outlines_of, detections[side], images[side])) for side in images}

    def volumes() -> dict[str, dict[str, float | None]]:
        found = {side: lazy.value.volumes if lazy.value else {} for side, lazy in outlines.items()}
        rows = {name: {side: found[side].get(name) for side in images} for name in STRUCTURES}
        return {name: row for name, row in rows.items() if any(row.values())}

    def pictures() -> Pictures:
        in_echo, in_scan = (side_of(images[side], detections[side], outlines[side].value) for side in images)
        poses = list(placements(alignment, start, echo))
        return fusion_scene(in_echo, in_scan, poses, sequence or echo, tracked_placements(track))

    return Fusion(
        method=alignment.method.name,
        rigid=alignment.rigid,
        echo_to_scan=transform,
        **alignment.estimate.record,
        checks=alignment.estimate.checks,
        echo_grid=echo.grid,
        scan_grid=scan.grid,
        notes=(
            *(f"{side.title()}: {note}" for side, image in images.items() for note in image.notes),
            *(f"Scan: {note}" for note in (alignment.scan.notes if alignment.scan else ())),
            *(plan.pairs.notes if sequence and plan.pairs else ()),
            *alignment.notes,
        ),
        options=plan.options,
        timings=timings,
        pairs=plan.pairs.rows(transform) if sequence and plan.pairs else (),
        track=track,
        _volumes=Lazy(volumes),
        _scan_to_echo=inverse,
        _echo_in_scan=Lazy[Image | None](echo_in_scan),
        _scan_on_echo=Lazy(scan_on_echo),
        _landmarks=landmarks,
        _deformation=Lazy(lambda: deformation_size(alignment, echo, start)),
        _pictures=Lazy(pictures),
        _fingerprints=Lazy(fingerprints),
        _inputs=provenance,
    )
