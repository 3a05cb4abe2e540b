"""Finding the part of an ultrasound image that was measured.

The shape is worked out on coarse blocks, where it is cheap, and only its rim is decided voxel by voxel.
It is the shape of whatever differs from the surround or, where that takes in graphics, of the speckle alone.
"""

from collections.abc import Iterator
from itertools import product
from math import gcd

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.parallel import kernel
from sonofuse.filters.graphics import (
    capture_noise,
    find_lettering,
    is_grainy,
    peak_roughness,
    roughness,
    to_unit_range,
)
from sonofuse.filters.morphology import dilate, erode, number_pieces

_BLOCKS = {2: 128, 3: 48}  # along each axis
_TEXT = {2: 2, 3: 1}  # strokes up to this radius, in blocks, are not echo
_NEARLY_BLACK = 0.02  # of the range of grey levels
_DEEP = 0.09  # a blank bay deeper than this share of the cone is a cavity or shadow, not the cone's own shape
_FLAT = 0.003  # of the range: the roughness that rounding and JPEG leave on a flat area
_NOISE = 1.6  # a noisy surround stays below this many times its median roughness
_SPECKLE = 2.0  # speckle is at least this many times as rough as the noise around it
_SCRAP = 0.03  # of the speckle's area: a smaller piece is neither echo nor banner
_RINGING = (8, 0.12)  # JPEG's reaches this many pixels from an edge, and this share of its height
_RAGGED = 0.05  # this share of blank pixels in a cone's rim is ringing
_SLICES = 8  # of a volume, along each axis, that show what is burned into all of them


def find_cone(image: Image) -> np.ndarray:
    """The ultrasound field of view, as a boolean (z, y, x) volume on the image's grid.

    Blank voxels in a cavity or a shadow are inside. Text, traces, banners and a noisy surround are outside,
    as is whatever `image.field_of_view` excludes. An image with no surround is inside everywhere.
    """
    signal = _differs_from_surround(image.volume)
    cone = _outline(signal, image.grid.ndim)
    if image.grid.ndim == 2:
        cone = _without_ringing(image.volume, signal, cone)
    cone = _without_graphics(image.volume, cone, image.grid.ndim)
    return cone if image.field_of_view is None else cone & image.field_of_view


def doubt_about_cone(image: Image, cone: np.ndarray) -> str | None:
    """Why the part of an image inside `cone` may show a patient's name, in a sentence, or else None."""
    for lettering, slices in _lettering_by_view(image.volume, cone):
        if lettering.any() and (dilate(lettering) & slices).any():
            return "The field of view is uncertain: what looks like lettering lies in it or touches it."
    if len(cone) == 1:
        speckle, background = _split_screen(image.volume, find_lettering(_burned_in(image.volume)), 2)
        if _holds(cone, background, speckle):
            return "The field of view is uncertain: it holds a plain area like a banner or a background."
    return None


