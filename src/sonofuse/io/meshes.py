"""Meshes as STL, PLY, OBJ and VTK. They are in LPS unless they say SPACE=RAS, as 3D Slicer has it."""

import re
from pathlib import Path

import numpy as np
lazy import meshio
lazy from meshio import Mesh

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS
from sonofuse.core.provenance import provenance_of
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, cut_short, existing_file, extra, has_suffix, parsing

MAX_MESH_BYTES = 2**30
_SURFACES, _VTK = (".stl", ".ply", ".obj"), (".vtk", ".vtu", ".vtp")
MESHES = _SURFACES + _VTK
_TITLE = "sonofuse output. SPACE=LPS"
_NORMALS = ("normals", "nx", "ny", "nz", "facet_normals", "obj:vn")
_HEAD = 1 << 14


def is_mesh(path: FilePath) -> bool:
    """By its name, but a .vtk file may be an image."""
    return b"STRUCTURED_POINTS" not in _head(path) if has_suffix(path, ".vtk") else has_suffix(path, *MESHES)


def read_mesh(source: FilePath) -> Mesh:
    path = existing_file(source, MAX_MESH_BYTES)
    head, space = _head(path), ""
    with parsing(path, "a mesh"), np.errstate(all="ignore"):
        if has_suffix(path, *_VTK):
            with extra("meshes", path, "is a VTK mesh"):
                from sonofuse.io.vtk import read_vtk
            mesh, space = read_vtk(path)
        else:
            mesh = _read_surface(path, head)
        points = np.array(mesh.points, float)[:, :3]  # an OBJ may add colours
        if points.shape[1:] != (3,) or not len(points) or not np.all(np.abs(points) < 1e9):
            raise ValueError("it has no points in 3D, or some are not numbers")
        if any(not 0 <= block.data.min() <= block.data.max() < len(points) for block in mesh.cells):
            raise ValueError("a cell refers to a point that is not there")
    return moved(mesh, points * RAS_SIGNS if b"SPACE=RAS" in head or space == "RAS" else points, path)


def moved(mesh: Mesh, points: np.ndarray, *inputs: object) -> Mesh:
    """The mesh on other points. Its normals no longer hold, and viewers compute them anew."""
    point_data, cell_data = (
        {name: values for name, values in arrays.items() if name.lower() not in _NORMALS}
        for arrays in (mesh.point_data, mesh.cell_data)
    )
    placed = meshio.Mesh(points, mesh.cells, point_data, cell_data)
    placed.provenance = provenance_of(mesh, *inputs)
    return placed


def write_mesh(mesh: Mesh, path: FilePath) -> None:
    if not has_suffix(path, *MESHES):
        raise InputError(
            path, "is not a name for a mesh", "End it with .stl, .ply, .obj, .vtk, .vtp or .vtu."
        )
    kinds = ("triangle", "quad", "polygon") + ("vertex", "line") * has_suffix(path, ".vtp")
    is_surface = all(block.type in kinds for block in mesh.cells) and (
        mesh.cells or not has_suffix(path, ".stl")
    )
    if has_suffix(path, *_SURFACES, ".vtp") and not is_surface:
        raise InputError(path, "can hold only a surface, which this mesh is not", "Write .vtk instead.")
    with staged_file(path, mesh) as staged:
        if has_suffix(path, *_VTK):
            with extra("meshes", path, "is a VTK mesh"):
                from sonofuse.io.vtk import write_vtk
            write_vtk(staged, mesh, _TITLE)
        else:
            _write_surface(staged, mesh)


def _write_surface(path: Path, mesh: Mesh) -> None:
    """meshio's own remark, with the time, gives way to the title."""
    cells = [(block.type, block.data.astype(np.int32)) for block in mesh.cells]
    if has_suffix(path, ".stl"):
        fans = [face[:, [0, i, i + 1]] for _, face in cells for i in range(1, face.shape[1] - 1)]
        with np.errstate(all="ignore"):  # a flat triangle has no normal
            meshio.stl.write(
                path, meshio.Mesh(mesh.points, [("triangle", np.concatenate(fans))]), binary=True
            )
        path.write_bytes(_TITLE.encode().ljust(80) + path.read_bytes()[80:])
        return
    if has_suffix(path, ".ply"):
        scalars = {
            re.sub(r"\W", "_", name): values.astype(float) if values.itemsize == 8 else values
            for name, values in mesh.point_data.items()
            if values.ndim == 1
        }
        meshio.ply.write(path, meshio.Mesh(mesh.points.astype(np.float32), cells, scalars))
    else:
        meshio.obj.write(path, meshio.Mesh(mesh.points, cells))
    path.write_bytes(re.sub(rb"Created by meshio.*", _TITLE.encode(), path.read_bytes(), count=1))


def _head(path: FilePath) -> bytes:
    with parsing(path, "a mesh"), existing_file(path).open("rb") as file:
        return file.read(_HEAD)


def _read_surface(path: Path, head: bytes) -> Mesh:
    """meshio takes a cut STL or PLY for a whole one, and trusts a PLY's counts with memory."""
    size, kind = path.stat().st_size, path.suffix.lower()[1:]
    header, end, _ = head.partition(b"end_header")
    counts = {name: int(count) for name, count in re.findall(rb"element\s+(\w+)\s+(\d+)", header)}
    if kind == "ply" and (not end or sum(counts.values()) > size):
        raise cut_short(path)
    is_binary = size == 84 + 50 * int.from_bytes(head[80:84], "little")
    if kind == "stl" and not is_binary and b"endsolid" not in path.read_bytes()[-1024:].lower():
        raise cut_short(path)
    mesh = getattr(meshio, kind).read(str(path))
    if kind == "ply" and (len(mesh.points), sum(map(len, mesh.cells))) != (
        counts[b"vertex"],
        counts.get(b"face", 0),
    ):
        raise cut_short(path)
    return mesh
