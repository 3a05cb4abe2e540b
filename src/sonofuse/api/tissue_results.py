"""What `characterize` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from sonofuse.api.frames import SUFFIX, write_together
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.io.images import read_image
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import fingerprint, grid_to_record, read_record, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import PAGE, embed
from sonofuse.report.tissue import TissueView, families_page, tissue_figure, tissue_page
from sonofuse.tissue.mixture import Mixture
from sonofuse.tissue.samples import Samples
from sonofuse.tissue.scene import Recording

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Source:
    """What a result was made from. Of this, only the fingerprint is saved."""

    recording: Recording
    inputs: tuple[object, ...]
    """Never to be overwritten."""

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.recording.image)


@dataclass(frozen=True, eq=False, repr=False)
class Tissue:
    """A tissue map on the image's grid. For a sequence, each frame is mapped when it is asked for."""

    probability: Image
    """Of class `map_class`. It is 0 outside the field of view, and fades to 1/classes in a shadow."""
    labels: Image
    """The likeliest class, from 1 for the darkest. It is 0 outside the field of view and in shadows."""
    confidence: Image | None
    """From 0 in a shadow to 1 where sound is seen to have passed. The paper's method has none."""
    mixture: Mixture
    map_class: int
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    _histogram: Mapping[str, list[float]]
    _posterior: Callable[[int], Image]
    _source: Source | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", MappingProxyType(dict(self.options)))

    def posterior(self, number: int) -> Image:
        """The probability of any one class, from 1 for the darkest."""
        if number not in range(1, self.mixture.classes + 1):
            raise InputError(f"There is no class {number}. Choose from 1 to {self.mixture.classes}.")
        return self.probability if number == self.map_class else self._posterior(number)

    def save(
        self, folder: FilePath, *, report: bool = True, posteriors: bool = False, case: str | None = None
    ) -> None:
        """Write the maps and the mixture; with `posteriors`, every class's map. `case` heads the report."""
        with staged_folder(folder, self._source.inputs if self._source else ()) as staged:
            self.write_into(staged, report=report, posteriors=posteriors, case=case)

    def write_into(
        self, folder: Path, *, report: bool = True, posteriors: bool = False, case: str | None = None
    ) -> None:
        """The files of `save`, as a part of a larger result that is being staged."""
        folder.mkdir(exist_ok=True)
        images = {"tissue": self.probability, "labels": self.labels, "confidence": self.confidence}
        write_together({name: image for name, image in images.items() if image is not None}, folder)
        for number in range(1, self.mixture.classes + 1) if posteriors else ():
            write_together({f"posterior_{number}": self.posterior(number)}, folder)
        self.mixture.save(folder / "mixture.json")
        if report:
            (folder / PAGE).write_text(tissue_page(self._view(), case), encoding="utf-8")
        record = {
            "case": case,
            "image": self._source and self._source.fingerprint,
            "grid": grid_to_record(self.probability.grid),
            "frames": self.probability.frames,
            "options": self.options,
            "map_class": self.map_class,
            "converged": self.mixture.converged,
            "notes": self.notes,
            "mixture": self.mixture.to_record(),
            "histogram": self._histogram,
        }
        write_record(folder, "tissue", record)

    @classmethod
    def load(cls, folder: FilePath) -> Tissue:
        """Read what `save` wrote. It holds no copy of the image, so its pictures show the map alone."""
        record, home = read_record(folder, "tissue"), Path(folder).expanduser()

        def posterior(number: int) -> Image:
            if not (path := home / f"posterior_{number}{SUFFIX}").exists():
                raise InputError(
                    f"{folder} does not hold every class's posterior. Save with posteriors=True."
                )
            return read_image(path)

        with parsing(folder, "a tissue result"):
            return cls(
                read_image(home / f"tissue{SUFFIX}"),
                read_image(home / f"labels{SUFFIX}"),
                None if record["options"]["paper"] else read_image(home / f"confidence{SUFFIX}"),
                Mixture.from_record(record["mixture"], str(folder)),
                record["map_class"],
                tuple(record["notes"]),
                record["options"],
                record["histogram"],
                posterior,
                None,
            )

    def plot(self, frame: int = 0) -> Figure:
        """The map over the image, and the histogram with the fitted classes, as a Matplotlib figure."""
        return tissue_figure(self._view(frame))

    def _repr_html_(self) -> str:
        return embed(tissue_page(self._view(), None))

    def __repr__(self) -> str:
        frames = f", {self.probability.frames} frames" if self.probability.frames > 1 else ""
        method = "the paper's method" if self.options["paper"] else "the default method"
        head = (
            f"Tissue: probability of class {self.map_class} on {self.probability.grid}{frames}, by {method}"
        )
        return "\n".join([head, repr(self.mixture), *(f"Note: {note}" for note in self.notes)])

    def _view(self, frame: int = 0) -> TissueView:
        scene = self._source and self._source.recording.scene(frame)
        labels = self.labels.frame(frame).volume
        return TissueView(
            self.probability.grid,
            scene.frame.volume if scene else None,
            scene.region if scene else labels > 0,
            self.probability.frame(frame).volume,
            labels,
            None if self.confidence is None else self.confidence.frame(frame).volume,
            self.mixture,
            self.map_class,
            self._histogram,
            self.options,
            self.notes,
            self.probability.frames,
        )


