"""Tissue characterization."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from sonofuse.api.frames import frame_by_frame
from sonofuse.api.tissue_results import Source, Tissue, TissueComparison
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.progress import Progress, silent
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, read_labels, require_contrast
from sonofuse.io.reading import FilePath
from sonofuse.tissue.envelope import looks_like_rf
from sonofuse.tissue.families import FAMILIES
from sonofuse.tissue.mixture import Mixture
from sonofuse.tissue.samples import Samples
from sonofuse.tissue.scene import Recording

_PAPER = {"threshold": 10.0, "subsample": 100, "max_iterations": 700, "tolerance": 1e-3}
_USUAL = {"threshold": None, "subsample": 1, "max_iterations": 700, "tolerance": 1e-3}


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
    progress: Progress = silent,
) -> Any:
    """Map the probability of tissue in an ultrasound image or sequence (Curiale et al. 2015).

    Returns a `Tissue`; or, for `family="all"`, a `TissueComparison` that ranks one for each family.

    Parameters
    ----------
    family
        gamma, gaussian, rayleigh, gengamma, nakagami, or all.
    classes
        How many, or "auto". They are numbered from 1, darkest first.
    map_class
        The class whose probability is mapped. By default it is the brightest; 1 maps blood.
    mask
        Only where it is not 0 is the image fitted and mapped.
    paper
        The authors' plain method: each voxel by its own value, with no field of view, gain or context.
    threshold
        Darker voxels are left out of the fit, but are still mapped. With `paper`, 10.
    subsample
        Fit every k-th voxel. Raising it saves little time. With `paper`, 100.
    max_iterations, tolerance
        The fit stops after 700 iterations, or when no parameter moves by 0.001.
    mixture
        A fitted mixture or its file, to apply in place of a fit. It brings its own family and classes.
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
        raise InputError(f"subsample is {subsample}. Give a whole number, 1 or more.")
    if mixture is None:
        classes = int(classes) if isinstance(classes, str) and classes.strip().isdecimal() else classes
        stopping = {name: options[name] for name in ("max_iterations", "tolerance")}
        names = FAMILIES if str(family).lower() == "all" else [family]
        makers: list[Callable[[int | str], Mixture]] = [partial(Mixture, name, **stopping) for name in names]
        makers[0](classes)  # refuses bad options before any file is read
    progress("Reading", 0)
    echo = read_image(image, series=series, phase=phase, spacing=spacing)
    if echo.frames == 1:
        require_contrast(echo)
    if looks_like_rf(echo.volume):
        raise InputError(
            f"{echo.name} has many negative values, so it is no echo envelope. "
            "For RF lines, map the envelope that `sonofuse speckle --rf` writes."
        )
    recording = Recording(echo, _read_mask(mask, echo), options["threshold"], options["subsample"])
    source = Source(recording, (image, mask, mixture))
    options |= {"paper": paper, "masked": mask is not None, "fitted": mixture is None}

    progress("Fitting", 0.2)
    if mixture is None:
        fits = [_fit(recording, make, classes, paper) for make in makers]
    else:
        applied = copy(mixture) if isinstance(mixture, Mixture) else Mixture.load(mixture)
        fits = [(applied, _samples(recording, applied, paper))]
    for fitted, _ in fits:
        if map_class is not None and map_class not in range(1, fitted.classes + 1):
            raise InputError(f"map_class is {map_class}. Choose from 1 (the darkest) to {fitted.classes}.")
    results = {fit[0].family: partial(_tissue, source, *fit, map_class, options) for fit in fits}
    if len(fits) > 1:
        return TissueComparison.of(fits, results, source)
    progress("Mapping", 0.6)
    return results.popitem()[1]()


def _read_mask(mask: ImageSource | None, echo: Image) -> np.ndarray | None:
    if mask is None:
        return None
    labels = read_labels(mask, echo.grid)
    if labels.frames > 1:
        raise InputError(f"{labels.name} has {labels.frames} frames. Give one mask for the whole sequence.")
    if not labels.volume.any():
        raise InputError(f"The mask {labels.name} is empty. Mark the voxels to map with any value but 0.")
    return labels.volume != 0


def _fit(
    recording: Recording, make: Callable[[int | str], Mixture], classes: int | str, paper: bool
) -> tuple[Mixture, Samples]:
    if paper:
        return make(classes).fit_samples(recording.plain_samples, paper=True), recording.plain_samples
    if classes == "auto":
        classes = make(classes).fit_samples(recording.samples_in_context(2)[0].pooled(), fewest=2).classes
    samples, priors, levels = recording.samples_in_context(int(classes))
    return make(classes).fit_in_context(samples, priors, levels), samples


def _samples(recording: Recording, mixture: Mixture, paper: bool) -> Samples:
    """What an applied mixture is shown against."""
    if paper or mixture.levels is None:
        return recording.plain_samples
    return recording.samples_in_context(mixture.levels)[0]


def _tissue(
    source: Source, mixture: Mixture, samples: Samples, map_class: int | None, options: dict[str, Any]
) -> Tissue:
    echo, mapped = source.recording.image, int(map_class or mixture.classes)

    def maps(number: int) -> dict[str, Image]:
        def compute(index: int) -> dict[str, np.ndarray]:
            found = source.recording.scene(index).maps(mixture, number - 1, options["paper"])
            return {name: volume for name, volume in vars(found).items() if volume is not None}

        return frame_by_frame(compute, echo.grid, echo.frames)

    notes = echo.notes
    if not mixture.converged:
        notes += (
            f"The {mixture.family} fit did not converge in {mixture.iterations} iterations. Allow more.",
        )
    if echo.modality in ("ct", "mr"):
        notes += (f"The image says that it is {echo.modality.upper()}, but these are models of ultrasound.",)
    images = maps(mapped)
    if "confidence" in images:
        inside = images["probability"].volume[::3, ::3, ::3] > 0
        if (images["labels"].volume[::3, ::3, ::3][inside] == 0).sum() > inside.sum() / 3:
            notes += (
                "Much of the image looks like acoustic shadow, where the map is unknown. See the confidence.",
            )
    return Tissue(
        images["probability"],
        images["labels"],
        images.get("confidence"),
        copy(mixture),
        mapped,
        notes,
        options,
        samples.histogram(),
        lambda number: maps(number)["probability"],
        source,
    )
