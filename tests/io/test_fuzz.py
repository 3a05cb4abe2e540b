"""A damaged file gives an `InputError`, or something that is safe to use. Never another error."""

import os
import re
from dataclasses import replace

import meshio
import numpy as np
import pytest
from pydicom import uid

import sonofuse as sf
from sonofuse.core.bspline import BSpline
from sonofuse.core.transforms import Affine, Chain
from sonofuse.io.records import grid_from_record, grid_to_record, open_result, write_record
from sonofuse.io.transforms import read_transform, write_transform

ROUNDS = int(os.environ.get("SONOFUSE_FUZZ_ROUNDS", 80))
NUMBERS = [b"0", b"-1", b"nan", b"inf", b"1e308", b"99999999999", b"", b"2 2"]
IMAGES = ["a.nii", "a.nii.gz", "a.nrrd", "a.seq.nrrd", "a.mha", "a.png"]
POINTS = ["a.mrk.json", "a.fcsv", "a.tag", "a.csv"]
MESHES = ["a.stl", "a.ply", "a.vtk"]

pytestmark = pytest.mark.filterwarnings("ignore")


def damaged(content, rng):
    at, choice = rng.integers(min(len(content), 1200)), rng.integers(4)
    if choice == 0:
        return content[:at]
    if choice == 1:
        return content[:at] + content[at + rng.integers(1, 20) :]
    if choice == 2 and (numbers := list(re.finditer(rb"[\d.]+", content[:1200]))):
        number = numbers[rng.integers(len(numbers))]
        return content[: number.start()] + NUMBERS[rng.integers(len(NUMBERS))] + content[number.end() :]
    return content[:at] + [rng.bytes(2), b"\xff\x7f", b"\0\0"][rng.integers(3)] + content[at + 2 :]


def fuzz(path, read, rng):
    content, refused = path.read_bytes(), 0
    for _ in range(ROUNDS // (4 if path.suffix == ".vtk" else 1)):  # each of those starts a process
        path.write_bytes(damaged(content, rng))
        try:
            assert all(np.isfinite(array).all() for array in read())
        except sf.InputError:
            refused += 1
    assert refused


def voxels(path):
    image = sf.read(path)
    return image.frame(image.frames - 1).volume, np.linalg.inv(image.grid.affine)


@pytest.mark.parametrize("name", IMAGES)
def test_images(name, tmp_path, oblique, rng):
    still = sf.Image(rng.integers(0, 255, oblique.shape, np.uint8), oblique)
    image = replace(still, frames=3, load_frame=lambda _: still) if "seq" in name else still
    sf.write(still.volume[0] if "png" in name else image, path := tmp_path / name)
    fuzz(path, lambda: voxels(path), rng)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_one_file_of_a_dicom_series(syntax, tmp_path, dicom_slices, oblique, rng):
    dicom_slices(
        tmp_path,
        rng.integers(0, 99, oblique.shape, np.int16),
        oblique,
        range(3),
        syntax=syntax,
        RescaleSlope=2.5,
    )
    fuzz(min(tmp_path.iterdir()), lambda: voxels(tmp_path), rng)


@pytest.mark.parametrize("name", POINTS)
def test_points(name, tmp_path, rng):
    sf.write(sf.PointSet(rng.random((3, 3)), ("a", "b", "c")), path := tmp_path / name)
    fuzz(path, lambda: [sf.read(path).positions], rng)


@pytest.mark.parametrize("name", MESHES)
def test_meshes(name, tmp_path, rng):
    sf.write(
        meshio.Mesh(rng.random((4, 3)), [("triangle", [[0, 1, 2], [1, 2, 3]])], {"a": np.ones(4)}),
        path := tmp_path / name,
    )

    def corners():
        mesh = sf.read(path)
        return [mesh.points[block.data] for block in mesh.cells]

    fuzz(path, corners, rng)


def test_transforms(tmp_path, oblique, rng):
    spline = BSpline(replace(oblique, size=(4, 4, 4)), np.ones((4, 4, 4, 3)))
    write_transform(Chain((Affine(), spline)), path := tmp_path / "a.tfm")
    fuzz(path, lambda: [read_transform(path)(oblique.points())], rng)


def test_records(tmp_path, oblique, rng):
    write_record(tmp_path, "fusion", grid_to_record(oblique))
    fuzz(
        tmp_path / "result.json",
        lambda: [grid_from_record(open_result(tmp_path, "fusion").record).corners],
        rng,
    )
