"""The images in a folder of DICOM files. Their descriptions are header text, so they never enter a result."""

from dataclasses import dataclass

from sonofuse.core.errors import InputError


@dataclass(frozen=True)
class SeriesEntry:
    key: str
    """What `--series` takes to choose it."""
    modality: str | None
    size: tuple[int, ...]
    """x first, with 1 for the slices of a 2D image. Empty where the file holds no standard image."""
    frames: int
    description: str

    def __str__(self) -> str:
        return f"{self.key}: {self.description}"


def listed(entries: tuple[SeriesEntry, ...]) -> str:
    return "".join(f"\n  {entry}" for entry in entries)


class SeveralSeriesError(InputError):
    """A folder holds more than one image that could be meant."""

    def __init__(self, folder: object, entries: tuple[SeriesEntry, ...]) -> None:
        super().__init__(folder, "holds several images", "Choose one with --series.", listed(entries))
        self.entries = entries