def _outline(signal: np.ndarray, ndim: int) -> np.ndarray:
    """The solid body of a signal, with its cavities and shadows."""
    factors = -(-np.array(signal.shape) // _BLOCKS[ndim])
    fill = _block_means(signal, factors)
    body = _body(fill, _TEXT[ndim])
    bays = _bays(body, ndim)
    region = body | bays
    if region.all() or not region.any() or fill[~region].mean() > 0.5:
        return np.ones(signal.shape, bool)
    outline = signal & _enlarge(region, factors, signal.shape)
    outline |= _enlarge(_interior(region) | (erode(region) & dilate(bays)), factors, signal.shape)
    return outline


def _without_ringing(picture: np.ndarray, signal: np.ndarray, cone: np.ndarray) -> np.ndarray:
    """The cone without the faint, ragged halo that JPEG leaves around it."""
    closed = erode(dilate(cone))
    inner = erode(np.pad(closed, ((0, 0), (1, 1), (1, 1))), _RINGING[0])[:, 1:-1, 1:-1]
    rim = closed & ~inner
    if cone.all() or np.count_nonzero(rim & ~signal & dilate(signal)) <= _RAGGED * np.count_nonzero(rim):
        return cone
    grey = to_unit_range(picture)
    grey = abs(grey - np.median(grey[~signal]))
    kept = inner | (rim & (grey >= _RINGING[1] * dilate(grey, _RINGING[0])))
    return dilate(erode(erode(dilate(kept)))) & closed


def _without_graphics(volume: np.ndarray, cone: np.ndarray, ndim: int) -> np.ndarray:
    """The speckle alone, if the cone holds graphics beside it. Otherwise the cone, whose rim is more exact."""
    lettering = find_lettering(_burned_in(volume))
    # Only lettering marks a volume as a screen: the air around a CT or MR is plain and noisy too.
    if len(volume) > 1 and not lettering.any():
        return cone
    speckle, background = _split_screen(volume, lettering, ndim)
    return speckle if (cone & ~speckle & lettering).any() or _holds(cone, background, speckle) else cone


def _split_screen(volume: np.ndarray, lettering: np.ndarray, ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """The outline of the speckle, and the banners and noise beside it. Without speckle, all and nothing."""
    grey, middle = to_unit_range(volume), len(volume) // 2
    rough = np.stack([roughness(plane) for plane in grey]) * ~lettering
    peak = peak_roughness(rough[middle])
    undivided = np.ones(volume.shape, bool), np.zeros(volume.shape, bool)
    if peak < _SPECKLE * _FLAT:
        return undivided
    screen = bool(lettering.any())
    noise = capture_noise(volume[middle], rough[middle], peak / _SPECKLE, screen=screen)
    textured = rough > max(_NOISE * noise, _FLAT)
    pieces = number_pieces(textured)  # letters near the image are pieces of their own
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    speckle = _outline((sizes > _SCRAP * sizes.max())[pieces], ndim)
    if not (screen or is_grainy(grey[middle], speckle[middle])):
        return undivided
    # The darkest parts of an echo are plain too, so black is background only where it is noisy.
    return speckle, ~(speckle | textured) & ((grey > _NEARLY_BLACK) | (_NOISE * noise > _FLAT / 2))


def _holds(cone: np.ndarray, background: np.ndarray, speckle: np.ndarray) -> bool:
    """Whether the cone has more of the background than a rim or a scrap."""
    return bool(np.count_nonzero(erode(cone & background, 2)) > _SCRAP * np.count_nonzero(speckle))


def _lettering_by_view(volume: np.ndarray, cone: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The lettering seen along each axis, with the slices of the cone that it is on."""
    for axis in range(3 if len(volume) > 1 else 1):
        slices, inside = np.moveaxis(volume, axis, 0), np.moveaxis(cone, axis, 0)
        yield find_lettering(_burned_in(slices), wary=True), inside
        if middle := len(slices) // 2:  # not wary: in one slice, a row of ribs looks like sideways text
            yield find_lettering(to_unit_range(slices[middle])), inside[middle]


def _burned_in(slices: np.ndarray) -> np.ndarray:
    """The darkest of a few slices: speckle fades, and what is drawn on all of them stays."""
    step = -(-len(slices) // _SLICES)
    return to_unit_range(slices[step // 2 :: step].min(0))


def _differs_from_surround(volume: np.ndarray) -> np.ndarray:
    """The surround has the value that fills the image's margins, or else the lowest one."""
    sample = np.nan_to_num(volume[tuple(slice(None, None, max(1, n // 40)) for n in volume.shape)])
    margins = np.ones(sample.shape, bool)
    margins[tuple(slice(n // 12, n - n // 12) for n in sample.shape)] = False
    values, counts = np.unique(sample[margins] if margins.any() else sample, return_counts=True)
    span = float(sample.max()) - float(sample.min())
    dust = 1e-5 * span if volume.dtype.kind == "f" else 0  # what interpolation leaves around a cone
    black = values <= float(sample.min()) + _NEARLY_BLACK * span
    if not black[counts.argmax()] and counts.max() > 0.25 * counts.sum():
        grey = values[counts.argmax()]
        return (volume > grey + dust) | (volume < grey - dust)
    # A screen capture may have several blacks.
    blank = values[black & (counts > 0.15 * counts.sum())].max(initial=sample.min())
    # Some scanners pad the cone with the next grey level. Where that fills the cone, it is the cone's black.
    if (brighter := sample[sample > blank]).size and float(brighter.min()) - float(blank) < 0.005 * span:
        blank = brighter.min() if 0.01 < np.mean(brighter == brighter.min()) < 0.1 else blank
    return volume > blank + dust


def _block_means(mask: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Blocks cut short by the border count as what they hold."""
    total: np.ndarray = mask.view(np.uint8)
    sizes = np.ones((1, 1, 1))
    for axis, factor in enumerate(factors):
        lines = np.moveaxis(total, axis, 0)
        sums: np.ndarray = lines[::factor].astype(np.uint8 if axis == 0 and factor < 256 else np.uint32)
        for offset in range(1, factor):
            sums[: len(lines[offset::factor])] += lines[offset::factor]
        lengths = np.minimum(factor, len(lines) - factor * np.arange(len(sums)))
        total, sizes = np.moveaxis(sums, 0, axis), sizes * np.moveaxis(lengths[:, None, None], 0, axis)
    return total / sizes


def _enlarge(blocks: np.ndarray, factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis in (2, 1, 0):
        blocks = blocks.take(np.arange(shape[axis]) // factors[axis], axis)
    return blocks


def _body(fill: np.ndarray, radius: int) -> np.ndarray:
    """The blocks that hold echo: the largest solid piece, and those that a shadow has cut from it."""
    pieces = number_pieces(np.ascontiguousarray(erode(fill > 0.4, radius)))
    sizes = np.bincount(pieces.ravel())[1:]
    large = 1 + np.flatnonzero(sizes >= 0.05 * sizes.max(initial=0))
    # Beyond a black ventricle, a picture's near field may hang by two thin walls.
    hanging = pieces[dilate(_cavities(fill > 0.4, int(sizes.sum())), 2 * radius)] if len(fill) == 1 else large
    body = np.zeros(fill.shape, bool)
    for number in np.union1d(large, hanging[hanging > 0]):
        piece = pieces == number
        if sizes[number - 1] == sizes.max() or not _is_box(piece):
            body |= piece
    # The way back to the apex and corners leads along the signal, so it does not reach text nearby.
    body = dilate(body, radius)
    for least in (0.4,) * (2 * radius) + (0.0,) * 2:
        body |= dilate(body) & (fill > least)
    return body


def _cavities(signal: np.ndarray, area: int) -> np.ndarray:
    """The blank parts of a picture that its signal encloses, and that could be chambers in an echo of `area`."""
    blanks = number_pieces(np.pad(~signal, ((0, 0), (1, 1), (1, 1)), constant_values=True))[:, 1:-1, 1:-1]
    sizes = np.bincount(blanks.ravel(), minlength=2)
    sizes[:2] = 0  # the signal, and the surround
    return ((_SCRAP * area < sizes) & (sizes < area / 2))[blanks]


def _interior(region: np.ndarray) -> np.ndarray:
    """The blocks that the rim does not cross, with pinholes closed."""
    margins = [2 if n > 4 else 0 for n in region.shape]
    inner = erode(dilate(np.pad(region, [(m, m) for m in margins])), 2)
    return inner[tuple(slice(m, m + n) for m, n in zip(margins, region.shape, strict=True))]


def _is_box(piece: np.ndarray) -> bool:
    """Banners and grey bars fill their bounding box; no part of a sector does."""
    return bool(piece.sum() > 0.8 * np.prod(np.ptp(np.argwhere(piece), axis=0) + 1))


def _bays(body: np.ndarray, ndim: int) -> np.ndarray:
    """The blank blocks that lie between echoes, but not the shallow dents of a swept or curved outline."""
    reach = range(-3, 4) if ndim == 2 else range(-1, 2)
    steps = [s for s in product(reach if ndim == 3 else [0], reach, reach) if s > (0, 0, 0) and gcd(*s) == 1]
    hull = body.copy()
    for step in steps:
        _fill_between(hull, *step)
    depth = max(1, round(_DEEP * hull.sum() ** (1 / ndim)))
    blank = hull & ~body
    bays = blank & erode(hull, depth)
    for _ in range(2 * depth if bays.any() else 0):
        bays = dilate(bays) & blank
    return bays


@kernel
def _fill_between(mask: np.ndarray, dz: int, dy: int, dx: int) -> None:
    """Set each voxel that has the mask both behind and ahead of it along one direction."""
    nz, ny, nx = mask.shape
    behind = mask.copy()
    for z in range(dz, nz):
        for y in range(max(dy, 0), ny + min(dy, 0)):
            for x in range(max(dx, 0), nx + min(dx, 0)):
                behind[z, y, x] |= behind[z - dz, y - dy, x - dx]
    for z in range(nz - 1 - dz, -1, -1):
        for y in range(ny - 1 - max(dy, 0), max(-dy, 0) - 1, -1):
            for x in range(nx - 1 - max(dx, 0), max(-dx, 0) - 1, -1):
                mask[z, y, x] |= behind[z, y, x] & mask[z + dz, y + dy, x + dx]
