import numpy as np
import pydicom
import pytest
from pydicom import uid

from sonofuse.core.grid import Grid
from sonofuse.core.transforms import rotation


@pytest.fixture
def oblique():
    return Grid((9, 8, 7), (0.7, 1.1, 2.5), (10.0, -20.0, 30.0), rotation([0.3, -0.5, 0.9]))


@pytest.fixture
def dicom():
    """Writes a DICOM file of planes ordered ([frame,] y, x[, colour]), with any elements on top."""

    def write(path, pixels, *, syntax=uid.ExplicitVRLittleEndian, edit=None, **elements):
        dataset = pydicom.Dataset()
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
        dataset.SeriesInstanceUID, dataset.SeriesNumber, dataset.StudyInstanceUID = "1.2.3", 1, "1.2"
        dataset.PatientName = "Private^Name"
        photometric = elements.pop("PhotometricInterpretation", "MONOCHROME2")
        dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
        dataset.update(elements)
        if edit:
            edit(dataset)
        if syntax == uid.RLELossless:
            dataset.compress(syntax)
        elif not dataset.file_meta.TransferSyntaxUID.is_compressed:
            dataset.file_meta.TransferSyntaxUID = syntax
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture
def dicom_slices(dicom):
    """Writes the chosen slices of a volume as files whose names and numbers say nothing of their order."""

    def write(folder, volume, grid, only=None, **elements):
        for z in range(len(volume)) if only is None else only:
            placed = {
                "ImagePositionPatient": grid.to_points([0, 0, z]).round(5).tolist(),
                "ImageOrientationPatient": grid.direction[:, :2].T.ravel().round(8).tolist(),
                "PixelSpacing": list(grid.spacing[1::-1]),
                "SliceThickness": 0.5,
                "InstanceNumber": z * 5 % 7,
            }
            count = len(list(folder.glob("*")))
            dicom(folder / f"IM{count * 37 % 101}", volume[z], **placed | elements)
        return folder

    return write
