"""Moving voxels from one grid to another."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sonofuse.core.grid import Grid, read_only
from sonofuse.core.lanes import lane, quad
from sonofuse.core.parallel import in_chunks, inline, kernel
from sonofuse.core.transforms import Affine, PointMap


def resample(
    volume: np.ndarray,
    source: Grid,
    target: Grid,
    transform: PointMap | None = None,
    *,
    nearest: bool = False,
    outside: float | None = 0.0,
    detail: float = 4.0,
    dtype: DTypeLike = np.float32,
) -> np.ndarray:
    """The volume on `target`, where `transform` maps points of the target to points of the source.

    Linear interpolation is rounded to `dtype`; `nearest` keeps the type, as labels need. As in ITK, a volume
    reaches half a voxel past its last centres. Beyond that it is `outside`, or its border if that is None.
    A deformation is evaluated every `detail` mm and interpolated between: at 4 mm, to within 0.1 mm.
    """
    transform = transform or Affine()
    linear = isinstance(transform, Affine)
    stride = np.array(target.size) if linear else np.maximum(1, detail / target.step).astype(int)
    lattice = Grid.from_affine(
        (np.array(target.size) - 1) // stride + 2, target.affine @ np.diag([*stride, 1])
    )
    indices = source.to_indices(transform(lattice.points())).reshape(*lattice.shape, 3)
    # Interpolated along x here, so that each row of the target is then a mere blend of four lines.
    tents = np.maximum(
        1 - np.abs(np.arange(target.size[0]) / stride[0] - np.arange(lattice.size[0])[:, None]), 0
    )
    lines = (indices.swapaxes(2, 3).reshape(-1, len(tents)) @ tents).reshape(*lattice.shape[:2], 3, -1)
    volume, extend = _plain(volume), outside is None
    out = np.empty(target.shape, volume.dtype if nearest else dtype)

    def slab(start: int, stop: int) -> None:
        part = out[start:stop]
        values = part if nearest or part.dtype == np.float32 else np.empty(part.shape, np.float32)
        fill = values.dtype.type(outside or 0)
        if nearest:  # only bits are copied, so the types of one size share a kernel
            bits = f"u{volume.itemsize}"
            _resample(start, volume.view(bits), lines, stride, True, extend, fill.view(bits), part.view(bits))
        else:
            _resample(start, volume, lines, stride, None, extend, fill, values)
        if values is not part:
            np.rint(values, out=part, casting="unsafe")

    in_chunks(slab, len(out), chunks=2 + out.size // 2**18)
    return out


def resample_channels(channels: np.ndarray, source: Grid, target: Grid, wanted: np.ndarray) -> np.ndarray:
    """Several volumes at once, by linear interpolation, at the `wanted` voxels of `target`. The rest are 0."""
    out = np.zeros((len(channels), *target.shape), np.float32)
    values = np.ascontiguousarray(np.moveaxis(channels, 0, 3), np.float32)
    in_chunks(
        _resample_channels,
        len(wanted),
        values,
        source.to_index @ target.affine,
        _plain(wanted),
        out,
        chunks=8,
    )
    return out


def resample_labels(
    labels: np.ndarray,
    source: Grid,
    target: Grid,
    transform: PointMap | None = None,
    *,
    extend: bool = False,
) -> np.ndarray:
    """Small whole labels on `target`: the label with the largest share around each voxel, so without steps.

    Beyond the source they are 0, unless `extend` continues its border.
    """
    best = np.zeros(target.shape, np.float32)
    out = np.zeros(target.shape, np.uint8)
    for label in range(int(labels.max()) + 1):
        share = resample(labels == label, source, target, transform, outside=None if extend else 0)
        np.putmask(out, share > best, label)
        np.maximum(best, share, out=best)
    return out


def sample(volume: np.ndarray, grid: Grid, points: np.ndarray, outside: float = 0.0) -> np.ndarray:
    """The volume's value at each point, by linear interpolation."""
    out = np.full(len(points), outside, np.float32)
    in_chunks(_sample, len(points), _plain(volume), grid.to_indices(points), out, chunks=4)
    return out


