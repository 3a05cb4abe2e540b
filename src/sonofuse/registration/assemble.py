"""From an alignment and its images to a `Fusion`, which computes its costly parts only when they are asked for."""

from collections.abc import Mapping
from functools import partial

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.transforms import Affine, Transform
from sonofuse.filters.regrid import regridded
from sonofuse.io.records import Fingerprinted, fingerprint
from sonofuse.models.catalogue import load_model
from sonofuse.models.detection import RECOGNISED, Detection
from sonofuse.registration.carry import Leg, Route
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.movement import deformation_size, landmark_rows
from sonofuse.registration.plan import Plan
from sonofuse.registration.result import Fusion
from sonofuse.report.slices import Layers, Pictures, cut_slices

_ORGAN_BOX = 2.3  # organ sizes across the report's pictures


def assemble_fusion(alignment: Alignment, echo: Image, plan: Plan, timings: Mapping[str, float]) -> Fusion:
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

    def pictures() -> Pictures:
        stages: dict[str, Transform] = {"before": start, "rigid": alignment.rigid, "after": transform}
        if isinstance(transform, Affine):
            del stages["rigid"]
        sides = Layers(echo, _edges(alignment.echo)), Layers(scan, _edges(alignment.scan))
        return cut_slices(*sides, stages, _organ_box(alignment), landmarks.value)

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
            *alignment.notes,
        ),
        options=plan.options,
        timings=timings,
        _scan_to_echo=inverse,
        _echo_in_scan=Lazy[Image | None](echo_in_scan),
        _scan_on_echo=Lazy(scan_on_echo),
        _landmarks=landmarks,
        _deformation=Lazy(lambda: deformation_size(alignment, echo, start)),
        _pictures=Lazy(pictures),
        _fingerprints=Lazy(fingerprints),
        _inputs=provenance,
    )


def _edges(detection: Detection | None) -> Image | None:
    return Image(detection.prediction.edges, detection.prediction.grid) if detection else None


def _organ_box(alignment: Alignment) -> Grid | None:
    if (
        not alignment.echo
        or alignment.echo.confidence <= RECOGNISED
        or alignment.estimate.verdict == "failed"
    ):
        return None
    pose = alignment.echo.pose
    return Grid((1, 1, 1), (_ORGAN_BOX * pose.size,) * 3, pose.centre, pose.axes)
