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
@pytest.mark.parametrize("suffix", ["stl", "ply", "obj", "vtk", "vtu", "vtp"])
def test_polydata_in_ras_converts_to_every_format(version, cells, suffix, tmp_path):
    (tmp_path / "slicer.vtk").write_text(POLYDATA.format(version=version, cells=cells))
    sf.convert(tmp_path / "slicer.vtk", out := tmp_path / f"a.{suffix}")
    mesh = sf.read(out) if suffix[0] == "v" else meshio.read(out)
    assert b"SPACE" in out.read_bytes()
    np.testing.assert_array_equal(triangles(mesh), POINTS[FACES])
    assert [values.tolist() for values in mesh.point_data.values()] == [[1, 2, 3, 4]] * (
        suffix not in ("stl", "obj")
    )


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


@pytest.mark.parametrize("name", ["a.vtp", "a.vtu", "a.obj"])
def test_slicers_other_formats_say_that_they_are_in_ras(name, tmp_path):
    def array(kind, label, values, width=1):
        numbers = " ".join(map(str, np.ravel(values)))
        about = f'type="{kind}" Name="{label}" NumberOfComponents="{width}" format="ascii"'
        return f"<DataArray {about}>{numbers}</DataArray>"

    ras, (kind, cells) = (
        POINTS * (-1, -1, 1),
        ("PolyData", "Polys") if name == "a.vtp" else ("UnstructuredGrid", "Cells"),
    )
    xml = f"""<VTKFile type="{kind}" version="0.1"><{kind}>
    <FieldData><Array type="String" Name="SPACE" NumberOfTuples="1" format="ascii">82 65 83 0</Array></FieldData>
    <Piece NumberOfPoints="4" NumberOf{cells}="3"><Points>{array("Float32", "Points", ras, 3)}</Points><{cells}>
    {array("Int64", "connectivity", FACES)}{array("Int64", "offsets", [3, 6, 9])}{array("UInt8", "types", [5] * 3)}
    </{cells}></Piece></{kind}></VTKFile>"""
    lines = [
        "# SPACE=RAS",
        *("v {} {} {}".format(*p) for p in ras),
        *("f {} {} {}".format(*f) for f in FACES + 1),
    ]
    (tmp_path / name).write_text("\n".join(lines) if name == "a.obj" else xml)
    np.testing.assert_array_equal(triangles(sf.read(tmp_path / name)), POINTS[FACES])
