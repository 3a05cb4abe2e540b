"""What `characterize` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.provenance import Provenance
from sonofuse.io.frames import SUFFIX, written_together
from sonofuse.io.images import write_image
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import SavedResult, grid_to_record, open_result, write_record
from sonofuse.report.page import ALONE, PAGE, Heading, embed, now
from sonofuse.report.tissue import FitView, TissueView, tissue_figure, tissue_page
from sonofuse.report.viewer.scene import Pictures
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.recording import Recording
from sonofuse.tissue.scale import DESCRIPTIONS

type Histogram = Mapping[str, list[float]]
_NO_CONE = (
    "The paper's method maps the whole screen, and a saved result has no image to find the field of view in."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tissue:
    """A tissue map on the image's grid, from `characterize`. Each frame of a sequence is mapped when asked for.

    Attributes
    ----------
    probability : Image
        Of class `map_class`. It is 0 outside the field of view, and fades to 1/classes in a shadow.
    labels : Image
        The likeliest class, from 1 for the darkest. It is 0 outside the field of view and in shadows.
    confidence : Image or None
        From 0 in a shadow to 1 where sound is seen to have passed. The paper's method has none.
    mixture : Mixture
        The fit.
    map_class : int
        The class that `probability` is of.
    scale : str or None
        What the values were taken to be: `linear`, `decibels` or `compressed`. The paper's method does not ask.
    notes : tuple of str
        What was assumed, and what is in doubt.
    options : mapping
        Those that the map was made with.
    made : str or None
        When. A result from release 0.1.0 does not say.

    Examples
    --------
    >>> tissue = sf.characterize("demo/echo.nii.gz")
    >>> tissue.save("tissue")
    >>> sf.Tissue.load("tissue").mixture.classes
    2
    """

    probability: Image
    labels: Image
    confidence: Image | None
    mixture: Mixture
    map_class: int
    scale: str | None
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    made: str | None = field(default_factory=now)
    provenance: Provenance = field(default_factory=Provenance)
    _histogram: Histogram
    _posterior: Callable[[int], Image]
    _fingerprint: Lazy[str | None]
    _withheld: Lazy[str | None]
    """Why a page must show no pictures."""
    _recording: Recording | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", frozendict(self.options))

    def posterior(self, k: int) -> Image:
        """The probability of any one class.

        Parameters
        ----------
        k : int
            The class, from 1 for the darkest.

        Returns
        -------
        Image
        """
        if k not in range(1, self.mixture.classes + 1):
            raise InputError(None, "There is no class {}", f"Choose from 1 to {self.mixture.classes:d}.", k)
        return self.probability if k == self.map_class else self._posterior(k)

    def save(
        self, folder: FilePath, *, report: bool = True, posteriors: bool = False, case: str | None = None
    ) -> None:
        """Write the maps, the mixture and the report.

        Parameters
        ----------
        folder : path
            An earlier tissue result in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Write report.html.
        posteriors : bool, optional
            Also write the probability of every class.
        case : str, optional
            Your own label for the report.
        """
        layout = tissue_layout(report=report, posteriors=posteriors, paper=self.options["paper"])
        with staged_folder(folder, layout, self) as staged:
            self.write_into(staged, report=report, posteriors=posteriors, heading=Heading(case))

    def write_into(
        self, folder: Path, *, report: bool = True, posteriors: bool = False, heading: Heading = ALONE
    ) -> Pictures:
        """The files of `save`, as a part of a larger result that is being staged. It gives the report's pictures."""
        folder.mkdir(exist_ok=True)
        pictures = Pictures(None)
        with written_together(self._maps, folder) as maps:
            if report:
                page, pictures = self._page(heading, maps)
                (folder / PAGE).write_text(page, encoding="utf-8")
        for number in range(1, self.mixture.classes + 1) if posteriors else ():
            write_image(self.posterior(number), folder / f"posterior_{number}{SUFFIX}")
        self.mixture.save(folder / "mixture.json")
        record = {
            "case": heading.case,
            "made": self.made,
            "image": self._fingerprint.value,
            "grid": grid_to_record(self.probability.grid),
            "frames": self.probability.frames,
            "options": self.options,
            "map_class": self.map_class,
            "scale": self.scale,
            "converged": self.mixture.converged,
            "notes": self.notes,
            "withheld": self._withheld.value,
            "mixture": self.mixture.to_record(),
            "histogram": self._histogram,
        }
        write_record(folder, "tissue", record)
        return pictures

    @classmethod
    def load(cls, folder: FilePath) -> Tissue:
        """Read what `save` wrote. It holds no copy of the image, so its pictures show the map alone.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        Tissue
        """
        saved = open_result(folder, "tissue")
        with parsing(folder, "a tissue result"):
            record, paper = saved.record, saved.record["options"]["paper"]
            return cls(
                probability=saved.image(f"tissue{SUFFIX}"),
                labels=saved.image(f"labels{SUFFIX}"),
                confidence=None if paper else saved.image(f"confidence{SUFFIX}"),
                mixture=Mixture.from_record(record["mixture"], str(folder)),
                map_class=record["map_class"],
                scale=record.get("scale"),
                notes=tuple(record["notes"]),
                options=record["options"],
                made=record.get("made"),
                _histogram=record["histogram"],
                _posterior=partial(_saved_posterior, saved),
                _fingerprint=Lazy.ready(record["image"]),
                _withheld=Lazy.ready(_NO_CONE if paper else record.get("withheld")),
            )

    def plot(self, frame: int = 0) -> Figure:
        """Draw the map over the image, and the histogram with the fitted classes.

        Parameters
        ----------
        frame : int, optional
            Of a sequence.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return tissue_figure(
            self._view({name: image.frame(frame) for name, image in self._maps.items()}, frame)
        )

    def _repr_html_(self) -> str:
        return embed(self._page(ALONE, self._maps)[0])

    def __repr__(self) -> str:
        frames = f", {self.probability.frames} frames" if self.probability.frames > 1 else ""
        method = "the paper's method" if self.options["paper"] else "the default method"
        head = (
            f"Tissue: probability of class {self.map_class} on {self.probability.grid}{frames}, by {method}"
        )
        head += f", from {DESCRIPTIONS[self.scale]}" if self.scale else ""
        return "\n".join([head, repr(self.mixture), *(f"Note: {note}" for note in self.notes)])

    @property
    def _maps(self) -> dict[str, Image]:
        images = {"tissue": self.probability, "labels": self.labels, "confidence": self.confidence}
        return {name: image for name, image in images.items() if image is not None}

    def _page(self, heading: Heading, maps: Mapping[str, Image]) -> tuple[str, Pictures]:
        view, withheld = self._view(maps), self._withheld.value
        pictures = Pictures(None if withheld else view.scene, withheld)
        return tissue_page(view, pictures, self.made, heading), pictures

    def _view(self, maps: Mapping[str, Image], frame: int | None = None) -> TissueView:
        """Of one `frame`, or of them all."""
        images = {"probability" if name == "tissue" else name: image for name, image in maps.items()}
        shown = maps["labels"].volume > 0
        if self._recording:
            echo = self._recording.frame(frame or 0)
            images["image"], shown = self._recording.image if frame is None else echo.image, echo.region
        fit = fit_view(self.mixture, self._histogram)
        return TissueView(
            images, shown, fit, self.map_class, self.options, self.notes, DESCRIPTIONS.get(self.scale or "")
        )


def tissue_layout(*, report: bool, posteriors: bool, paper: bool) -> Layout:
    maps = ["tissue", "labels", *["confidence"] * (not paper), *["posterior_[0-9]*"] * posteriors]
    return Layout("tissue", (*(name + SUFFIX for name in maps), "mixture.json", RECORD, *[PAGE] * report))


def fit_view(mixture: Mixture, histogram: Histogram) -> FitView:
    greys = np.linspace(histogram["edges"][0], histogram["edges"][-1], 200)
    curves = mixture.weights[:, None] * np.exp(mixture.log_densities(greys))
    return FitView(mixture.to_record() | {"deviations": mixture.deviations}, histogram, greys, curves)


def _saved_posterior(saved: SavedResult, number: int) -> Image:
    if not saved.holds(name := f"posterior_{number}{SUFFIX}"):
        raise InputError(saved.folder, "does not hold every class's posterior", "Save with posteriors=True.")
    return saved.image(name)
