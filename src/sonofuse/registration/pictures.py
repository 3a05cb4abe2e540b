"""What a fusion's report shows of an alignment."""

from collections.abc import Iterator

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, distance
from sonofuse.models.detection import RECOGNISED, Detection
from sonofuse.models.segmentation.outlines import Outlines
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.quality.estimate import in_words
from sonofuse.registration.tracking.track import Track
from sonofuse.report.fusion import Placement, Side
from sonofuse.report.segmentation import Contours

_WORTH_SEEING = 0.5, 60.0  # mm from the result: a start that is further off is in the probe's own coordinates


def outlines_of(detection: Detection | None, image: Image) -> Outlines | None:
    """Of a heart that a bundled model recognised."""
    is_heart = detection and detection.prediction.is_heart and detection.confidence > RECOGNISED
    return Outlines.from_detection(detection, image) if detection and is_heart else None


def side_of(image: Image, detection: Detection | None, outlines: Outlines | None) -> Side:
    if outlines and outlines.by_label:
        return Side(image, outlines.contours())
    if detection is None or detection.prediction.is_heart:
        return Side(image)
    grid, known, probabilities, pose = detection.structures
    leads = {row: Image(2 * shares * known - 1, grid) for row, shares in enumerate(probabilities, 1)}
    return Side(image, Contours(leads, {row: f"Structure {row}" for row in leads}, pose.centre, None))


def placements(alignment: Alignment, start: Affine, echo: Image) -> Iterator[Placement]:
    estimate, rigid, probes = alignment.estimate, alignment.rigid, echo.grid.middle_points
    headline = in_words(estimate.verdict, estimate.expected_error, estimate.error_bound)
    yield Placement("Result", headline, rigid, alignment.transform)
    if not isinstance(alignment.transform, Affine):
        yield Placement("Rigid part", "the result without its deformation", rigid, rigid)
    if rival := alignment.rival:
        note = f"the next best fit, {distance(rival, rigid, probes):.0f} mm from the result"
        yield Placement("Rival pose", note, rival, rival)
    if _WORTH_SEEING[0] < (gap := distance(start, rigid, probes)) < _WORTH_SEEING[1]:
        yield Placement(
            "Start", f"where the headers or your start put it, {gap:.0f} mm from the result", start, start
        )


def tracked_placements(track: Track | None) -> Iterator[Placement]:
    for frame in track or ():
        headline = in_words(frame.verdict, frame.expected_error, frame.error_bound)
        yield Placement(
            f"Frame {frame.frame}", ". ".join([headline, *frame.reasons[:1]]), frame.rigid, frame.echo_to_scan
        )
