"""What `characterize` returns for `family="all"`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from sonofuse.core.provenance import Provenance
from sonofuse.io.ledger import RECORD
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import open_result, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import ALONE, PAGE, Heading, embed, now
from sonofuse.report.tissue import FitView, families_page
from sonofuse.report.viewer.scene import Pictures
from sonofuse.tissue.mixture.families import FAMILIES
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.mixture.samples import Samples
from sonofuse.tissue.result import Tissue, fit_view, tissue_layout


@dataclass(frozen=True, eq=False, repr=False)
class TissueComparison(Mapping[str, Tissue]):
    """A mapping from each family's name to its `Tissue`, best fit first. Each is mapped when asked for.

    Attributes
    ----------
    ranking : tuple of mapping
        A row for each family, with its log-likelihood and BIC. A better fit is not by itself a better map.

    Examples
    --------
    >>> families = sf.characterize("demo/echo.nii.gz", family="all")
    >>> len(families), families["rayleigh"].mixture.family
    (5, 'rayleigh')
    """

    ranking: tuple[Mapping[str, Any], ...]
    _fits: Mapping[str, FitView]
    _results: Mapping[str, Callable[[], Tissue]]
    _paper: bool
    _made: str | None
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_fits(
        cls,
        fits: Sequence[tuple[Mixture, Samples]],
        results: Mapping[str, Callable[[], Tissue]],
        paper: bool,
        provenance: Provenance,
    ) -> TissueComparison:
        """Rank the fits by BIC."""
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
        views = {fit.family: fit_view(fit, samples.histogram()) for fit, samples in fits}
        return cls(ranking, views, results, paper, now(), provenance)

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
        """Write the ranking, and a subfolder for each family.

        Parameters
        ----------
        folder, report, posteriors, case
            As for `Tissue.save`.
        """
        layout = comparison_layout(report=report, posteriors=posteriors, paper=self._paper)
        with staged_folder(folder, layout, self) as staged:
            self.write_into(staged, report=report, posteriors=posteriors, heading=Heading(case))

    def write_into(
        self, folder: Path, *, report: bool = True, posteriors: bool = False, heading: Heading = ALONE
    ) -> Pictures:
        """The files of `save`, as a part of a larger result that is being staged. It gives the best one's pictures."""
        inner = heading._replace(home=heading.home and f"../{heading.home}")
        best, *_ = (
            self[family].write_into(folder / family, report=report, posteriors=posteriors, heading=inner)
            for family in self
        )
        write_table(folder / "ranking.csv", self.ranking)
        if report:
            (folder / PAGE).write_text(self._page(heading, linked=True), encoding="utf-8")
        write_record(
            folder, "tissue comparison", {"case": heading.case, "made": self._made, "ranking": self.ranking}
        )
        return best

    @classmethod
    def load(cls, folder: FilePath) -> TissueComparison:
        """Read what `save` wrote.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        TissueComparison
        """
        saved, fits, results = open_result(folder, "tissue comparison"), {}, {}
        with parsing(folder, "a tissue comparison"):
            for family in (Mixture(row["family"]).family for row in saved.record["ranking"]):
                record = open_result(home := saved.folder / family, "tissue").record
                fits[family] = fit_view(
                    Mixture.from_record(record["mixture"], str(home)), record["histogram"]
                )
                results[family] = partial(Tissue.load, home)
            return cls(
                tuple(saved.record["ranking"]),
                fits,
                results,
                record["options"]["paper"],
                saved.record.get("made"),
            )

    def plot(self, frame: int = 0) -> Figure:
        """Draw the family that fits best, as `Tissue.plot` does.

        Parameters
        ----------
        frame : int, optional
            Of a sequence.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self[next(iter(self))].plot(frame)

    def _repr_html_(self) -> str:
        return embed(self._page(ALONE, linked=False))

    def _page(self, heading: Heading, linked: bool) -> str:
        options = {"family": "all", "paper": self._paper}
        return families_page(
            self.ranking, self._fits, linked=linked, made=self._made, options=options, heading=heading
        )

    def __repr__(self) -> str:
        lines = [
            "{rank:>4}  {family:<9}{classes:>8}{log_likelihood:>16.4f}{bic:>10.1f}".format(**row)
            + ("" if row["converged"] else "  NOT converged")
            for row in self.ranking
        ]
        return "\n".join(["rank  family    classes  log-likelihood       BIC", *lines])


def comparison_layout(*, report: bool, posteriors: bool, paper: bool) -> Layout:
    each = tissue_layout(report=report, posteriors=posteriors, paper=paper)
    nested = (f"{family}/{pattern}" for family in FAMILIES for pattern in each.patterns)
    return Layout(each.kind, (*nested, "ranking.csv", RECORD, *[PAGE] * report))
