"""What `register` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.api.apply import Side, carry
from sonofuse.api.fusion_measures import deformation_size, landmark_rows
from sonofuse.api.fusion_regions import Regions
from sonofuse.api.track import Track
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.transforms import Affine, Transform
from sonofuse.edges.model_file import model_fingerprint
from sonofuse.filters.resample import resample
from sonofuse.io.images import read_image, write_image
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import fingerprint, grid_from_record, grid_to_record, read_record, write_record
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.target import Target
from sonofuse.registration.verdict import Alignment, Check, Verdict
from sonofuse.report.fusion import fusion_figure, fusion_page, saved_slices
from sonofuse.report.page import PAGE, embed
from sonofuse.report.slices import Slices, cut_slices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIELD_STEP = 3.0  # mm between the vectors of the displacement field


@dataclass(frozen=True, eq=False)
class Sources:
    """What a result was made from. Of this, only fingerprints are saved."""

    echo: Image
    target: Target
    outcome: Outcome
    inputs: tuple[object, ...]
    """Never to be overwritten."""

    def fingerprints(self) -> dict[str, str]:
        prints = {"echo": fingerprint(self.echo), "scan": fingerprint(self.target.scan)}
        if self.outcome.echo is not None:
            prints |= zip(
                ("echo_model", "scan_model"), map(model_fingerprint, self.target.models), strict=True
            )
        return prints


@dataclass(frozen=True, eq=False, repr=False)
class Fusion:
    """An echo aligned with a scan. The transforms are named for the way that they map points."""

    _alignment: Alignment
    echo_grid: Grid
    scan_grid: Grid
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    timings: Mapping[str, float]
    """In seconds."""
    _origin: Sources | Path
    """The images, or the folder that the result was loaded from."""
    track: Track | None = None
    """With `track=True`, the transform and the verdict of every frame."""
    regions: Regions | None = None
    """With `regions=`, a row for each label, and the echo's maps on the scan's grid."""

    def __post_init__(self) -> None:
        for name in "options", "timings":
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @classmethod
    def of(
        cls, outcome: Outcome, sources: Sources, options: Mapping[str, Any], timings: Mapping[str, float]
    ) -> Fusion:
        echo, scan = sources.echo, sources.target.scan
        notes = (
            *(f"Echo: {note}" for note in echo.notes),
            *(f"Scan: {note}" for note in scan.notes),
            *outcome.notes,
        )
        return cls(outcome.alignment, echo.grid, scan.grid, notes, options, timings, sources)

    @property
    def echo_to_scan(self) -> Transform:
        return self._alignment.transform

    @cached_property
    def scan_to_echo(self) -> Transform:
        return self.echo_to_scan.inverse()

    @property
    def rigid(self) -> Affine:
        """From echo to scan, before any deformation."""
        return self._alignment.rigid

    @property
    def method(self) -> str:
        return self._alignment.method

    @property
    def verdict(self) -> Verdict:
        """`good`, `doubtful` or `failed`."""
        return self._alignment.verdict

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why the verdict is not `good`, gravest first."""
        return self._alignment.reasons

    @property
    def checks(self) -> tuple[Check, ...]:
        """All the evidence for the verdict."""
        return self._alignment.checks

    @property
    def frame(self) -> int | None:
        """The frame of a 4D echo that was registered."""
        return self.options.get("frame")

    @cached_property
    def landmarks(self) -> tuple[Mapping[str, Any], ...]:
        """The landmarks that both models found, and how far apart they lie in mm before and after."""
        if isinstance(origin := self._origin, Path):
            return tuple(self._record.get("landmarks", ()))
        return landmark_rows(origin.outcome, self._start)

    @cached_property
    def deformation(self) -> Mapping[str, float]:
        """How far the rigid stage moved the organ from the start, and how much it was deformed after."""
        if isinstance(origin := self._origin, Path):
            return self._record.get("deformation", {})
        return deformation_size(origin.outcome, origin.echo, self._start)

    @cached_property
    def scan_on_echo(self) -> Image:
        """The scan on the echo's grid, and 0 where it does not reach."""
        if isinstance(self._origin, Path):
            return read_image(self._origin / "scan_on_echo.nii.gz")
        scan = self._origin.target.scan
        return Image(resample(scan.volume, scan.grid, self.echo_grid, self.echo_to_scan), self.echo_grid)

    def apply(self, thing: Any, *, to: Side, **options: Any) -> Any:
        """Carry an image, labels, points or a mesh to the `echo` or the `scan`, as `sonofuse.apply` does."""
        if self.verdict == "failed":
            raise InputError(f"This registration failed, so nothing is carried through it. {self.reasons[0]}")
        transforms: dict[str, Any] = {"echo_to_scan": self.echo_to_scan, "scan_to_echo": self.scan_to_echo}
        return carry(
            thing, to=to, **transforms, echo_grid=self.echo_grid, scan_grid=self.scan_grid, **options
        )

    def save(self, folder: FilePath, *, report: bool = True, case: str | None = None) -> None:
        """Write the transforms, the scan on the echo's grid, `result.json` and the report, which `case` heads."""
        with staged_folder(folder, () if isinstance(self._origin, Path) else self._origin.inputs) as staged:
            self.write_into(staged, report=report, case=case)

    @own_threads
    def write_into(self, folder: Path, *, report: bool = True, case: str | None = None) -> None:
        """The files of `save`, as a part of a larger result that is being staged."""
        folder.mkdir(exist_ok=True)
        origin = self._origin
        jobs: list[Callable[[], Any]] = [
            lambda: self._record["sha256"] if isinstance(origin, Path) else origin.fingerprints(),
            lambda: report and (folder / PAGE).write_text(self._page(case), encoding="utf-8"),
            lambda: self._write_transforms(folder),
            lambda: write_image(self.scan_on_echo, folder / "scan_on_echo.nii.gz"),
        ]
        fingerprints, *_ = thread_map(lambda job: job(), jobs)  # one's imports overlap another's kernels
        for extra in self.track, self.regions:
            if extra:
                extra.write_into(folder)
        record = {
            "case": case,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "method": self.method,
            "notes": self.notes,
            "checks": [asdict(check) for check in self.checks],
            "options": self.options,
            "sha256": fingerprints,
            "timings": self.timings,
            "echo_grid": grid_to_record(self.echo_grid),
            "scan_grid": grid_to_record(self.scan_grid),
            "rigid": self.rigid.matrix,
            "landmarks": self.landmarks,
            "deformation": self.deformation,
            "track": self.track and self.track.records,
            "regions": self.regions and self.regions.rows,
        }
        write_record(folder, "fusion", record)

    @classmethod
    def load(cls, folder: FilePath) -> Fusion:
        """Read what `save` wrote."""
        from sonofuse.io.transforms import read_transform

        record, home = read_record(folder, "fusion"), Path(folder).expanduser()
        with parsing(folder, "a fusion result"):
            checks = tuple(Check(**check) for check in record["checks"])
            rigid = Affine(np.array(record["rigid"], float).reshape(4, 4))
            alignment = Alignment(record["method"], rigid, read_transform(home / "echo_to_scan.h5"), checks)
            grids = grid_from_record(record["echo_grid"]), grid_from_record(record["scan_grid"])
            track = Track(tuple(record["track"]), home) if record.get("track") else None
            regions = Regions.load(record["regions"], home) if record.get("regions") else None
            notes = tuple(record["notes"])
            return cls(alignment, *grids, notes, record["options"], record["timings"], home, track, regions)

    @own_threads
    def plot(self) -> Figure:
        """Three planes through both images, before and after, as a Matplotlib figure."""
        if (slices := self._slices()) is None:
            raise InputError(
                "This result was saved without its report, which holds its pictures. Register again."
            )
        return fusion_figure(slices, str(self).partition("\n")[0])

    @own_threads
    def _repr_html_(self) -> str:
        return embed(self._page(None), height=860)

    def __repr__(self) -> str:
        kind = "rigid" if self.options["rigid"] else "deformable"
        lines = [f"Fusion: {self.verdict} ({kind}, by {self.method})", *self.reasons]
        lines += [repr(extra) for extra in (self.track, self.regions) if extra]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def _start(self) -> Affine:
        """Where the echo lay before: as the user or the headers put it."""
        start = self.options.get("start", "auto")
        return Affine() if isinstance(start, str) else Affine(np.array(start))

    @cached_property
    def _record(self) -> dict[str, Any]:
        assert isinstance(self._origin, Path)
        return read_record(self._origin, "fusion")

    def _slices(self) -> Slices | None:
        if isinstance(origin := self._origin, Path):
            return saved_slices(origin / PAGE)
        return cut_slices(origin.echo, origin.target, origin.outcome, self._start, self.landmarks)

    def _page(self, case: str | None) -> str:
        return fusion_page(self, self._slices(), case)

    def _write_transforms(self, folder: Path) -> None:
        from sonofuse.io.transforms import write_displacement_field, write_transform

        write_transform(self.echo_to_scan, folder / "echo_to_scan.h5")
        write_transform(self.scan_to_echo, folder / "scan_to_echo.h5")
        write_transform(self.rigid, folder / "echo_to_scan_rigid.tfm")
        field_grid = self.echo_grid.with_step(_FIELD_STEP)
        write_displacement_field(self.echo_to_scan, field_grid, folder / "echo_to_scan_field.nii.gz")
