"""The registration of every frame of a sequence."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.progress import Progress
from sonofuse.core.transforms import Affine, Transform, distance
from sonofuse.io.tables import write_table
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.plan import Plan
from sonofuse.registration.quality.estimate import VERDICTS, Verdict, in_words, stored_estimate
from sonofuse.registration.tracking.follower import Follower, Step
lazy from sonofuse.io.transforms import read_transform, write_transform

TRACK_FILES = ("frames.csv", "frames/echo_to_scan_*.h5")
_WIDEST_GAP = 8.0  # mm


@dataclass(frozen=True, eq=False, repr=False)
class TrackedFrame:
    frame: int
    rigid: Affine
    echo_to_scan: Transform
    expected_error: float | None
    error_bound: float | None
    verdict: Verdict
    reasons: tuple[str, ...]

    @cached_property
    def scan_to_echo(self) -> Transform:
        return self.echo_to_scan.inverse()

    def __repr__(self) -> str:
        estimate = in_words(self.verdict, self.expected_error, self.error_bound)
        return "\n  ".join([f"Frame {self.frame}: {estimate}", *self.reasons])


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """A `TrackedFrame` for each frame. The transforms wait on disk, so that memory stays flat."""

    records: tuple[Mapping[str, Any], ...]
    _file: Callable[[str], Path]
    """Where a file lies, given its name in a result."""
    _intact: bool = True
    """False for the files of format 1, which no checksum vouches for."""

    @classmethod
    def from_alignments(cls, alignments: Iterable[Alignment]) -> Track:
        return cls._spilled(
            (found.estimate.record | {"rigid": found.rigid.matrix}, found.transform) for found in alignments
        )

    @classmethod
    def _spilled(cls, frames: Iterable[tuple[Mapping[str, Any], Transform]]) -> Track:
        home, records = Path(tempfile.mkdtemp(prefix="sonofuse-")), []
        try:
            for index, (record, transform) in enumerate(frames):
                write_transform(transform, home / _name(index))
                records.append(record)
        except BaseException:
            shutil.rmtree(home)
            raise
        track = cls(tuple(records), home.joinpath)
        weakref.finalize(track, shutil.rmtree, home, ignore_errors=True)
        return track

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must outlive this track's temporary folder."""
        return Track._spilled, (list(zip(self.records, (frame.echo_to_scan for frame in self), strict=True)),)

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return tuple(record["verdict"] for record in self.records)

    def notes(self, frame: int, rigid: Affine, grid: Grid) -> Iterator[str]:
        """Whether frames were lost, and whether the track passes through a `frame`'s own registration."""
        if lost := self.verdicts.count("failed"):
            yield f"{lost} of {len(self)} frames could not be followed. Leave out those whose own verdict is failed."
        if (gap := distance(rigid, Affine(self.records[frame]["rigid"]), grid.middle_points)) > _WIDEST_GAP:
            yield (
                f"The track passes {gap:.0f} mm from frame {frame}'s own registration, so one of them is wrong. "
                "Pick point pairs in the report."
            )

    def write_into(self, folder: Path) -> None:
        (folder / _name(0)).parent.mkdir()
        rows = []
        for index, record in enumerate(self.records):
            shutil.copyfile(self._file(_name(index)), folder / _name(index))
            matrix = np.round(record["rigid"], 6)[:3]
            rows.append(
                {"frame": index, "verdict": record["verdict"], "reason": " ".join(record["reasons"])}
                | {f"rigid_{i}{j}": value for (i, j), value in np.ndenumerate(matrix)}
                | {
                    name: round(record[name], 2)
                    for name in ("expected_error", "error_bound")
                    if name in record
                }
            )
        write_table(folder / "frames.csv", rows)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> TrackedFrame:
        index, record = range(len(self))[index], self.records[index]
        transforms = (
            Affine(np.array(record["rigid"])),
            read_transform(self._file(_name(index)), intact=self._intact),
        )
        return TrackedFrame(index, *transforms, **stored_estimate(record))

    def __iter__(self) -> Iterator[TrackedFrame]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        counts = Counter(self.verdicts)
        return f"Track: {len(self)} frames, " + ", ".join(f"{counts[v]} {v}" for v in VERDICTS if counts[v])


def track_sequence(sequence: Image, plan: Plan, chosen: Step, progress: Progress) -> Track:
    """The `chosen` frame, at the scan's phase, is the surest to start from: the first may be half a beat away."""
    follower = Follower(plan, None if chosen.alignment.estimate.verdict == "failed" else chosen)

    def follow(index: int) -> Alignment:
        progress("Tracking", index / sequence.frames)
        return follower.step(sequence.frame(index))

    return Track.from_alignments(map(follow, range(sequence.frames)))


def _name(index: int) -> str:
    return f"frames/echo_to_scan_{index:04d}.h5"
