"""Running one case: its tissue map, and its fusion if it has a scan."""

from __future__ import annotations

import re
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import sonofuse as sf
from sonofuse.cohort.manifest import CHOICES, FUSION, SHARED, TISSUE, Case
from sonofuse.cohort.stamps import content_digest, is_path, job_key, read_stamp, write_stamp
from sonofuse.core.errors import InputError
from sonofuse.io.outputs import staged_folder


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

    @classmethod
    def of_error(cls, case: Case, message: str, reason: str | None = None) -> CaseResult:
        return cls(case.name, "failed", reason=reason or _anonymous(message, case), error=message)


def run_case(case: Case) -> CaseResult:
    """Never raises: whatever goes wrong is the case's result."""
    try:
        return _Jobs(case).run()
    except InputError as error:
        return CaseResult.of_error(case, str(error))
    except MemoryError:
        return CaseResult.of_error(
            case, "There was not enough memory. Use fewer workers, or crop the images."
        )
    except Exception as error:
        reason = f"An unexpected {type(error).__name__}. Run the case on its own to see more."
        return CaseResult.of_error(case, traceback.format_exc(), reason)


@dataclass
class _Jobs:
    case: Case

    def run(self) -> CaseResult:
        folder, options = Path(self.case.folder), self.case.options
        if any(path.is_symlink() for path in (folder, folder / "tissue", folder / "fusion")):
            raise InputError(f"{folder} is or holds a link, which leads out of the output folder. Remove it.")
        folder.mkdir(exist_ok=True)
        for leftover in (*folder.glob(".sonofuse-partial-*"), *folder.glob("*/.sonofuse-partial-*")):
            shutil.rmtree(leftover, ignore_errors=True)  # of a run that was killed

        # With a scan, a spacing may be meant for that; and the regions' rows rest on the tissue map.
        mapping = self._given(
            SHARED, TISSUE, () if "scan" in options and "spacing" not in options else CHOICES
        )
        mapping |= self._given(["scan"] if "spacing" in options else ())
        done = {"tissue": self._unless_done("tissue", mapping, self._map_tissue)}
        if "scan" in options:
            fusing = self._given(SHARED, CHOICES, FUSION, TISSUE if "regions" in options else ())
            done["fusion"] = self._unless_done("fusion", fusing, self._fuse)
        fusion = done.get("fusion", {})
        return CaseResult(
            self.case.name,
            "failed" if fusion.get("verdict") == "failed" else "done",
            fusion.get("verdict", ""),
            fusion.get("reason", ""),
            round(sum(job["seconds"] for job in done.values()), 2),
            all("reused" in job for job in done.values()),
            reports=list(done) if options.get("report", True) else [],
            regions=fusion.get("regions", []),
        )

    def _given(self, *groups: Iterable[str]) -> dict[str, Any]:
        return {
            name: self.case.options[name] for group in groups for name in group if name in self.case.options
        }

    def _unless_done(
        self, job: str, options: Mapping[str, Any], work: Callable[[Path], dict[str, Any]]
    ) -> dict[str, Any]:
        began, folder = time.perf_counter(), Path(self.case.folder) / job
        key = job_key(self.case.name, options)
        if (summary := read_stamp(folder, key)) is not None:
            return summary | {"reused": True}
        with staged_folder(folder, filter(is_path, self.case.options.values())) as staged:
            summary = work(staged) | {"seconds": time.perf_counter() - began}
            write_stamp(staged, key, summary)
        return summary

    @cached_property
    def _echo(self) -> Any:
        from sonofuse.io.images import read_image

        options = self.case.options
        choices = {} if "scan" in options else self._given(CHOICES)
        choices |= {"series": options["echo_series"]} if "echo_series" in options else {}
        return read_image(options["echo"], **choices)

    @cached_property
    def _tissue(self) -> Any:
        options, spacing = self._given(TISSUE.keys() - {"posteriors"}), self.case.options.get("spacing")
        if spacing and self._echo.grid.spacing and (scan := self.case.options.get("scan")):
            # As in `register`, it is the scan's if only that has none.
            spacing = sf.info(scan, **self._given(CHOICES)).spacing and spacing
        return sf.characterize(self._echo, spacing=spacing, **options)

    def _map_tissue(self, folder: Path) -> dict[str, Any]:
        self._tissue.save(folder, case=self.case.name, **self._given(["report", "posteriors"]))
        return {}

    def _fuse(self, folder: Path) -> dict[str, Any]:
        options = self._given(FUSION, CHOICES, ["spacing"])
        for name in "echo_model", "scan_model":
            if is_path(options.get(name)):
                options[name] = _model(options[name], content_digest(Path(options[name])))
        if "regions" in options:
            several = isinstance(self._tissue, Mapping)  # one for each family, best first
            options["tissue"] = next(iter(self._tissue.values())) if several else self._tissue
        fusion = sf.register(self._echo, **options)
        fusion.write_into(folder, case=self.case.name, **self._given(["report"]))
        rows = fusion.regions.rows if fusion.regions else ()
        return {"verdict": fusion.verdict, "reason": " ".join(fusion.reasons), "regions": list(rows)}


@lru_cache(4)
def _model(path: str, digest: str) -> Any:
    return sf.load_model(path)


def _anonymous(message: str, case: Case) -> str:
    """The message without its paths, and without what it lists or quotes from files."""
    text = message.partition("\n")[0]
    paths = {value: column for column, value in case.options.items() if is_path(value)}
    text = re.sub(r"^.*?, line (\d+): ", r"Line \1: ", text) if case.problem else text
    if missing := re.fullmatch(r"(Line \d+): .* does not exist\. Give (\w+) relative to the table\.", text):
        return f"{missing[1]}: the {missing[2]} does not exist. Give its path relative to the manifest."
    verb = r"(?=,? (?:is|has|does|holds|cannot|states|describes|would)\b|[,:] |$)"
    for path in sorted(paths, key=len, reverse=True):
        text = re.sub(re.escape(path) + verb, f"the {paths[path]}", text)
        text = re.sub(re.escape(path) + f".*?{verb}", f"a file of the {paths[path]}", text)
    for parent in sorted({str(Path(path).parent) for path in (*paths, case.folder)}, key=len, reverse=True):
        text = re.sub(re.escape(parent) + f".*?{verb}", "a file", text) if len(parent) > 3 else text
    text = re.sub(rf"(?<!\w)(/|[A-Z]:\\)\S.*?{verb}", "a file", text)
    text = re.sub(r" \(.*\)| (['\"]).*\1", "", text)
    return text[:1].upper() + text[1:]
