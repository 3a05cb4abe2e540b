import meshio
import numpy as np
import pytest

import sonofuse as sf

POINTS = np.array([[0.0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]]) + 5
FACES = np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2]], np.int32)
POLYDATA = """# vtk DataFile Version {version}
3D Slicer output. SPACE=RAS
ASCII
DATASET POLYDATA
POINTS 4 float
-5 -5 5 -6 -5 5 -5 -7 5
-5 -5 8
METADATA
INFORMATION 0

{cells}
POINT_DATA 4
NORMALS Normals float
0 0 1 0 0 1 0 0 1 0 0 1
SCALARS wall%20depth double
LOOKUP_TABLE default
1 2 3 4
"""


def triangles(mesh):
    return mesh.points[mesh.cells_dict["triangle"]]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("suffix", ["stl", "ply", "vtk", "vtu"])
def test_files_of_meshio_read_and_are_refused_when_cut(suffix, binary, tmp_path):
    meshio.write(path := tmp_path / f"a.{suffix}", meshio.Mesh(POINTS, [("triangle", FACES)]), binary=binary)
    np.testing.assert_array_equal(triangles(sf.read(path)), POINTS[FACES])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(sf.InputError):
        sf.read(path)


@pytest.mark.parametrize(
    ("version", "cells"),
    [
        ("4.2", "POLYGONS 3 12\n3 0 1 2\n3 0 3 1\n3 1 3 2"),
        ("5.1", "POLYGONS 4 9\nOFFSETS vtktypeint64\n0 3 6 9\nCONNECTIVITY vtktypeint64\n0 1 2 0 3 1 1 3 2"),
    ],
)
@pytest.mark.parametrize("suffix", ["stl", "ply", "vtk", "vtu"])
def test_polydata_in_ras_converts_to_every_format(version, cells, suffix, tmp_path):
    (tmp_path / "slicer.vtk").write_text(POLYDATA.format(version=version, cells=cells))
    sf.convert(tmp_path / "slicer.vtk", out := tmp_path / f"a.{suffix}")
    mesh = sf.read(out) if suffix == "vtk" else meshio.read(out)
    np.testing.assert_array_equal(triangles(mesh), POINTS[FACES])
    assert [values.tolist() for values in mesh.point_data.values()] == [[1, 2, 3, 4]] * (suffix != "stl")


def test_strips_keep_their_winding_and_their_data(tmp_path):
    cells = "TRIANGLE_STRIPS 1 5\n4 0 1 2 3\nCELL_DATA 1\nFIELD FieldData 1\nregion 1 1 int\n7"
    (tmp_path / "a.vtk").write_text(POLYDATA.format(version="3.0", cells=cells))
    mesh = sf.convert(tmp_path / "a.vtk", tmp_path / "b.vtk")
    assert mesh.cells_dict["triangle"].tolist() == [[0, 1, 2], [2, 1, 3]]
    assert sf.read(tmp_path / "b.vtk").cell_data["region"][0].tolist() == [7, 7]


def test_a_solid_mesh_is_not_written_as_a_surface(tmp_path):
    solid = meshio.Mesh(POINTS, [("tetra", [[0, 1, 2, 3]])])
    with pytest.raises(sf.InputError, match="only a surface"):
        sf.write(solid, tmp_path / "a.stl")
    sf.write(solid, tmp_path / "a.vtk")
    assert sf.read(tmp_path / "a.vtk").cells[0].type == "tetra"
