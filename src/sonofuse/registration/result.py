"""What `register` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.parallel import own_threads, together
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.transforms import Affine, Transform
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, write_image
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import Fingerprinted, grid_from_record, grid_to_record, open_result, write_record
from sonofuse.registration.carry import Cargo, Leg, Route, Side
from sonofuse.registration.folder import (
    ECHO_IN_SCAN,
    SCAN_ON_ECHO,
    fusion_layout,
    read_pictures,
    read_transforms,
    write_pictures,
    write_transforms,
)
from sonofuse.registration.quality.checks import Check, Checks
from sonofuse.registration.quality.estimate import RECORDED, Verdict, in_words, stored_estimate
from sonofuse.registration.regions_on_scan import Regions
from sonofuse.registration.tracking.track import Track
from sonofuse.report.fusion import fusion_page
from sonofuse.report.page import ALONE, PAGE, Heading, embed, now
from sonofuse.report.viewer.scene import Pictures
lazy from sonofuse.report.viewer.drawing import scene_figure

_LISTED_PAIRS = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fusion:
    """An echo aligned with a scan, from `register`. The transforms are named for the way that they map points.

    Attributes
    ----------
    echo_to_scan, scan_to_echo : Transform
        Call one with points of shape (3,) or (n, 3), in LPS mm. Each has `inverse()` and `to_sitk()`.
    rigid : Affine
        From echo to scan, before any deformation. Its `matrix` is 4×4.
    expected_error, error_bound : float or None
        The likely mean error of the walls in view, and a bound that holds nine times in ten, in mm. They were
        calibrated on simulated images. A result from release 0.1.0 has none.
    verdict : {"good", "doubtful", "failed"}
        `good` where the bound is under 5 mm, and `failed` where the expected error is over 10 mm.
    reasons : tuple of str
        Unless it is `good`: the likeliest cause and its remedy, then the loosest direction if one stands out.
    checks : sequence of Check
        The evidence for the estimate, each with a `name` and a `value`. `checks["overlap"]` finds one by name.
    method : str
        The method that did the work.
    echo_grid, scan_grid : Grid
        Of the two images.
    pairs : tuple of mapping
        For each pair of points that you gave: its `name`, `echo`, `scan` and `residual_mm`, and whether it was `used`.
    track : sequence of TrackedFrame, or None
        With `track=True`, the transforms and the verdict of every frame.
    regions : Regions or None
        With `regions=`, a row for each label in `rows`, and the echo's maps on the scan's grid.
    notes : tuple of str
        What was assumed.
    options, timings : mapping
        What the result was made with, and the seconds that each step took.
    made : str or None
        When. A result from release 0.1.0 does not say.

    Examples
    --------
    >>> fusion = sf.Fusion.load("demo/fusion")
    >>> fusion.verdict, fusion.checks["overlap"].value > 0.7
    ('good', True)
    >>> fusion.scan_to_echo(fusion.echo_to_scan([0, 0, 60])).round().astype(int).tolist()
    [0, 0, 60]
    """

    method: str
    rigid: Affine
    echo_to_scan: Transform
    expected_error: float | None
    error_bound: float | None
    verdict: Verdict
    reasons: tuple[str, ...]
    checks: Checks
    echo_grid: Grid
    scan_grid: Grid
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    timings: Mapping[str, float]
    made: str | None = field(default_factory=now)
    pairs: tuple[Mapping[str, Any], ...] = ()
    track: Track | None = None
    regions: Regions | None = None
    _scan_to_echo: Lazy[Transform]
    _scan_on_echo: Lazy[Image]
    _echo_in_scan: Lazy[Image | None]
    _landmarks: Lazy[tuple[Mapping[str, Any], ...]]
    _deformation: Lazy[Mapping[str, float]]
    _volumes: Lazy[Mapping[str, Mapping[str, float | None]]]
    _pictures: Lazy[Pictures]
    _fingerprints: Lazy[Mapping[str, str | None]]
    _inputs: Provenance
    _stored: Mapping[str, bytes] = field(default_factory=dict)
    _own_files: Provenance = field(default_factory=Provenance)
    """Those that it was loaded from, which only saving it again may replace."""

    def __post_init__(self) -> None:
        for name in "options", "timings":
            object.__setattr__(self, name, frozendict(getattr(self, name)))

    @property
    def scan_to_echo(self) -> Transform:
        """The inverse of `echo_to_scan`."""
        return self._scan_to_echo.value

    @property
    def frame(self) -> int | None:
        """The frame of a 4D echo that was registered."""
        return self.options.get("frame")

    @property
    def start(self) -> Affine:
        """From echo to scan before the registration: as the user or the headers had it."""
        start = self.options["start"]
        return Affine() if isinstance(start, str) else Affine(np.array(start, float))

    @property
    def landmarks(self) -> tuple[Mapping[str, Any], ...]:
        """The landmarks that both models found, and how far apart they lie in mm before and after."""
        return self._landmarks.value

    @property
    def deformation(self) -> Mapping[str, float]:
        """How far the rigid stage moved the organ from the start, and how much it was deformed after."""
        return self._deformation.value

    @property
    def volumes(self) -> Mapping[str, Mapping[str, float | None]]:
        """Of each structure that a model measured, in mL: in the `echo` and in the `scan`, or None."""
        return self._volumes.value

    @property
    def scan_on_echo(self) -> Image:
        """The scan on the echo's grid, and its own background where it does not reach."""
        return self._scan_on_echo.value

    @property
    def echo_in_scan(self) -> Image | None:
        """The echo in the scan's space, at its own resolution. A result from release 0.1.0 has none."""
        return self._echo_in_scan.value

    @property
    def fingerprints(self) -> Mapping[str, str | None]:
        """The SHA-256 of each image and model."""
        return self._fingerprints.value

    @property
    def provenance(self) -> Provenance:
        """What nothing that is made with this result may replace."""
        return provenance_of(self._inputs, self._own_files)

    @overload
    def apply[Typed: (Image, PointSet)](self, thing: Typed, *, to: Side, **options: Any) -> Typed: ...
    @overload
    def apply(self, thing: Cargo, *, to: Side, **options: Any) -> Any: ...
    def apply(  # type: ignore[misc]
        self,
        thing: Cargo,
        *,
        to: Side,
        labels: bool | None = None,
        like: ImageSource | None = None,
        resolution: float | None = None,
        rigid: bool = False,
        force: bool = False,
        series: Choice = None,
        phase: Choice = None,
        spacing: Spacing = None,
        third_axis: ThirdAxis = None,
    ) -> Any:
        """Carry an image, labels, points or a mesh between echo and scan.

        Parameters
        ----------
        thing, to, labels, like, resolution, rigid, force, series, phase, spacing, third_axis
            As for `sonofuse.apply`.

        Returns
        -------
        Image, PointSet, array or meshio.Mesh
            Of the kind that was given.
        """
        reading = {"series": series, "phase": phase, "spacing": spacing, "third_axis": third_axis}
        return self.route(to, rigid=rigid, force=force).carry(thing, labels, like, resolution, **reading)

    def route(self, to: Side, *, rigid: bool = False, force: bool = False) -> Route:
        """The way from one side to the other, which `apply` and `export` share."""
        if self.verdict == "failed" and not force:
            remedy = "Register again; the report says what went wrong. Or give --force."
            raise InputError(None, "The registration failed, so nothing is carried through it", remedy)
        forward, backward = (
            (self.rigid, self.rigid.inverse()) if rigid else (self.echo_to_scan, self.scan_to_echo)
        )
        return Route.towards(to, Leg(self.echo_grid, forward), Leg(self.scan_grid, backward), self.provenance)

    def save(self, folder: FilePath, *, report: bool = True, case: str | None = None) -> None:
        """Write the transforms, each image in the other's space, result.json and the report.

        Parameters
        ----------
        folder : path
            An earlier fusion in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Write report.html.
        case : str, optional
            Your own label for the report.
        """
        layout = fusion_layout(report=report, track=bool(self.track), regions=self.regions)
        with staged_folder(folder, layout, self._inputs) as staged:
            self.write_into(staged, report=report, heading=Heading(case))

    @own_threads
    def write_into(self, folder: Path, *, report: bool = True, heading: Heading = ALONE) -> Pictures:
        """The files of `save`, as a part of a larger result that is being staged. It gives the report's pictures."""
        folder.mkdir(exist_ok=True)
        together(  # one's imports overlap another's kernels
            lambda: self._fingerprints.value,
            lambda: report and (folder / PAGE).write_text(self._page(heading), encoding="utf-8"),
            lambda: write_transforms(
                folder, self.echo_to_scan, self.scan_to_echo, self.rigid, self.echo_grid, self._stored
            ),
            lambda: write_image(self.scan_on_echo, folder / SCAN_ON_ECHO),
            lambda: write_image(self.echo_in_scan, folder / ECHO_IN_SCAN) if self.echo_in_scan else None,
        )
        if report:
            write_pictures(folder, self._pictures.value)
        for extra in self.track, self.regions:
            if extra:
                extra.write_into(folder)
        write_record(
            folder, "fusion", {"case": heading.case, **self._record(), "sha256": self._fingerprints.value}
        )
        return self._pictures.value if report else Pictures(None)

    @classmethod
    def load(cls, folder: FilePath) -> Fusion:
        """Read what `save` wrote.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        Fusion

        Raises
        ------
        InputError
            If the folder holds no fusion, or one of its files is damaged.
        """
        saved = open_result(folder, "fusion")
        with parsing(folder, "a fusion result"):
            record = saved.record
            grids = {side: grid_from_record(record[f"{side}_grid"]) for side in ("echo", "scan")}
            echo_to_scan, scan_to_echo, stored = read_transforms(saved)
            originals = (
                Fingerprinted(side, grids[side], Lazy.ready(record["sha256"][side])) for side in grids
            )
            inputs = Provenance(originals=frozenset(originals))
            layout = fusion_layout(track=bool(record["track"]), regions=record["regions"])
            return cls(
                method=record["method"],
                rigid=Affine(np.array(record["rigid"], float).reshape(4, 4)),
                echo_to_scan=echo_to_scan,
                **stored_estimate(record),
                checks=Checks(Check(check["name"], check["value"]) for check in record["checks"]),
                echo_grid=grids["echo"],
                scan_grid=grids["scan"],
                notes=tuple(record["notes"]),
                options=record["options"],
                timings=record["timings"],
                made=record.get("made"),
                pairs=tuple(record.get("pairs", ())),
                _volumes=Lazy.ready(record.get("volumes", {})),
                track=Track(tuple(record["track"]), saved.file, saved.has_checksums)
                if record["track"]
                else None,
                regions=Regions.from_saved(saved) if record["regions"] else None,
                _scan_to_echo=Lazy.ready(scan_to_echo),
                _scan_on_echo=Lazy(lambda: saved.image(SCAN_ON_ECHO).made_from(inputs)),
                _echo_in_scan=Lazy(
                    lambda: saved.image(ECHO_IN_SCAN).made_from(inputs) if saved.holds(ECHO_IN_SCAN) else None
                ),
                _landmarks=Lazy.ready(tuple(record["landmarks"])),
                _deformation=Lazy.ready(record["deformation"]),
                _pictures=Lazy(lambda: read_pictures(saved)),
                _fingerprints=Lazy.ready(record["sha256"]),
                _inputs=inputs,
                _stored=stored,
                _own_files=provenance_of(
                    *(file for name in layout.patterns for file in saved.folder.glob(name))
                ),
            )

    @own_threads
    def plot(self, position: ArrayLike | None = None) -> Figure:
        """Draw three planes through the echo and through the scan, under the scan's contours.

        Parameters
        ----------
        position : array of shape (3,), optional
            The point of the echo in which the planes meet, in LPS mm. By default, the middle of the organ.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        InputError
            If the result has no pictures: it was saved without its report, or they could show a name.
        """
        scene, withheld = self._pictures.value
        if withheld:
            remedy = "Crop the images to what they measure, and register again."
            raise InputError(
                None, "The pictures are withheld, since they could show a name", remedy, withheld
            )
        if scene is None:
            raise InputError(
                None, "This result was saved without its report, which holds its pictures", "Register again."
            )
        if position is None:
            return scene_figure(scene, self.headline, None)
        if not scene["is_located"]:
            raise InputError(None, "The pictures of release 0.1.0 have no coordinates", "Register again.")
        with parsing("The position", "a point"):
            point = np.array(position, float).reshape(3)
        if not self.echo_grid.contains(point):
            remedy = "Give a point of the echo in LPS mm. scan_to_echo maps one of the scan."
            raise InputError(None, "The position lies outside the echo", remedy)
        return scene_figure(scene, self.headline, point)

    @own_threads
    def _repr_html_(self) -> str:
        return embed(self._page(ALONE), height=900)

    def __repr__(self) -> str:
        residuals = "; ".join(f"{pair['name']}, {pair['residual_mm']:.1f}" for pair in self.pairs)
        lines = [
            self.headline,
            *self.reasons,
            *[f"Residuals of the pairs: {residuals} mm"] * (0 < len(self.pairs) <= _LISTED_PAIRS),
            *(repr(extra) for extra in (self.track, self.regions) if extra),
        ]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def headline(self) -> str:
        """The verdict, the estimate and the method, in one line."""
        estimate = in_words(self.verdict, self.expected_error, self.error_bound)
        return f"Fusion: {estimate} ({'rigid' if self.options['rigid'] else 'deformable'}, by {self.method})"

    def _record(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in RECORDED},
            "method": self.method,
            "made": self.made,
            "notes": self.notes,
            "pairs": self.pairs,
            "volumes": self.volumes,
            "checks": [asdict(check) for check in self.checks],
            "options": self.options,
            "timings": self.timings,
            "echo_grid": grid_to_record(self.echo_grid),
            "scan_grid": grid_to_record(self.scan_grid),
            "rigid": self.rigid.matrix,
            "landmarks": self.landmarks,
            "deformation": self.deformation,
            "track": self.track and self.track.records,
            "regions": self.regions and self.regions.rows,
        }

    def _page(self, heading: Heading) -> str:
        checks = [asdict(check) | {"meaning": check.meaning} for check in self.checks]
        return fusion_page(
            self._record() | {"checks": checks, "frame": self.frame}, self._pictures.value, heading
        )
