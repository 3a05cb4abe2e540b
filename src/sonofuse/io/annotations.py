"""What a file says beside its voxels and geometry: when each frame was taken, and what each label means."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sonofuse.core.labels import Segment


@dataclass(frozen=True)
class Annotations:
    times: tuple[float, ...] = ()
    """In ms."""
    segments: Mapping[int, Segment] = field(default_factory=dict)

    @classmethod
    def regular(cls, first: float, interval: float, frames: int) -> Annotations:
        return cls(frame_times(first + interval * np.arange(frames), frames))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Annotations:
        segments = {
            int(label): Segment(str(name), colour if re.fullmatch("#[0-9a-f]{6}", colour or "") else None)
            for label, (name, colour) in record["segments"].items()
        }
        return cls(frame_times(record["times"], len(record["times"])), segments)

    @property
    def record(self) -> dict[str, Any]:
        """For formats that have no place of their own for it."""
        return {"times": self.times, "segments": dict(self.segments)}

    @property
    def interval(self) -> float:
        return float(np.diff(self.times).mean())

    @property
    def is_regular(self) -> bool:
        return not self.times or np.ptp(np.diff(self.times)) < 2e-3


def frame_times(milliseconds: Iterable[float], frames: int) -> tuple[float, ...]:
    """Empty unless there is one for each frame, and they rise."""
    times = np.round(np.array(list(milliseconds), float), 3)
    is_sound = len(times) == frames > 1 and np.isfinite(times).all() and (np.diff(times) > 0).all()
    return tuple(times.tolist()) if is_sound else ()
