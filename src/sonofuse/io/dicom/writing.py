"""Derived DICOM objects, through highdicom. They alone of all outputs carry a patient's identity."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM, format_number_as_ds
lazy from skimage.color import rgb2lab

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.labels import Segment
from sonofuse.core.transforms import Affine
from sonofuse.core.version import __version__
from sonofuse.io.dicom.header import read_header, text

_FIRST_SERIES = 9001
_EQUIPMENT: dict[str, Any] = {
    "manufacturer": "sonofuse",
    "manufacturer_model_name": "sonofuse",
    "software_versions": __version__,
}
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_STRUCTURE, _TISSUE = Code("91723000", "SCT", "Anatomical Structure"), Code("85756007", "SCT", "Tissue")


@dataclass(frozen=True, eq=False)
class Filing:
    """The scan's study and frame of reference, under which new objects are filed."""

    scan: list[Dataset]
    echo: Dataset | None

    @classmethod
    def under(cls, scan: Sequence[Path], echo: Sequence[Path], echo_name: str) -> Filing:
        headers, other = (
            [read_header(path)[0] for path in scan],
            read_header(echo[0])[0] if echo else None,
        )
        if other and _are_different_people(headers[0], other):
            remedy = "Check that they belong together. If they do, correct the name and ID in one of them."
            raise InputError(echo_name, "names another patient than the scan does", remedy)
        for header in headers:
            header.update(
                _item(**{keyword: "" for keyword in _MAY_BE_EMPTY if not _is_sound(header, keyword)})
            )
            header.FrameOfReferenceUID = headers[0].get("FrameOfReferenceUID")  # anonymisers scatter it
        if not (headers[0].FrameOfReferenceUID and headers[0].get("StudyInstanceUID")):
            raise InputError(scan[0], "states no study or frame of reference", "Export the scan again.")
        return cls(headers, other)

    def write_series(self, image: Image, remark: str, folder: Path) -> list[Dataset]:
        """Secondary captures with the image plane module, which is how a derived volume can be ultrasound."""
        folder.mkdir()
        grid, series, slices = image.grid, uid.generate_uid(), []
        stored, slope, intercept = _as_stored(image.volume)
        for z, plane in enumerate(stored):
            dataset = self._instance(uid.SecondaryCaptureImageStorage, "US", series, 0, z + 1, "Fused echo")
            dataset.set_pixel_data(plane, "MONOCHROME2", 8 * plane.itemsize, generate_instance_uid=False)
            dataset.update(
                {
                    "ImageType": ["DERIVED", "SECONDARY"],
                    "ConversionType": "WSD",
                    "DerivationDescription": remark,
                    "PatientOrientation": "",
                    "ImagePositionPatient": _decimals(grid.to_points([0, 0, z])),
                    "ImageOrientationPatient": _decimals(grid.direction[:, :2].T),
                    "PixelSpacing": _decimals(grid.step[1::-1]),
                    "SliceThickness": _decimals(grid.step[2]),
                    "RescaleSlope": _decimals(slope),
                    "RescaleIntercept": _decimals(intercept),
                    "RescaleType": "US",  # unspecified
                }
            )
            dataset.save_as(folder / f"{z + 1:04d}.dcm", enforce_file_format=True)
            slices.append(dataset)
        return slices

    def write_registration(self, echo_to_scan: Affine, path: Path) -> None:
        """From the echo as it was recorded. One that has no frame of reference is given a new one."""
        dataset = self._instance(
            uid.SpatialRegistrationStorage, "REG", uid.generate_uid(), 1, 1, "Echo to scan"
        )
        own = (self.echo and text(self.echo, "FrameOfReferenceUID")) or uid.generate_uid()
        dataset.update({"ContentLabel": "ECHO_TO_SCAN", "ContentDescription": "", "ContentCreatorName": ""})
        dataset.RegistrationSequence = [
            _registration(dataset.FrameOfReferenceUID, Affine(), "125021", "Frame of Reference Identity"),
            _registration(own, echo_to_scan, "125024", "Image Content-based Alignment"),
        ]
        dataset.save_as(path, enforce_file_format=True)

    def write_labels(self, labels: Image, sources: list[Dataset], path: Path) -> None:
        """Segments count from 1 in the order of the labels. Each takes its label's name, or else its number."""
        values, grid = np.unique(labels.volume[labels.volume != 0]), labels.grid
        numbered = (np.searchsorted(values, labels.volume) + 1) * (labels.volume != 0)
        first = sources[0]
        segmentation = highdicom.seg.Segmentation(
            [source for source in sources if source.SeriesInstanceUID == first.SeriesInstanceUID],
            numbered.astype(np.min_scalar_type(len(values))),
            "BINARY",
            [
                _described(n, labels.segments.get(v) or Segment(f"Label {v}"))
                for n, v in enumerate(values.tolist(), 1)
            ],
            uid.generate_uid(),
            _FIRST_SERIES + 2,
            uid.generate_uid(),
            1,
            device_serial_number="0",
            series_description="Labels (research only)",
            content_creator_name="sonofuse^",
            pixel_measures=highdicom.PixelMeasuresSequence(
                grid.step[1::-1].tolist(), float(grid.step[2]), float(grid.step[2])
            ),
            plane_orientation=highdicom.PlaneOrientationSequence(
                "PATIENT", grid.direction[:, :2].T.ravel().tolist()
            ),
            plane_positions=[
                highdicom.PlanePositionSequence("PATIENT", grid.to_points([0, 0, z]).tolist())
                for z in range(grid.size[2])
            ],
            **_EQUIPMENT,
        )
        segmentation.save_as(path, enforce_file_format=True)

    def _instance(
        self, kind: str, modality: str, series: str, offset: int, number: int, description: str
    ) -> Any:
        scan = self.scan[0]
        dataset = highdicom.SOPClass(
            scan.StudyInstanceUID,
            series,
            _FIRST_SERIES + offset,
            uid.generate_uid(),
            kind,
            number,
            modality,
            transfer_syntax_uid=uid.ExplicitVRLittleEndian,
            series_description=f"{description} (research only)",
            **_EQUIPMENT,
        )
        dataset.copy_patient_and_study_information(scan)
        dataset.SpecificCharacterSet, dataset.BodyPartExamined = (
            "ISO_IR 192",
            scan.get("BodyPartExamined", ""),
        )
        dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator = scan.FrameOfReferenceUID, ""
        if "Laterality" in scan or not dataset.BodyPartExamined:
            dataset.Laterality = scan.get("Laterality", "")
        return dataset


