"""VTK's meshes, through VTK itself: meshio reads no polydata, in which 3D Slicer saves surfaces."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import meshio
import numpy as np
from vtkmodules import vtkCommonCore as core
from vtkmodules import vtkCommonDataModel as model
from vtkmodules import vtkFiltersCore as filters
from vtkmodules import vtkIOLegacy as legacy
from vtkmodules import vtkIOXML as xml
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from sonofuse.core.errors import InputError
from sonofuse.io.reading import fails_elsewhere

_CELLS = {
    "vertex": model.VTK_VERTEX,
    "line": model.VTK_LINE,
    "triangle": model.VTK_TRIANGLE,
    "polygon": model.VTK_POLYGON,
    "quad": model.VTK_QUAD,
    "tetra": model.VTK_TETRA,
    "hexahedron": model.VTK_HEXAHEDRON,
    "wedge": model.VTK_WEDGE,
    "pyramid": model.VTK_PYRAMID,
    "triangle6": model.VTK_QUADRATIC_TRIANGLE,
    "tetra10": model.VTK_QUADRATIC_TETRA,
    "hexahedron20": model.VTK_QUADRATIC_HEXAHEDRON,
}
_NAMES = {code: name for name, code in _CELLS.items()}
_POLYDATA_CELLS = ("vertex", "line", "triangle", "polygon", "quad")


def read_vtk(path: Path) -> tuple[meshio.Mesh, str]:
    """And the space that its field SPACE states."""
    is_legacy = path.suffix.lower() == ".vtk"
    reader: Any = legacy.vtkDataSetReader() if is_legacy else xml.vtkXMLGenericDataObjectReader()
    kind = type(reader)
    trial = f"import {kind.__module__} as m; r = m.{kind.__name__}(); r.SetFileName(path); r.Update()"
    if fails_elsewhere(trial, path):
        raise ValueError("VTK cannot read it")
    for part in ("Scalars", "Vectors", "Tensors", "Fields") * is_legacy:
        getattr(reader, f"ReadAll{part}On")()
    reader.SetFileName(str(path))
    with _complaints(ValueError):
        reader.Update()
    data = reader.GetOutput()
    space = data.GetFieldData().GetAbstractArray("SPACE")
    return _to_meshio(data), space.GetValue(0) if space else ""


def write_vtk(path: Path, mesh: meshio.Mesh, title: str) -> None:
    """A surface is written as polydata where the format has it, and in the version that older viewers read."""
    suffix, is_surface = path.suffix.lower(), all(block.type in _POLYDATA_CELLS for block in mesh.cells)
    data: Any = model.vtkPolyData() if is_surface and suffix != ".vtu" else model.vtkUnstructuredGrid()
    data.SetPoints(points := core.vtkPoints())
    points.SetData(numpy_to_vtk(np.asarray(mesh.points, float), deep=True))
    data.Allocate(max(sum(map(len, mesh.cells)), 1))
    # Polydata stores its vertices, lines and faces in that order.
    order = sorted(range(len(mesh.cells)), key=lambda index: min(mesh.cells[index].dim, 2 * is_surface))
    for block in (mesh.cells[index] for index in order):
        if block.type not in _CELLS:
            raise InputError(
                path.name, "cannot hold cells of the kind {}", "Write it with meshio.", block.type
            )
        for corners in block.data.tolist():
            data.InsertNextCell(_CELLS[block.type], len(corners), corners)
    joined = {
        name: np.concatenate([parts[index] for index in order]) for name, parts in mesh.cell_data.items()
    }
    for arrays, place in (mesh.point_data, data.GetPointData()), (joined, data.GetCellData()):
        for name, values in arrays.items():
            array = numpy_to_vtk(
                values.reshape(len(values), -1).astype(values.dtype.newbyteorder("=")), deep=True
            )
            array.SetName(name)
            place.AddArray(array)
    writer: Any = legacy.vtkDataSetWriter() if suffix == ".vtk" else xml.vtkXMLDataSetWriter()
    if suffix == ".vtk":
        writer.SetHeader(title)
        writer.SetFileTypeToBinary()
        writer.SetFileVersion(42)
    else:
        data.GetFieldData().AddArray(space := core.vtkStringArray())
        space.SetName("SPACE")
        space.InsertNextValue("LPS")
    writer.SetFileName(str(path))
    writer.SetInputData(data)
    with _complaints(OSError):
        writer.Write()


@contextmanager
def _complaints(error: type[Exception]) -> Iterator[None]:
    """VTK prints what is wrong, and carries on with what it has."""
    window, before = core.vtkStringOutputWindow(), core.vtkOutputWindow.GetInstance()
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    core.vtkOutputWindow.SetInstance(window)
    try:
        yield
    finally:
        core.vtkOutputWindow.SetInstance(before)
    if window.GetOutput():
        raise error("VTK found it incomplete")


def _to_meshio(data: Any) -> meshio.Mesh:
    if isinstance(data, model.vtkPolyData):
        parts = data.GetVerts(), data.GetLines(), data.GetPolys(), data.GetStrips()
        corners = np.concatenate([[0], *(vtk_to_numpy(part.GetConnectivityArray()) for part in parts)])
        if corners.min() < 0 or corners.max() >= data.GetNumberOfPoints():  # VTK's filters would crash
            raise ValueError("a cell refers to a point that is not there")
        if data.GetNumberOfCells() > data.GetNumberOfPolys():  # strips and runs of lines become their pieces
            data = _filtered(filters.vtkTriangleFilter(), data)
    grid = data if isinstance(data, model.vtkUnstructuredGrid) else _filtered(filters.vtkAppendFilter(), data)
    cells, spans = [], list[slice]()
    if grid.GetNumberOfCells():
        offsets, corners = map(
            vtk_to_numpy, (grid.GetCells().GetOffsetsArray(), grid.GetCells().GetConnectivityArray())
        )
        kinds = zip(map(grid.GetCellType, range(len(offsets) - 1)), np.diff(offsets).tolist(), strict=True)
        for (kind, width), run in groupby(kinds):
            first = spans[-1].stop if spans else 0
            spans.append(slice(first, first + len(list(run))))
            cells.append(
                (_NAMES[kind], corners[offsets[first] : offsets[spans[-1].stop]].reshape(-1, width).copy())
            )
    cell_data = {
        name: [values[span] for span in spans] for name, values in _arrays(grid.GetCellData()).items()
    }
    return meshio.Mesh(
        vtk_to_numpy(grid.GetPoints().GetData()).copy(), cells, _arrays(grid.GetPointData()), cell_data
    )


def _filtered(step: Any, data: Any) -> Any:
    step.SetInputData(data)
    step.Update()
    return step.GetOutput()


def _arrays(place: Any) -> dict[str, np.ndarray]:
    """Those of numbers."""
    arrays = map(place.GetArray, range(place.GetNumberOfArrays()))
    return {array.GetName() or "values": vtk_to_numpy(array).copy() for array in arrays if array is not None}
