"""What `register` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from sonofuse.api.apply import Side, carry
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads
from sonofuse.core.transforms import Affine, Transform
from sonofuse.edges.model_file import model_fingerprint
from sonofuse.filters.resample import resample
from sonofuse.io.images import read_image, write_image
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import fingerprint, grid_from_record, grid_to_record, read_record, write_record
from sonofuse.registration.target import Outcome, Target
from sonofuse.registration.verdict import Alignment, Check, Verdict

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
        transforms = {"echo_to_scan": self.echo_to_scan, "scan_to_echo": self.scan_to_echo}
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
        from sonofuse.io.transforms import write_displacement_field, write_transform

        folder.mkdir(exist_ok=True)
        write_transform(self.echo_to_scan, folder / "echo_to_scan.h5")
        write_transform(self.scan_to_echo, folder / "scan_to_echo.h5")
        write_transform(self.rigid, folder / "echo_to_scan_rigid.tfm")
        field_grid = self.echo_grid.with_step(_FIELD_STEP)
        write_displacement_field(self.echo_to_scan, field_grid, folder / "echo_to_scan_field.nii.gz")
        write_image(self.scan_on_echo, folder / "scan_on_echo.nii.gz")
        origin = self._origin
        record = {
            "case": case,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "method": self.method,
            "notes": self.notes,
            "checks": [asdict(check) for check in self.checks],
            "options": self.options,
            "sha256": read_record(origin, "fusion")["sha256"]
            if isinstance(origin, Path)
            else origin.fingerprints(),
            "timings": self.timings,
            "echo_grid": grid_to_record(self.echo_grid),
            "scan_grid": grid_to_record(self.scan_grid),
            "rigid": self.rigid.matrix,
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
            return cls(alignment, *grids, tuple(record["notes"]), record["options"], record["timings"], home)

    def __repr__(self) -> str:
        kind = "rigid" if self.options["rigid"] else "deformable"
        lines = [f"Fusion: {self.verdict} ({kind}, by {self.method})", *self.reasons]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])
