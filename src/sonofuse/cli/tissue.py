from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import progress_bar
from sonofuse.core.progress import part
from sonofuse.io.outputs import check_output


def tissue(
    image: Path,
    *,
    out: Path,
    family: str = "gamma",
    classes: str = "2",
    map_class: int | None = None,
    mask: Path | None = None,
    paper: bool = False,
    threshold: float | None = None,
    subsample: int | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    mixture: Path | None = None,
    posteriors: bool = False,
    case: str | None = None,
    report: bool = True,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Map the probability of tissue in an ultrasound image or sequence.

    Parameters
    ----------
    image
        An image file, or a folder of DICOM files.
    out
        The folder for the maps, the mixture and the report.
    family
        gamma, gaussian, rayleigh, gengamma or nakagami; or all, to fit each and rank them.
    classes
        How many, or auto. They are numbered from 1, darkest first.
    map_class
        The class whose probability is mapped. By default it is the brightest; 1 maps blood.
    mask
        Fit and map only where this image is not 0.
    paper
        Use the plain method of Curiale et al.: no field of view, gain or spatial context.
    threshold
        Leave darker voxels out of the fit. With --paper, 10.
    subsample
        Fit every k-th voxel. With --paper, 100.
    max_iterations
        Stop the fit after this many, by default 700.
    tolerance
        Stop the fit when no parameter moves by this much, by default 0.001.
    mixture
        Apply an earlier result's mixture.json, in place of a fit.
    posteriors
        Also write the probability of every class.
    case
        Your own label for the report.
    report
        Write report.html.
    """
    check_output(out, [image, mask, mixture], folder=True)
    with progress_bar() as progress:
        result = sf.characterize(
            image,
            family=family,
            classes=classes,
            map_class=map_class,
            mask=mask,
            paper=paper,
            threshold=threshold,
            subsample=subsample,
            max_iterations=max_iterations,
            tolerance=tolerance,
            mixture=mixture,
            series=series,
            phase=phase,
            spacing=spacing,
            progress=part(progress, 0, 0.7),
        )
        progress("Writing", 0.7)
        result.save(out, report=report, posteriors=posteriors, case=case)
    print(result)