def _is_sound(header: Dataset, keyword: str) -> bool:
    """Anonymisers write dates such as 00000000, and a sex that is none of DICOM's."""
    value = str(header.get(keyword) or "")
    try:
        {"Date": DA, "Time": TM}.get(keyword[-4:], str)(value)
    except ValueError:
        return False
    return value in ("M", "F", "O") if keyword == "PatientSex" else bool(value)


def _are_different_people(one: Dataset, other: Dataset) -> bool:
    """By whatever both state. Scanners differ in a name's case, order and middle parts."""
    ids, births = (
        [text(dataset, key).casefold() for dataset in (one, other)]
        for key in ("PatientID", "PatientBirthDate")
    )
    names = [
        set(re.findall(r"\w+", str(dataset.get("PatientName") or "").casefold())) for dataset in (one, other)
    ]
    is_renamed = not (names[0] <= names[1] or names[1] <= names[0])
    return is_renamed or any(all(pair) and pair[0] != pair[1] for pair in (ids, births))


def _as_stored(volume: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Unsigned whole numbers, and the slope and intercept that restore the values."""
    low, high = min(float(volume.min()), 0.0), float(volume.max())
    slope = 1.0 if volume.dtype.kind != "f" and high - low < 2**16 else (high - low) / (2**16 - 1) or 1.0
    return (
        np.rint((volume - low) / slope).astype(np.uint8 if volume.dtype == np.uint8 else np.uint16),
        slope,
        low,
    )


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(float(value)) for value in np.ravel(values)]


def _item(**elements: Any) -> Dataset:
    dataset: Any = Dataset()
    dataset.update(elements)
    return dataset


def _registration(frame: str, transform: Affine, code: str, meaning: str) -> Dataset:
    matrix = _item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=_decimals(transform.matrix),
    )
    kind = _item(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning=meaning)
    steps = _item(MatrixSequence=[matrix], RegistrationTypeCodeSequence=[kind])
    return _item(FrameOfReferenceUID=frame, MatrixRegistrationSequence=[steps])


def _described(number: int, segment: Segment) -> Any:
    """A label map does not say who drew it, and `MANUAL` is the one type that claims no algorithm."""
    name = re.sub(r"[\\\x00-\x1f]", " ", segment.name)[:64].strip() or f"Label {number}"
    description = highdicom.seg.SegmentDescription(number, name, _STRUCTURE, _TISSUE, "MANUAL")
    if segment.colour:
        lab = rgb2lab(np.frombuffer(bytes.fromhex(segment.colour[1:]), np.uint8) / 255)
        description.RecommendedDisplayCIELabValue = (
            np.rint(np.add(lab, (0, 128, 128)) / (100, 255, 255) * 0xFFFF).astype(int).tolist()
        )
    return description