@dataclass(frozen=True, eq=False, repr=False)
class TissueComparison(Mapping[str, Tissue]):
    """A `Tissue` for each family, best fit first. Each is mapped when asked for, to save memory."""

    ranking: tuple[Mapping[str, Any], ...]
    """A row for each family. A better fit is not by itself a better map."""
    _fits: Mapping[str, tuple[Mixture, Mapping[str, list[float]]]]
    _results: Mapping[str, Callable[[], Tissue]]
    _inputs: tuple[object, ...]

    @classmethod
    def of(
        cls,
        fits: Sequence[tuple[Mixture, Samples]],
        results: Mapping[str, Callable[[], Tissue]],
        source: Source,
    ) -> TissueComparison:
        scored = sorted(
            ((fit.bic(samples.counts.sum()), fit) for fit, samples in fits), key=lambda pair: pair[0]
        )
        ranking = tuple(
            {
                "rank": rank,
                "family": fit.family,
                "classes": fit.classes,
                "log_likelihood": round(fit.log_likelihood, 5),
                "bic": round(bic, 1),
                "iterations": fit.iterations,
                "converged": fit.converged,
            }
            for rank, (bic, fit) in enumerate(scored, 1)
        )
        return cls(
            ranking, {fit.family: (fit, samples.histogram()) for fit, samples in fits}, results, source.inputs
        )

    def __getitem__(self, family: str) -> Tissue:
        return self._results[family]()

    def __contains__(self, family: object) -> bool:
        return family in self._results

    def __iter__(self) -> Iterator[str]:
        return (row["family"] for row in self.ranking)

    def __len__(self) -> int:
        return len(self.ranking)

    def save(
        self, folder: FilePath, *, report: bool = True, posteriors: bool = False, case: str | None = None
    ) -> None:
        """Write the ranking, and a subfolder for each family as `Tissue.save` does."""
        with staged_folder(folder, self._inputs) as staged:
            for family in self:
                self[family].write_into(staged / family, report=report, posteriors=posteriors, case=case)
            write_table(staged / "ranking.csv", self.ranking)
            if report:
                (staged / PAGE).write_text(
                    families_page(self.ranking, self._fits, case, linked=True), encoding="utf-8"
                )
            write_record(staged, "tissue comparison", {"case": case, "ranking": self.ranking})

    @classmethod
    def load(cls, folder: FilePath) -> TissueComparison:
        with parsing(folder, "a tissue comparison"):
            ranking, fits, results = tuple(read_record(folder, "tissue comparison")["ranking"]), {}, {}
            for family in (Mixture(row["family"]).family for row in ranking):
                record = read_record(home := Path(folder) / family, "tissue")
                fits[family] = Mixture.from_record(record["mixture"], str(home)), record["histogram"]
                results[family] = partial(Tissue.load, home)
        return cls(ranking, fits, results, ())

    def plot(self, frame: int = 0) -> Figure:
        """The figure of the family that fits best."""
        return self[next(iter(self))].plot(frame)

    def _repr_html_(self) -> str:
        return embed(families_page(self.ranking, self._fits, None, linked=False))

    def __repr__(self) -> str:
        lines = [
            "{rank:>4}  {family:<9}{classes:>8}{log_likelihood:>16.4f}{bic:>10.1f}".format(**row)
            + ("" if row["converged"] else "  NOT converged")
            for row in self.ranking
        ]
        return "\n".join(["rank  family    classes  log-likelihood       BIC", *lines])
