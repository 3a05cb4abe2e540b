"""Running one case: its tissue map, and its fusion if it has a scan."""

import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.cohort.info import info
from sonofuse.cohort.manifest import CHOICES, FUSION, TISSUE, Case
from sonofuse.cohort.resume import STAMP, content_digest, finished, is_stale, job_key, write_stamp
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.evaluation.cohorts import KNOWN_POINTS
from sonofuse.io.images import read_image
from sonofuse.io.outputs import Layout, discard_result, staged_folder
from sonofuse.io.points import read_point_pairs, write_point_pairs
from sonofuse.models.catalogue import load_model
from sonofuse.models.model import Model
from sonofuse.models.segmentation.segment import segment
from sonofuse.registration.folder import fusion_layout
from sonofuse.registration.register import register
from sonofuse.report.page import Heading
from sonofuse.report.viewer.drawing import thumbnail
from sonofuse.tissue.characterize import characterize, layout_for

INDEX = "index.html"
_ECHO = ("echo", "echo_series", "spacing", "echo_spacing", "third_axis")
_SAVING = {"report", "posteriors"}


@dataclass(frozen=True)
class CaseResult:
    case: str
    status: str
    """`done`; `failed`, by its verdict or by an error; or `pending`."""
    verdict: str = ""
    """Of the fusion, if there is one."""
    reason: str = ""
    """Free of paths and header text."""
    seconds: float = 0.0
    """Of the run that made the results."""
    reused: bool = False
    """Whether all of it was there from an earlier run."""
    error: str = ""
    """The whole message. It can name a patient, so it is never saved."""
    reports: list[str] = field(default_factory=list)
    """The jobs that have a page."""
    regions: list[dict[str, Any]] = field(default_factory=list)
    measures: dict[str, float | None] = field(default_factory=dict)
    """The error estimate, the error at any known points, and the heart's volumes."""
    thumbnail: str = ""

    @classmethod
    def from_error(cls, case: Case, error: InputError) -> CaseResult:
        return cls(case.name, "failed", reason=error.anonymous(partial(_role_of, case)), error=str(error))


def run_case(case: Case) -> CaseResult:
    """Never raises: whatever goes wrong is the case's result."""
    try:
        return _Jobs(case).run()
    except InputError as error:
        problem = error
    except MemoryError:
        problem = InputError(None, "There was not enough memory", "Use fewer workers, or crop the images.")
    except Exception as error:
        remedy = "Run the case on its own to see more."
        problem = InputError(
            None, f"An unexpected {type(error).__name__}", remedy, f"\n{traceback.format_exc()}"
        )
    return CaseResult.from_error(case, problem)


