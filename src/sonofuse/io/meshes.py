"""Meshes as STL, PLY and VTK. They are in LPS unless their header says SPACE=RAS, as 3D Slicer has it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS
from sonofuse.core.provenance import provenance_of
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, cut_short, existing_file, has_suffix, parsing

if TYPE_CHECKING:
    from meshio import Mesh

MAX_MESH_BYTES = 2**30
_SUFFIXES = (".stl", ".ply", ".vtk", ".vtu")
_NORMALS = ("normals", "nx", "ny", "nz", "facet_normals")
_HEAD = 1 << 14


def is_mesh(path: FilePath) -> bool:
    """By its name, but a .vtk file may be an image."""
    return (
        b"STRUCTURED_POINTS" not in _head(path) if has_suffix(path, ".vtk") else has_suffix(path, *_SUFFIXES)
    )


def read_mesh(source: FilePath) -> Mesh:
    import meshio

    from sonofuse.io.polydata import read_polydata

    path = existing_file(source, MAX_MESH_BYTES)
    head, kind = _head(path), path.suffix.lower()[1:]
    with parsing(path, "a mesh"), np.errstate(all="ignore"):
        if kind == "stl":
            mesh = _read_stl(path)
        elif kind == "vtk" and re.search(rb"DATASET\s+POLYDATA", head):
            mesh = read_polydata(path)
        elif kind == "ply":
            mesh = _read_ply(path, head)
        else:
            mesh = getattr(meshio, kind).read(str(path))
        points = np.array(mesh.points, float)
        if points.shape[1:] != (3,) or not len(points) or not np.all(np.abs(points) < 1e9):
            raise ValueError("it has no points in 3D, or some are not numbers")
        if any(not 0 <= block.data.min() <= block.data.max() < len(points) for block in mesh.cells):
            raise ValueError("a cell refers to a point that is not there")
    return moved(mesh, points * RAS_SIGNS if b"SPACE=RAS" in head else points, path)


def moved(mesh: Mesh, points: np.ndarray, *inputs: object) -> Mesh:
    """The mesh on other points. Its normals no longer hold, and viewers compute them anew."""
    import meshio

    point_data, cell_data = (
        {name: values for name, values in arrays.items() if name.lower() not in _NORMALS}
        for arrays in (mesh.point_data, mesh.cell_data)
    )
    placed = meshio.Mesh(points, mesh.cells, point_data, cell_data)
    placed.provenance = provenance_of(mesh, *inputs)
    return placed


def write_mesh(mesh: Mesh, path: FilePath) -> None:
    import meshio

    from sonofuse.io.polydata import is_surface, write_polydata

    if not has_suffix(path, *_SUFFIXES):
        raise InputError(path, "is not a name for a mesh", "End it with .stl, .ply or .vtk.")
    faces = [block.data for block in mesh.cells if block.type in ("triangle", "quad", "polygon")]
    if has_suffix(path, ".stl", ".ply") and (
        len(faces) < len(mesh.cells) or (has_suffix(path, ".stl") and not faces)
    ):
        raise InputError(path, "can hold only a surface, which this mesh is not", "Write .vtk instead.")
    with staged_file(path, mesh) as staged:
        if has_suffix(path, ".stl"):
            fans = [face[:, [0, i, i + 1]] for face in faces for i in range(1, face.shape[1] - 1)]
            with np.errstate(all="ignore"):  # a flat triangle has no normal
                meshio.stl.write(
                    staged, meshio.Mesh(mesh.points, [("triangle", np.concatenate(fans))]), binary=True
                )
        elif has_suffix(path, ".ply"):
            scalars = {
                re.sub(r"\W", "_", name): values.astype(float) if values.itemsize == 8 else values
                for name, values in mesh.point_data.items()
                if values.ndim == 1
            }
            cells = [(block.type, block.data.astype(np.int32)) for block in mesh.cells]
            meshio.ply.write(staged, meshio.Mesh(mesh.points.astype(np.float32), cells, scalars))
        elif has_suffix(path, ".vtu"):
            meshio.vtu.write(staged, mesh)
        elif is_surface(mesh):
            write_polydata(staged, mesh)
        else:
            meshio.vtk.write(staged, mesh, fmt_version="4.2")


def _head(path: FilePath) -> bytes:
    with parsing(path, "a mesh"), existing_file(path).open("rb") as file:
        return file.read(_HEAD)


def _read_stl(path: Path) -> Mesh:
    """Read here because meshio takes a cut binary file for text, and a cut text file for a whole one."""
    import meshio

    content = path.read_bytes()
    facet = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    count = int.from_bytes(content[80:84], "little")
    if count and len(content) >= 84 + count * facet.itemsize:
        corners = np.frombuffer(content, facet, count, 84)["corners"]
    elif b"endsolid" in content[-1024:].lower():
        corners = np.array(re.findall(rb"(?im)^\s*vertex\s+(\S+)\s+(\S+)\s+(\S+)", content), float)
    else:
        raise cut_short(path)
    points, first, indices = np.unique(corners.reshape(-1, 3), axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)  # as they first appear
    return meshio.Mesh(points[order], [("triangle", np.argsort(order)[indices].reshape(-1, 3))])


def _read_ply(path: Path, head: bytes) -> Mesh:
    import meshio

    header, end, _ = head.partition(b"end_header")
    counts = {name: int(count) for name, count in re.findall(rb"element\s+(\w+)\s+(\d+)", header)}
    if not end or sum(counts.values()) > path.stat().st_size:
        raise cut_short(path)
    mesh = meshio.ply.read(str(path))
    if (len(mesh.points), sum(map(len, mesh.cells))) != (counts[b"vertex"], counts.get(b"face", 0)):
        raise cut_short(path)
    return mesh