def shrink(volume: np.ndarray, grid: Grid, step: float) -> tuple[np.ndarray, Grid]:
    """Means of whole blocks of voxels, as near to `step` across as fits: a cheap guard against aliasing."""
    factors = np.clip(step / grid.step + 0.25, 1, np.maximum(np.array(grid.size) // 2, 1)).astype(int)
    coarse = grid.in_blocks(factors)
    out = np.zeros(coarse.shape, np.float32)
    in_chunks(_block_means, len(out), _plain(volume), factors, out, chunks=8)
    return out, coarse


def _plain(volume: np.ndarray) -> np.ndarray:
    return read_only(volume.view(np.uint8) if volume.dtype == bool else volume)


@inline
def within(shape: tuple[int, ...], x: float, y: float, z: float) -> bool:
    return -0.5 <= x < shape[2] - 0.5 and -0.5 <= y < shape[1] - 0.5 and -0.5 <= z < shape[0] - 0.5


@inline
def neighbours(index: float, count: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """The two voxels around a continuous index, and the share of the second."""
    index = min(max(index, 0.0), count - 1.0)
    low = int(index)
    return np.uint64(low), np.uint64(min(low + 1, count - 1)), np.float32(index - low)


@inline
def _between(first: float, second: float, share: float) -> Any:
    return np.float32(first) + share * (np.float32(second) - np.float32(first))


@inline
def trilinear(volume: np.ndarray, x: float, y: float, z: float) -> float:
    x0, x1, u = neighbours(x, volume.shape[2])
    y0, y1, v = neighbours(y, volume.shape[1])
    z0, z1, w = neighbours(z, volume.shape[0])
    near = _between(
        _between(volume[z0, y0, x0], volume[z0, y0, x1], u),
        _between(volume[z0, y1, x0], volume[z0, y1, x1], u),
        v,
    )
    far = _between(
        _between(volume[z1, y0, x0], volume[z1, y0, x1], u),
        _between(volume[z1, y1, x0], volume[z1, y1, x1], u),
        v,
    )
    return _between(near, far, w)


@inline
def _row_indices(lines: np.ndarray, stride: np.ndarray, z: int, y: int, row: np.ndarray) -> None:
    """Where each voxel of one target row lies in the source, from the four lines of the lattice around it."""
    k, j = z // stride[2], y // stride[1]
    w, v = z / stride[2] - k, y / stride[1] - j
    a, b, c, d = (
        lines[k, j].ravel(),
        lines[k, j + 1].ravel(),
        lines[k + 1, j].ravel(),
        lines[k + 1, j + 1].ravel(),
    )
    flat = row.ravel()
    for i in range(len(flat)):
        near, far = a[i] + v * (b[i] - a[i]), c[i] + v * (d[i] - c[i])
        flat[i] = near + w * (far - near)


@inline
def _row_places(
    row: np.ndarray, shape: tuple[int, ...], nearest: bool, places: np.ndarray, inside: np.ndarray
) -> None:
    """From a row's indices to the first of the voxels around each. `row` is left with the shares of the second."""
    places[:], inside[:], stride = 0, True, 1
    for axis in range(3):
        count, line = shape[2 - axis], row[axis]
        last, before = np.float32(count - 1), np.float32(count - 1 if nearest else max(count - 2, 0))
        half = np.float32(0.5 if nearest else 0)
        for x in range(len(line)):
            inside[x] &= (line[x] >= np.float32(-0.5)) & (line[x] < last + np.float32(0.5))
            index = line[x] + half if line[x] + half > 0 else np.float32(0)
            index = index if index < last else last
            low = np.int32(index if index < before else before)
            places[x] += np.uint32(low) * np.uint32(stride)
            line[x] = index - np.float32(low)
        stride *= count


@kernel
def _resample(
    first: int,
    volume: np.ndarray,
    lines: np.ndarray,
    stride: np.ndarray,
    nearest: bool | None,
    extend: bool,
    fill: float,
    out: np.ndarray,
) -> None:
    """A row at a time, in passes that all vectorise but the one that fetches. Numba compiles a test for None away."""
    (nz, ny, nx), flat, width = volume.shape, volume.ravel(), out.shape[2]
    row, places, inside = (
        np.empty((3, width), np.float32),
        np.empty(width, np.uint32),
        np.empty(width, np.bool_),
    )
    dx, dy, dz = np.uint32(nx > 1), np.uint32(nx * (ny > 1)), np.uint32(nx * ny * (nz > 1))
    corners = np.zeros((8, width), volume.dtype)
    for z in range(len(out)):
        for y in range(out.shape[1]):
            _row_indices(lines, stride, first + z, y, row)
            _row_places(row, volume.shape, nearest is not None, places, inside)
            line = out[z, y]
            if nearest is not None:
                for x in range(width):
                    line[x] = flat[places[x]] if extend or inside[x] else fill
                continue
            for x in range(width):
                if extend or inside[x]:
                    for corner in range(8):
                        step = dx * np.uint32(corner & 1) + dy * np.uint32(corner >> 1 & 1)
                        corners[corner, x] = flat[places[x] + step + dz * np.uint32(corner >> 2)]
            for x in range(width):
                c, u, v = corners, row[0, x], row[1, x]
                near = _between(_between(c[0, x], c[1, x], u), _between(c[2, x], c[3, x], u), v)
                far = _between(_between(c[4, x], c[5, x], u), _between(c[6, x], c[7, x], u), v)
                line[x] = _between(near, far, row[2, x]) if extend | inside[x] else fill


@kernel
def _resample_channels(
    start: int, stop: int, values: np.ndarray, to_source: np.ndarray, wanted: np.ndarray, out: np.ndarray
) -> None:
    nz, ny, nx, channels = values.shape
    (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = to_source[0], to_source[1], to_source[2]
    for z in range(start, stop):
        for y in range(wanted.shape[1]):
            for x in range(wanted.shape[2]):
                i, j, k = (
                    xx * x + xy * y + xz * z + xt,
                    yx * x + yy * y + yz * z + yt,
                    zx * x + zy * y + zz * z + zt,
                )
                if not (wanted[z, y, x] and within((nz, ny, nx), i, j, k)):
                    continue
                (x0, x1, u), (y0, y1, v), (z0, z1, w) = (
                    neighbours(i, nx),
                    neighbours(j, ny),
                    neighbours(k, nz),
                )
                for c in range(0, channels, 4):
                    total = quad(values, 0, 0)
                    for plane, depth in (z0, np.float32(1) - w), (z1, w):
                        for line, down in (y0, np.float32(1) - v), (y1, v):
                            for column, across in (x0, np.float32(1) - u), (x1, u):
                                at = (
                                    (np.int64(plane) * ny + np.int64(line)) * nx + np.int64(column)
                                ) * channels + c
                                total = total + depth * down * across * quad(values, at, channels - c)
                    for index in range(min(4, channels - c)):
                        out[c + index, z, y, x] = lane(total, index)


@kernel
def _sample(start: int, stop: int, volume: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    for row in range(start, stop):
        x, y, z = indices[row, 0], indices[row, 1], indices[row, 2]
        if within(volume.shape, x, y, z):
            out[row] = trilinear(volume, x, y, z)


@kernel
def _block_means(start: int, stop: int, volume: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    fx, fy, fz = factors[0], factors[1], factors[2]
    share = np.float32(1 / (fx * fy * fz))
    total = np.empty(volume.shape[2], np.float32)
    for z in range(start, stop):
        for y in range(out.shape[1]):
            total[:] = 0
            for k in range(fz):
                for j in range(fy):
                    line = volume[z * fz + k, y * fy + j]
                    for x in range(len(total)):
                        total[x] += np.float32(line[x])
            for i in range(fx):
                for x in range(out.shape[2]):
                    out[z, y, x] += share * total[np.uint64(x * fx + i)]
