"""Tissue characterization."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, silent
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.filters.field_of_view import doubt_about_cone
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.frames import frame_by_frame
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, read_labels, require_contrast
from sonofuse.io.outputs import Layout
from sonofuse.io.reading import FilePath
from sonofuse.io.records import fingerprint
from sonofuse.tissue.comparison import TissueComparison, comparison_layout
from sonofuse.tissue.mixture.families import FAMILIES
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.mixture.samples import Samples
from sonofuse.tissue.recording import EchoFrame, Recording
from sonofuse.tissue.result import Tissue, tissue_layout
from sonofuse.tissue.scale import has_speckle
from sonofuse.tissue.speckle.envelope import looks_like_rf

_PAPER = {"threshold": 10.0, "subsample": 100, "max_iterations": 700, "tolerance": 1e-3}
_NO_CONE = 0.7  # an echo with a cone fills less of its image
_USUAL = {"threshold": None, "subsample": 1, "max_iterations": 700, "tolerance": 1e-3}


@own_threads
def characterize(
    image: ImageSource,
    *,
    family: str = "gamma",
    classes: int | str = 2,
    map_class: int | None = None,
    mask: ImageSource | None = None,
    paper: bool = False,
    threshold: float | None = None,
    subsample: int | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    mixture: Mixture | FilePath | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    progress: Progress = silent,
) -> Tissue | Any:
    """Map the probability of tissue in an ultrasound image or sequence.

    Parameters
    ----------
    image : path, or any image that `read` takes
        An image file, or a folder of DICOM files.
    family : str, optional
        gamma, gaussian, rayleigh, gengamma or nakagami; or all, to fit each and rank them.
    classes : int or "auto", optional
        How many, or auto. They are numbered from 1, darkest first. An image that shows only one gets one.
    map_class : int, optional
        The class whose probability is mapped. By default it is the brightest; 1 maps blood.
    mask : path, or any image that `read` takes, optional
        Fit and map only where this image is not 0.
    paper : bool, optional
        Use the plain method of Curiale et al.: no field of view, gain or spatial context.
    threshold : float, optional
        Leave darker voxels out of the fit. They are still mapped. With the paper's method, 10.
    subsample : int, optional
        Fit every k-th voxel, which saves little time. With the paper's method, 100.
    max_iterations : int, optional
        Stop the fit after this many, by default 700.
    tolerance : float, optional
        Stop the fit when no parameter moves by this much, by default 0.001.
    mixture : Mixture or path, optional
        Apply an earlier result's mixture.json, in place of a fit. It brings its own family and classes.
    series, phase, spacing, third_axis : optional
        As for `read`.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Tissue or TissueComparison
        The second for `family="all"`. Type checkers take it for a `Tissue`.

    Raises
    ------
    InputError
        If the image cannot be read, is constant or holds RF lines, or an option is out of range.

    References
    ----------
    Curiale, Vegas-Sánchez-Ferrero and Aja-Fernández. Probabilistic Tissue Characterization for Ultrasound
    Images. Insight Journal, 2015.

    Examples
    --------
    A dark cavity in bright tissue:

    >>> y, x = np.mgrid[:200, :200]
    >>> echo = np.random.default_rng(0).gamma(8, np.where(np.hypot(y - 100, x - 100) < 50, 3, 11))
    >>> probability = sf.characterize(echo).probability.array
    >>> round(float(probability[100, 100])), round(float(probability[100, 20]))
    (0, 1)
    """
    given = {
        "threshold": threshold,
        "subsample": subsample,
        "max_iterations": max_iterations,
        "tolerance": tolerance,
    }
    options: dict[str, Any] = (_PAPER if paper else _USUAL) | {
        k: v for k, v in given.items() if v is not None
    }
    if subsample is not None and not (isinstance(subsample, int | np.integer) and subsample >= 1):
        raise InputError(None, "subsample is {}", "Give a whole number, 1 or more.", subsample)
    if mixture is None:
        if isinstance(classes, str):
            classes = int(classes) if classes.strip().isdecimal() else classes.lower()
        stopping = {name: options[name] for name in ("max_iterations", "tolerance")}
        names = FAMILIES if _compares(family, mixture) else [family]
        makers: list[Callable[[int | str], Mixture]] = [partial(Mixture, name, **stopping) for name in names]
        makers[0](classes)  # refuses bad options before any file is read
    progress("Reading", 0)
    echo = read_image(image, series=series, phase=phase, spacing=spacing, third_axis=third_axis)
    if echo.frames == 1:
        require_contrast(echo)
    if looks_like_rf(echo.volume):
        raise InputError(
            echo.name,
            "swings between negative and positive values, so it is no echo envelope",
            "For RF lines, map the envelope that `sonofuse speckle --rf` writes.",
        )
    recording = Recording(echo, _read_mask(mask, echo), options["threshold"], options["subsample"], paper)
    provenance = provenance_of(echo, mask, mixture)
    options |= {"paper": paper, "masked": mask is not None, "fitted": mixture is None}

    progress("Fitting", 0.2)
    if mixture is None:
        fits = [_fit(recording, make, classes, paper) for make in makers]
    else:
        applied = copy(mixture) if isinstance(mixture, Mixture) else Mixture.load(mixture)
        fits = [(applied, _samples(recording, applied, paper))]
    for fitted, _ in fits:
        most = (
            max(fitted.classes, classes) if mixture is None and isinstance(classes, int) else fitted.classes
        )
        if map_class is not None and map_class not in range(1, most + 1):
            raise InputError(None, "map_class is {}", f"Choose from 1 (the darkest) to {most:d}.", map_class)
    results = {
        fit[0].family: partial(_tissue, recording, provenance, *fit, map_class, options) for fit in fits
    }
    if len(fits) > 1:
        return TissueComparison.from_fits(fits, results, paper, provenance)
    progress("Mapping", 0.6)
    return results.popitem()[1]()


def layout_for(
    *,
    family: str = "gamma",
    mixture: object = None,
    paper: bool = False,
    report: bool = True,
    posteriors: bool = False,
    **_: Any,
) -> Layout:
    """The files that `characterize` and `save` will write with these options."""
    layout = comparison_layout if _compares(family, mixture) else tissue_layout
    return layout(report=report, posteriors=posteriors, paper=paper)


def _compares(family: str, mixture: object) -> bool:
    return mixture is None and str(family).lower() == "all"


def _read_mask(mask: ImageSource | None, echo: Image) -> np.ndarray | None:
    if mask is None:
        return None
    labels = read_labels(mask, echo.grid)
    if labels.frames > 1:
        raise InputError(
            labels.name, f"has {labels.frames:d} frames", "Give one mask for the whole sequence."
        )
    if not labels.volume.any():
        raise InputError(labels.name, "is empty as a mask", "Mark the voxels to map with any value but 0.")
    return labels.volume != 0


def _fit(
    recording: Recording, make: Callable[[int | str], Mixture], classes: int | str, paper: bool
) -> tuple[Mixture, Samples]:
    if paper:
        return make(classes).fit_samples(recording.plain_samples, paper=True), recording.plain_samples
    first = recording.first
    if recording.image.frames == 1 and first.surroundings.shows_one_class():
        classes = 1
    elif classes == "auto":
        pooled = recording.samples_in_context(2, first.scale)[0].pooled()
        classes = make(classes).fit_samples(pooled, fewest=2).classes
    samples, priors = recording.samples_in_context(int(classes), first.scale)
    return make(classes).fit_in_context(samples, priors), samples


def _samples(recording: Recording, mixture: Mixture, paper: bool) -> Samples:
    """What an applied mixture is shown against."""
    if paper:
        return recording.plain_samples
    return recording.samples_in_context(mixture.classes, recording.first.scale.for_mixture(mixture.means[0]))[
        0
    ]


def _maps(
    recording: Recording, provenance: Provenance, mixture: Mixture, paper: bool, number: int
) -> dict[str, Image]:
    def compute(index: int) -> dict[str, np.ndarray]:
        return recording.frame(index).maps(mixture, number - 1, paper)

    return frame_by_frame(compute, recording.image.made_from(provenance))


def _posterior(*arguments: Any) -> Image:
    return _maps(*arguments)["probability"]


def _tissue(
    recording: Recording,
    provenance: Provenance,
    mixture: Mixture,
    samples: Samples,
    map_class: int | None,
    options: dict[str, Any],
) -> Tissue:
    echo, first = recording.image, recording.first
    mapped = min(int(map_class or mixture.classes), mixture.classes)
    images = _maps(recording, provenance, mixture, options["paper"], mapped)
    return Tissue(
        probability=images["probability"],
        labels=images["labels"],
        confidence=images.get("confidence"),
        mixture=copy(mixture),
        map_class=mapped,
        scale=None if options["paper"] else first.scale.name,
        notes=(*echo.notes, *_doubts(first, mixture, images, options["paper"])),
        options=options,
        provenance=provenance,
        _histogram=samples.histogram(),
        _posterior=partial(_posterior, recording, provenance, mixture, options["paper"]),
        _fingerprint=Lazy(lambda: fingerprint(echo)),
        _withheld=Lazy(lambda: doubt_about_cone(first.image, first.region)),
        _recording=recording,
    )


def _doubts(frame: EchoFrame, mixture: Mixture, images: dict[str, Image], paper: bool) -> Iterator[str]:
    if not mixture.converged:
        yield f"The {mixture.family} fit did not converge in {mixture.iterations} iterations. Allow more."
    if (modality := frame.image.modality) in ("ct", "mr"):
        yield f"The image says that it is {modality.upper()}, but these are models of ultrasound."
    if paper:
        return
    if modality is None and frame.cone[::3, ::3, ::3].mean() > _NO_CONE and not has_speckle(frame.grey):
        yield "The image has no cone and no speckle. It may be a CT or MR, but these are models of ultrasound."
    if mixture.classes == 1:
        yield "One class describes the whole image, so the map does not tell blood from tissue."
    inside = images["probability"].volume[::3, ::3, ::3] > 0
    if (images["labels"].volume[::3, ::3, ::3][inside] == 0).sum() > inside.sum() / 3:
        yield "Much of the image looks like acoustic shadow, where the map is unknown. See the confidence."
