"""What `segment` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

lazy from meshio import Mesh

from sonofuse.anatomy.structures import STRUCTURES
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.provenance import Provenance
from sonofuse.io.images import write_image
from sonofuse.io.ledger import RECORD
from sonofuse.io.meshes import read_mesh, write_mesh
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.records import open_result, write_record
from sonofuse.io.tables import write_table
from sonofuse.report.page import PAGE, embed, now
from sonofuse.report.segmentation import segmentation_page
from sonofuse.report.viewer.scene import Pictures

_LABELS, _SEGMENTS, _TABLE, _MESH = "labels.nii.gz", "labels.seg.nrrd", "volumes.csv", "meshes/{}.stl"
_RECORDED = ("modality", "rows", "ejection_fraction", "end_diastole", "notes", "options", "made")


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The heart's structures in an image or a sequence, from `segment`.

    Attributes
    ----------
    labels : Image
        On the input's grid, with its frames: 1 rv, 2 myocardium, 3 lv, 4 la, 5 ra, 6 aorta, 7 pulmonary.
    volumes : mapping of str to float or None
        In mL, by name, at `end_diastole`. None for a structure that was mostly guessed, and in 2D.
    meshes : mapping of str to meshio.Mesh
        Closed surfaces in LPS mm, by name, at `end_diastole`. A 2D image has none.
    rows : tuple of mapping
        The rows of volumes.csv: one for each structure in each frame.
    ejection_fraction : float or None
        The LV's, in per cent, for a sequence in whose every frame it was measured.
    end_diastole : int
        The frame with the largest LV.
    modality : str
        Whose model was used.
    notes : tuple of str
        What was assumed or is in doubt.
    options : mapping
        Those that it was made with.
    made : str
        When.

    Examples
    --------
    >>> sf.segment("demo/mr.nii.gz").save("heart")
    >>> sf.Segmentation.load("heart").rows[2]["name"]
    'lv'
    """

    modality: str
    rows: tuple[Mapping[str, Any], ...]
    ejection_fraction: float | None
    end_diastole: int
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    _labels: Lazy[Image]
    _meshes: Lazy[dict[str, Mesh]]
    _pictures: Lazy[Pictures]
    made: str = field(default_factory=now)
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def labels(self) -> Image:
        return self._labels.value

    @property
    def meshes(self) -> Mapping[str, Mesh]:
        return self._meshes.value

    @property
    def volumes(self) -> Mapping[str, float | None]:
        return {row["name"]: row.get("volume_ml") for row in self._shown_rows}

    def save(self, folder: FilePath, *, report: bool = True) -> None:
        """Write the labels, the meshes, the table and the report.

        Parameters
        ----------
        folder : path
            An earlier segmentation in it is replaced, unless one of its files has been changed.
        report : bool, optional
            Whether to write report.html.
        """
        with staged_folder(folder, segmentation_layout(report=report), self) as staged:
            write_image(self.labels, staged / _LABELS)
            write_image(self.labels.frame(self.end_diastole), staged / _SEGMENTS)
            for name, mesh in self.meshes.items():
                write_mesh(mesh, staged / _MESH.format(name))
            write_table(staged / _TABLE, self.rows)
            if report:
                (staged / PAGE).write_text(self._page(), encoding="utf-8")
            write_record(staged, "segmentation", self._record)

    @classmethod
    def load(cls, folder: FilePath) -> Segmentation:
        """Read what `save` wrote. Its report then has no pictures.

        Parameters
        ----------
        folder : path
            From this or any earlier release.

        Returns
        -------
        Segmentation
        """
        saved = open_result(folder, "segmentation")
        files = {name: saved.file(file) for name in STRUCTURES if saved.holds(file := _MESH.format(name))}
        labels, meshes = saved.image(_LABELS), {name: read_mesh(file) for name, file in files.items()}
        with parsing(folder, "a segmentation"):
            record = {name: saved.record[name] for name in _RECORDED}
            record.update(rows=tuple(record["rows"]), notes=tuple(record["notes"]))
            return cls(
                **record,
                _labels=Lazy.ready(labels),
                _meshes=Lazy.ready(meshes),
                _pictures=Lazy.ready(Pictures(None)),
            )

    @property
    def _record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _RECORDED}

    @property
    def _shown_rows(self) -> list[Mapping[str, Any]]:
        return [row for row in self.rows if row.get("frame", 0) == self.end_diastole]

    def _page(self) -> str:
        return segmentation_page(self._record, self._shown_rows, self._pictures.value)

    def _repr_html_(self) -> str:
        return embed(self._page())

    def __repr__(self) -> str:
        timed = "frame" in self.rows[0]
        lines = [f"Segmentation of {self.modality}" + f", at frame {self.end_diastole}" * timed]
        for row in (row for row in self._shown_rows if row["in_view"]):
            units = {"volume_ml": "mL", "area_cm2": "cm²", "mass_g": "g"}
            sizes = "".join(f"{row[key]:.0f} {unit}, " for key, unit in units.items() if row.get(key))
            lines.append(f"  {row['name']:<11} {sizes}{row['in_view']:.0%} in view")
        if self.ejection_fraction is not None:
            lines.append(f"  Ejection fraction {self.ejection_fraction:.0f}%")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def segmentation_layout(*, report: bool) -> Layout:
    meshes = map(_MESH.format, STRUCTURES)
    return Layout("segmentation", (_LABELS, _SEGMENTS, _TABLE, *meshes, RECORD, *[PAGE] * report))
