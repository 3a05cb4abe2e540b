"""Sorting a folder's files into the images that a user could mean, and choosing one."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID, MRSpectroscopyStorage

from sonofuse.core.errors import InputError
from sonofuse.core.modality import ALIASES
from sonofuse.io.dicom import ultrasound
from sonofuse.io.dicom.header import read_header, text
from sonofuse.io.dicom.pixels import Pixels
from sonofuse.io.dicom.planes import Plane, read_planes
from sonofuse.io.dicom.segments import open_segmentation
from sonofuse.io.dicom.stacks import normal_of, open_stack, places
from sonofuse.io.listing import SeriesEntry, SeveralSeriesError, listed
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import cut_short, parsing

_VENDOR_GROUPS = (0x200D, 0x7FE1)  # where Philips and GE keep their raw data
_DRAWN = ("SEG", "RTSTRUCT")
_DIRECTORY = "1.2.840.10008.1.3.10"


@dataclass
class _Candidate:
    """A stack of parallel planes, or else one file of ultrasound or of unplaced pictures."""

    path: Path
    uids: list[str]
    numbers: list[str]
    description: str
    modality: str
    space: str
    study: str
    size: tuple[int, ...] = ()
    frames: int = 1
    planes: list[Plane] = field(default_factory=list)
    notes: tuple[str, ...] = ()

    @property
    def kind(self) -> str | None:
        return ALIASES.get(self.modality.lower())

    def is_crossed_by(self, other: _Candidate) -> bool:
        """Whether both are cine MR of one study, and the other has fewer slices at an angle to these."""
        cines = all(one.kind == "mr" and one.planes and one.frames > 1 for one in (self, other))
        if not cines or self.space != other.space or self.size[2] <= max(other.size[2], 2):
            return False
        return abs(normal_of(self.planes[0]) @ normal_of(other.planes[0])) < 0.9

    def open(self, source: Path) -> ImageProxy:
        if self.planes:
            return open_stack(source, self.planes, self.kind)
        with parsing(self.path, "DICOM"):
            dataset, end = read_header(self.path)
            if self.modality == "SEG":
                return open_segmentation(self.path, dataset)
            if self.modality == "RTSTRUCT":
                remedy = (
                    "Convert it to a label map with 3D Slicer's SlicerRT extension, or with dcmrtstruct2nii."
                )
                raise InputError(self.path, "is an RTSTRUCT, whose contours are not read", remedy)
            if "Rows" not in dataset:
                ultrasound.refuse_proprietary(dataset, self.path, end, end)
                raise InputError(
                    self.path, "holds no image in a standard form", "Export it as a Cartesian volume."
                )
            return ultrasound.open_clip(dataset, Pixels(self.path, dataset, end), self.kind)

    def __str__(self) -> str:
        size = "×".join(map(str, self.size[: 2 if self.size[2:] == (1,) else 3])) or (
            "labels" if self.modality in _DRAWN else "no standard image"
        )
        frames = f", {self.frames} {'phases' if self.planes else 'frames'}" if self.frames > 1 else ""
        merged = f" (series {', '.join(self.numbers)})" if len(self.numbers) > 1 else ""
        name = self.description if self.planes else f"{self.description} {self.path.name}".strip()
        return "".join(filter(str.isprintable, f"{self.modality} {size}{frames}  {name}{merged}".strip()))


def open_series(source: Path, paths: list[Path], series: int | str | None) -> ImageProxy:
    candidates = _keyed(_join_slices(_gather(paths)))
    if not candidates:
        raise InputError(source, "holds no DICOM image", "Name an image file, or a folder of DICOM images.")
    listing = tuple(SeriesEntry(key, c.kind, c.size, c.frames, str(c)) for key, c in candidates.items())
    if series is None:
        # One volume among scouts, screenshots and single slices is plainly what is meant.
        chosen = [key for key, found in candidates.items() if found.size[2:] > (1,)]
        chosen = (
            chosen
            or [key for key, found in candidates.items() if found.modality not in _DRAWN]
            or list(candidates)
        )
        chosen = [
            key
            for key in chosen
            if not any(found.is_crossed_by(candidates[key]) for found in candidates.values())
        ]
    else:
        chosen = _matching(candidates, str(series).strip())
    if len(chosen) != 1 and series is None:
        raise SeveralSeriesError(source, listing)
    if len(chosen) != 1:
        cause = "holds several such series" if chosen else "holds no such series"
        raise InputError(source, cause, "Choose one with --series.", listed(listing))
    candidate = candidates[chosen[0]]
    stored, notes = candidate.open(source), candidate.notes
    companions = []
    for other in filter(candidate.is_crossed_by, candidates.values()):
        with suppress(InputError):  # the stack is what was asked for
            companions.append(other.open(source))
    if series is None and len(candidates) > 1:
        kind = "largest stack" if companions else "only volume"
        notes += (f"The folder holds {len(candidates)} series. Its {kind} is read; --series picks another.",)
    return replace(
        stored,
        notes=notes + stored.notes,
        series=listing if source.is_dir() else (),
        companions=tuple(companions),
    )


def _gather(paths: list[Path]) -> list[_Candidate]:
    """A candidate for each unplaced file, and for each view and contrast within a series."""
    clips: list[_Candidate] = []
    views: dict[str, dict[tuple, list[_Candidate]]] = defaultdict(lambda: defaultdict(list))
    seen, spaces = set(), Counter[str]()
    for path in paths:
        with parsing(path, "DICOM"):
            dataset, end = read_header(path)
            if text(dataset, "Modality") in _DRAWN:
                clips.append(_candidate(path, dataset))
                continue
            if "BitsAllocated" not in dataset:
                clips += _without_pixels(path, dataset)
                continue
            pixels = Pixels(path, dataset, end)
            spaces[text(dataset, "FrameOfReferenceUID")] += 1
            planes, series = read_planes(dataset, pixels), text(dataset, "SeriesInstanceUID")
            if not planes:
                grid, frames, _ = ultrasound.layout(dataset, pixels)
                clips.append(replace(_candidate(path, dataset), size=grid.size, frames=frames))
            for plane in planes:
                identity = (
                    text(dataset, "SOPInstanceUID"),
                    series,
                    plane.position,
                    plane.order,
                    plane.percentage,
                    plane.contrast,
                )
                if identity in seen:  # the same file, copied twice
                    continue
                seen.add(identity)
                known = views[series][plane.contrast]
                if not (stack := next((view for view in known if _parallel(view.planes[0], plane)), None)):
                    known.append(stack := _candidate(path, dataset))
                stack.planes.append(plane)
    stacks = (
        stack
        for known in views.values()
        for stack in _rejoined([one for some in known.values() for one in some])
    )
    parts = [_measured(part) for stack in stacks for part in _passes(stack)]
    is_scattered = (
        len(spaces) == spaces.total() > 2
    )  # by an anonymiser, so that only the study tells what belongs together
    return [replace(part, space=part.study) if is_scattered else part for part in parts] + clips


def _rejoined(stacks: list[_Candidate]) -> list[_Candidate]:
    """Of one series. Parts that differ only in a late value of ImageType, and share no position, are one volume."""

    def kind(stack: _Candidate) -> tuple:
        image_type, *rest = stack.planes[0].contrast
        return image_type.split("\\")[2:3], rest

    def goes_on(one: _Candidate, other: _Candidate) -> bool:
        alike = kind(one) == kind(other) and _parallel(one.planes[0], other.planes[0])
        return alike and len(places(one.planes + other.planes)) == len(places(one.planes)) + len(
            places(other.planes)
        )

    joined: list[_Candidate] = []
    for stack in stacks:
        if earlier := next((one for one in joined if goes_on(one, stack)), None):
            earlier.planes += stack.planes
        else:
            joined.append(stack)
    return joined


def _passes(stack: _Candidate) -> list[_Candidate]:
    """Acquisitions that cover the same stretch out of step are separate images. Slabs that follow on are not."""
    passes = defaultdict(list)
    for plane in stack.planes:
        passes[plane.acquisition].append(plane)
    normal = normal_of(stack.planes[0])
    depths = [np.unique(np.round([plane.position @ normal for plane in some], 1)) for some in passes.values()]

    def interleave(one: np.ndarray, other: np.ndarray) -> bool:
        shared = min(one[-1], other[-1]) - max(one[0], other[0])
        apart = np.abs(one[:, None] - other).min() > 0.15
        return min(len(one), len(other)) > 3 and apart and shared > 0.5 * min(np.ptp(one), np.ptp(other))

    if stack.modality != "CT" or not any(interleave(*pair) for pair in combinations(depths, 2)):
        return [stack]
    return [
        replace(stack, planes=some, description=f"{stack.description} acquisition {number}".strip())
        for number, some in sorted(passes.items())
    ]


def _without_pixels(path: Path, dataset: Dataset) -> list[_Candidate]:
    """Raw ultrasound is listed, a report or a directory is passed over, and a cut image is refused."""
    modality = text(dataset, "Modality")
    if modality == "US" and "Rows" not in dataset and any(map(dataset.private_creators, _VENDOR_GROUPS)):
        return [_candidate(path, dataset)]
    kind = UID(text(dataset.file_meta, "MediaStorageSOPClassUID") or text(dataset, "SOPClassUID"))
    if (
        "Image Storage" in kind.name
        or ("Rows" in dataset and kind != MRSpectroscopyStorage)
        or not (modality or kind == _DIRECTORY)
    ):
        raise cut_short(path) if kind else ValueError("no DICOM header")
    return []


def _candidate(path: Path, dataset: Dataset) -> _Candidate:
    uid, number, modality = (text(dataset, key) for key in ("SeriesInstanceUID", "SeriesNumber", "Modality"))
    study = text(dataset, "StudyInstanceUID")
    space = text(dataset, "FrameOfReferenceUID") or study
    return _Candidate(
        path, [uid], [number], str(dataset.get("SeriesDescription") or ""), modality, space, study
    )


def _parallel(a: Plane, b: Plane) -> bool:
    """Whether two planes could be slices of one volume."""
    if (a.pixels.size, a.pixels.is_grey, len(a.spacing)) != (b.pixels.size, b.pixels.is_grey, len(b.spacing)):
        return False
    return all(
        abs(x - y) < 2e-3 for x, y in zip(a.orientation + a.spacing, b.orientation + b.spacing, strict=True)
    )


def _measured(stack: _Candidate) -> _Candidate:
    slices = places(stack.planes)
    return replace(stack, size=(*stack.planes[0].pixels.size, len(slices)), frames=max(map(len, slices)))


def _join_slices(candidates: list[_Candidate]) -> list[_Candidate]:
    """Cine MR often has a series for each slice or few slices, told apart only by a number."""
    joined: list[_Candidate] = []
    families: dict[tuple, list[list[_Candidate]]] = defaultdict(list)
    for part in sorted(candidates, key=_number):
        if not part.planes or not (
            part.size[2] == 1 or (part.modality == "MR" and part.frames > 1 and part.size[2] <= 3)
        ):
            joined.append(part)
            continue
        name = re.sub(r"[\W\d_]+", "", part.description.casefold())
        groups = families[part.space, part.modality, name, part.frames > 1, part.planes[0].contrast]
        if not (group := next((g for g in groups if _parallel(g[0].planes[0], part.planes[0])), None)):
            groups.append(group := [])
        group.append(part)
    for group in (group for groups in families.values() for group in groups):
        owners = {id(plane): rank for rank, part in enumerate(group) for plane in part.planes}
        slices = places([plane for part in group for plane in part.planes])
        if len(slices) == 1:
            joined += group
            continue
        # A slice that was taken again was taken again for a reason, so the last series wins.
        latest = [max(owners[id(plane)] for plane in at) for at in slices]
        planes = [
            plane
            for at, rank in zip(slices, latest, strict=True)
            for plane in at
            if owners[id(plane)] == rank
        ]
        stack = replace(
            group[0], uids=[p.uids[0] for p in group], numbers=[p.numbers[0] for p in group], planes=planes
        )
        if len(planes) < len(owners):
            stack.notes = ("Some slices were taken twice. The later series is kept.",)
        joined.append(_measured(stack))
    return sorted(joined, key=_number)


def _number(candidate: _Candidate) -> int:
    return int(candidate.numbers[0]) if candidate.numbers[0].isdecimal() else 0


def _keyed(candidates: list[_Candidate]) -> dict[str, _Candidate]:
    """By series number, as 3.1 and 3.2 where one series holds several."""
    totals, counts, keyed = Counter(map(_number, candidates)), Counter[int](), {}
    for candidate in candidates:
        counts[number := _number(candidate)] += 1
        keyed[f"{number}.{counts[number]}" if totals[number] > 1 else str(number)] = candidate
    return keyed


def _matching(candidates: dict[str, _Candidate], wanted: str) -> list[str]:
    """By key; else by number, UID or whole description; else by part of the description."""
    if wanted in candidates:
        return [wanted]
    names = {key: found.description.casefold() for key, found in candidates.items()}
    exact = [
        key
        for key, found in candidates.items()
        if wanted.casefold() in (*found.numbers, *found.uids, names[key])
    ]
    return exact or [key for key in candidates if not wanted.isdecimal() and wanted.casefold() in names[key]]
