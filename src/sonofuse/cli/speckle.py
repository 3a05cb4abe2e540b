from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import progress_bar
from sonofuse.core.progress import part
from sonofuse.io.outputs import check_output


def speckle(
    image: Path,
    *,
    out: Path,
    window: float | None = None,
    rf: bool = False,
    dynamic_range: float | None = None,
    regions: Path | None = None,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Map the Nakagami and homodyned K parameters of an ultrasound image or sequence.

    Parameters
    ----------
    image
        An image file, or a folder of DICOM files.
    out
        The folder for the maps.
    window
        The window's width in mm, or in pixels if the spacing is unknown. By default it holds 1000 voxels.
    rf
        The image holds RF lines: detect their envelope first.
    dynamic_range
        The image is log-compressed, with this many dB from black to white: undo that first.
    regions
        Labels. Write regions.csv, with a row of statistics for each.
    """
    check_output(out, [image, regions], folder=True)
    with progress_bar() as progress:
        result = sf.speckle(
            image,
            window=window,
            rf=rf,
            dynamic_range=dynamic_range,
            regions=regions,
            series=series,
            phase=phase,
            spacing=spacing,
            progress=part(progress, 0, 0.7),
        )
        progress("Writing", 0.7)
        result.save(out)
    print(result)
