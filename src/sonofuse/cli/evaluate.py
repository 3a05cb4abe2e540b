from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import progress_bar
from sonofuse.io.outputs import check_output


def evaluate(
    source: Path,
    *,
    out: Path | None = None,
    points: Path | None = None,
    landmarks: Path | None = None,
    echo_labels: Path | None = None,
    scan_labels: Path | None = None,
    echo_label: str | None = None,
    scan_label: str | None = None,
    starts: int | None = None,
    degrees: float = 20.0,
    millimetres: float = 12.0,
    seed: int = 0,
    method: str = "auto",
    modality: str | None = None,
    rigid: bool = False,
    echo_model: str | None = None,
    scan_model: str | None = None,
    model: str | None = None,
    labels: str | None = None,
    tolerance: float = 2.0,
    report: bool = True,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Measure a registration, the pairs or results in a manifest, or an edge model.

    Parameters
    ----------
    source
        A folder that `register` wrote, or a CSV: with a column result, with echo and scan, or, for --model,
        with image and labels.
    out
        A folder for the tables and figures.
    points
        The same points in the echo and in the scan: a CSV or a .tag file.
    landmarks
        Points of the echo on the surface of the scan's labels. By default, seven from the echo's labels.
    echo_labels
        A structure labelled in the echo.
    scan_labels
        The same structure labelled in the scan.
    echo_label
        Its label numbers in the echo, such as 1,2.
    scan_label
        Its label numbers in the scan.
    starts
        Random starts for each pair, 10 by default. With 0, each pair is registered once, as it is.
    degrees
        Each start is turned from the right pose by between half of this and all.
    millimetres
        Each start is shifted by between half of this and all.
    seed
        For the random starts.
    method
        Methods of `register` to compare on the same starts, such as pem,ssc,lnmi.
    modality
        Of the scans: ct, mr or us.
    rigid
        Turn and shift only.
    echo_model
        Your own model for registering the echoes.
    scan_model
        Your own model for registering the scans.
    model
        An edge model to score: us, ct, mr or a file.
    labels
        The labels whose boundaries it should find. By default, all.
    tolerance
        How near a boundary counts as on it, in mm, or in pixels where the spacing is unknown.
    report
        Draw the figures and write report.html.
    """
    options = {name: value for name, value in locals().items() if name not in ("out", "report")}
    if out is not None:
        check_output(out, [source, points, landmarks, echo_labels, scan_labels], folder=True)
    with progress_bar() as progress:
        result = sf.evaluate(**options, progress=progress)
    print(result)
    if out is not None:
        result.save(out, report=report)
