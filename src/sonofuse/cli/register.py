from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import FAILED, Phase, Series, Spacing
from sonofuse.cli.terminal import progress_bar
from sonofuse.core.progress import part
from sonofuse.io.outputs import check_output


def register(
    echo: Path,
    scan: Path,
    *,
    out: Path,
    modality: str | None = None,
    method: str = "auto",
    rigid: bool = False,
    echo_model: str | None = None,
    scan_model: str | None = None,
    start: str = "auto",
    frame: int | None = None,
    track: bool = False,
    regions: Path | None = None,
    dynamic_range: float | None = None,
    case: str | None = None,
    report: bool = True,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> int:
    """Align a 3D echo with a CT, an MR or another echo, and say whether to trust the result.

    Parameters
    ----------
    echo
        A 3D or 4D ultrasound image.
    scan
        An image file, or a folder of DICOM files. --series and --phase choose within it.
    out
        The folder for the transforms, the resampled scan and the report.
    modality
        Of the scan: ct, mr or us. By default it is read from the file or its values.
    method
        auto; regions or pem, which use models; or orientation, lc2, ssc, lnmi, gradient or phase, which need none.
    rigid
        Turn and shift only.
    echo_model
        Your own model for the echo.
    scan_model
        Your own model for the scan.
    start
        auto, header, or a file with an echo-to-scan transform or three or more pairs of points.
    frame
        The frame of a 4D echo, counted from 0. By default, the one that best matches the scan's phase.
    track
        Also follow the whole sequence, with a transform and a verdict for each frame.
    regions
        Labels on the scan. Also writes a row for each, and the echo and its maps on the scan's grid.
    dynamic_range
        Of a log-compressed echo, in dB, for the regions' speckle parameters.
    case
        Your own label for the report.
    report
        Write report.html.
    """
    check_output(out, [echo, scan, echo_model, scan_model, start, regions], folder=True)
    with progress_bar() as progress:
        fusion = sf.register(
            echo,
            scan,
            modality=modality,
            method=method,
            rigid=rigid,
            echo_model=echo_model,
            scan_model=scan_model,
            start=start,
            frame=frame,
            track=track,
            regions=regions,
            dynamic_range=dynamic_range,
            series=series,
            phase=phase,
            spacing=spacing,
            progress=part(progress, 0, 0.8),
        )
        progress("Writing", 0.8)
        fusion.save(out, report=report, case=case)
    print(fusion)
    return FAILED if fusion.verdict == "failed" else 0
