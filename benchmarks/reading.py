"""Reading a CT series from DICOM files, against SimpleITK's series reader."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.data import get_testdata_file

import sonofuse as sf


def time_ct_series(
    slices: int = 500, repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """The least seconds that each reader takes from a folder of 512×512 slices to a volume.

    `simpleitk_sorted` leaves out SimpleITK's search of the folder, and is given the files in order.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_ct_series(Path(folder), slices)
        names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)
        readers = {
            "sonofuse": lambda: sf.read(folder),
            "simpleitk": lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)),
            "simpleitk_sorted": lambda: sitk.ReadImage(names),
        }
        theirs = readers["simpleitk"]()
        np.testing.assert_array_equal(readers["sonofuse"]().volume, sitk.GetArrayViewFromImage(theirs))
        seconds = dict.fromkeys(readers, np.inf)
        for _ in range(repeats):
            for name, read in readers.items():
                start = clock()
                read()
                seconds[name] = min(seconds[name], clock() - start)
    return seconds


def write_ct_series(folder: Path, slices: int) -> None:
    """Noise, in shuffled files, under the real scanner's header that pydicom ships with."""
    rng = np.random.default_rng(0)
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    dataset.Rows = dataset.Columns = 512
    for name, z in enumerate(rng.permutation(slices)):
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(), int(z) + 1
        dataset.ImagePositionPatient = [-158.0, -179.0, 0.625 * z]
        dataset.PixelData = rng.integers(0, 2500, (512, 512), np.int16).tobytes()
        dataset.save_as(folder / f"{name}.dcm")


if __name__ == "__main__":
    for reader, taken in time_ct_series().items():
        print(f"{reader}: {taken:.2f} s")