@dataclass
class _Jobs:
    case: Case

    def run(self) -> CaseResult:
        folder, options = self.case.folder, self.case.options
        if any(path.is_symlink() for path in (folder, folder / "tissue", folder / "fusion")):
            raise InputError(folder, "is or holds a link, which leads out of the output folder", "Remove it.")
        # Whatever happens next, no result may stay beside one that was made from other images.
        for job in "fusion", "tissue":
            if is_stale(folder / job, self._images(job)):
                discard_result(folder / job, job, self.case.spared)
        for problem in self.case.problems.values():
            raise problem
        folder.mkdir(exist_ok=True)

        # With a scan, a spacing may be meant for that; and the regions' rows rest on the tissue map.
        mapping = self._given(
            _ECHO, TISSUE, () if self._has_scan and "spacing" not in options else ("scan", *CHOICES)
        )
        done = {"tissue": self._unless_done(layout_for(**options), mapping, self._map_tissue)}
        if self._has_scan:
            layout = fusion_layout(**options)
            fusing = self._given(_ECHO, FUSION, ["points"], TISSUE if "regions" in options else ())
            done["fusion"] = self._unless_done(
                layout._replace(patterns=(*layout.patterns, *[KNOWN_POINTS] * ("points" in options))),
                fusing,
                self._fuse,
            )
        fusion, last = done.get("fusion", {}), list(done.values())[-1]
        return CaseResult(
            self.case.name,
            "failed" if fusion.get("verdict") == "failed" else "done",
            fusion.get("verdict", ""),
            fusion.get("reason", ""),
            round(sum(job["seconds"] for job in done.values()), 2),
            all("reused" in job for job in done.values()),
            reports=list(done) if options.get("report", True) else [],
            regions=fusion.get("regions", []),
            measures=last["measures"],
            thumbnail=last["thumbnail"],
        )

    @property
    def _has_scan(self) -> bool:
        return "scan" in self.case.options or "scan" in self.case.problems

    def _given(self, *groups: Iterable[str]) -> dict[str, Any]:
        return {
            name: self.case.options[name] for group in groups for name in group if name in self.case.options
        }

    def _images(self, job: str) -> dict[str, Any]:
        """The cells that say which images a job reads. A missing file may be on an absent disk, so it says nothing."""
        others = ("scan", "scan_spacing", *CHOICES) if job == "fusion" else () if self._has_scan else CHOICES
        return {
            name: self.case.options.get(name) for name in (*_ECHO, *others) if name not in self.case.problems
        }

    def _unless_done(
        self, layout: Layout, options: Mapping[str, Any], work: Callable[[Path], dict[str, Any]]
    ) -> dict[str, Any]:
        began, folder = time.perf_counter(), self.case.folder / layout.kind
        key = job_key(self.case.name, options)
        if (summary := finished(folder, key)) is not None:
            return summary | {"reused": True}
        with staged_folder(
            folder, Layout(layout.kind, (*layout.patterns, STAMP)), self.case.spared
        ) as staged:
            summary = work(staged) | {"seconds": time.perf_counter() - began}
            write_stamp(staged, key, self._images(layout.kind), summary)
        return summary

    @cached_property
    def _echo(self) -> Image:
        options = self.case.options
        choices = {} if self._has_scan else self._given(CHOICES)
        choices |= {"series": options["echo_series"]} if "echo_series" in options else {}
        return read_image(
            options["echo"], **choices, spacing=options.get("echo_spacing"), **self._given(["third_axis"])
        )

    @cached_property
    def _tissue(self) -> Any:
        options, spacing = self.case.options, self.case.options.get("spacing")
        if spacing and self._echo.grid.spacing and self._has_scan:
            # As in `register`, it is the scan's if only that has none.
            own = info(options["scan"], **self._given(CHOICES), spacing=options.get("scan_spacing")).spacing
            spacing = own and spacing
        return characterize(self._echo, spacing=spacing, **self._given(TISSUE - _SAVING))

    def _map_tissue(self, folder: Path) -> dict[str, Any]:
        pictures = self._tissue.write_into(folder, heading=self._heading, **self._given(_SAVING))
        volumes: Mapping[str, float | None] = {}
        if not self._has_scan and self._echo.grid.ndim == 3:  # or else the fusion has them
            with suppress(InputError):  # it may show no heart, or have no spacing
                volumes = segment(self._echo, modality="us", **self._given(["spacing"])).volumes
        measures = {f"echo_{name}_ml": volume for name, volume in volumes.items() if volume}
        return {"measures": measures, "thumbnail": thumbnail(pictures.scene) if pictures.scene else ""}

    @property
    def _heading(self) -> Heading:
        return Heading(self.case.name, f"../../{INDEX}")

    def _fuse(self, folder: Path) -> dict[str, Any]:
        options = self._given(FUSION - _SAVING)
        for name in {"echo_model", "scan_model"} & self.case.paths.keys():
            options[name] = _model(options[name], content_digest(options[name]))
        if "regions" in options:
            several = isinstance(self._tissue, Mapping)  # one for each family, best first
            options["tissue"] = next(iter(self._tissue.values())) if several else self._tissue
        known = read_point_pairs(self.case.options["points"]) if "points" in self.case.options else None
        fusion = register(self._echo, **options)
        measures = {"expected_error": fusion.expected_error, "error_bound": fusion.error_bound}
        if known:  # kept without their names, so that `evaluate` needs only the folder
            echo, scan = (points.positions for points in known)
            write_point_pairs(echo, scan, folder / KNOWN_POINTS)
            measures["point_error"] = float(np.linalg.norm(fusion.echo_to_scan(echo) - scan, axis=1).mean())
        measures |= {
            f"{side}_{name}_ml": row[side]
            for name, row in fusion.volumes.items()
            for side in row
            if row[side]
        }
        pictures = fusion.write_into(folder, heading=self._heading, **self._given(["report"]))
        return {
            "verdict": fusion.verdict,
            "reason": " ".join(fusion.reasons),
            "regions": list(fusion.regions.rows if fusion.regions else ()),
            "measures": {name: value and round(value, 2) for name, value in measures.items()},
            "thumbnail": thumbnail(pictures.scene) if pictures.scene else "",
        }


@lru_cache(4)
def _model(path: Path, digest: str) -> Model:
    return load_model(path)


def _role_of(case: Case, source: str) -> str:
    """What stands for a path in a saved reason."""
    path = Path(source)
    roles = {given: f"the {column}" for column, given in reversed(case.paths.items())}
    roles |= {error.row[0]: "the manifest" for error in case.problems.values() if error.row}
    roles |= {case.folder: "the case's folder"} | {
        case.folder / job: f"the {job} folder" for job in ("tissue", "fusion")
    }
    within = (f"a file in {roles[parent]}" for parent in path.parents if parent in roles)
    return roles.get(path) or next(within, "an input's file")
