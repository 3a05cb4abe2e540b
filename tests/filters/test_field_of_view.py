import io
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Picture
from PIL import ImageDraw
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonofuse import Image, read
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import dilate, erode, number_pieces


def sector(rng):
    y, x = np.mgrid[:400, :500]
    depth, angle = np.hypot(y - 40, x - 250), np.arctan2(x - 250, y - 40)
    cone = (depth < 320) & (abs(angle) < 0.65)
    return np.where(cone, rng.integers(1, 200, cone.shape), 0).astype(np.uint8), cone, depth, angle


def test_zeros_in_cavities_and_shadows_are_inside(rng):
    pixels, cone, depth, angle = sector(rng)
    cavity = (abs(depth - 150) < 50) & (abs(angle + 0.2) < 0.2)
    shadow = cone & (depth > 120) & (abs(angle - 0.3) < 0.1)
    found = find_cone(Image.from_array(pixels * ~(cavity | shadow)))[0]
    assert found[cavity].all()
    assert found[shadow].mean() > 0.93
    assert (found != cone).sum() < 0.01 * cone.sum()


def test_text_traces_and_bars_are_outside(rng):
    pixels, cone, *_ = sector(rng)
    picture = Picture.fromarray(pixels)
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 500, 28), fill=90)
    draw.text((20, 60), "DOE, JANE 1970", fill=255, font_size=18)
    draw.rectangle((470, 60, 490, 250), fill=180)
    draw.line([(x, 385 - 18 * (x % 90 == 0)) for x in range(0, 500, 10)], fill=255, width=2)
    found = find_cone(Image.from_array(np.array(picture)))[0]
    assert not found[np.array(picture) != pixels].any()
    assert found[cone].mean() > 0.995


@pytest.mark.parametrize("seed", range(4))
def test_any_orientation_and_surround(seed, rng):
    points = np.moveaxis(np.indices((90, 100, 110)), 0, -1) - (45, 50, 55)
    points = points @ Rotation.random(random_state=seed).as_matrix() + (0, 0, 38)
    cone = (abs(points[..., :2]).max(-1) < 0.55 * points[..., 2]) & (np.linalg.norm(points, axis=-1) < 70)
    cavity = np.linalg.norm(points - (0, 0, 48), axis=-1) < 14
    voxels = np.where(cone & ~cavity, rng.uniform(1, 9, cone.shape), 0) - 100 * seed
    found = find_cone(Image.from_array(voxels.astype(np.float32)))
    assert found[cavity].all()
    assert (found != cone).sum() < 0.01 * cone.sum()


def test_no_surround_and_a_known_field_of_view(rng):
    image = Image.from_array(rng.integers(0, 9, (60, 70), np.uint8))
    assert find_cone(image).all()
    assert find_cone(Image.from_array(np.zeros((5, 6, 7)))).all()
    known = rng.random(image.grid.shape) > 0.1
    assert (find_cone(replace(image, field_of_view=known)) == known).all()


@pytest.mark.parametrize(("name", "padding"), [("echo3d/TTE.mhd", 1), ("resect/Case24-US-before.nii.gz", 0)])
def test_real_volumes_keep_their_own_outline(data, name, padding):
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(data / name))
    assert (find_cone(Image.from_array(voxels)) != (voxels > padding)).sum() < 0.005 * (
        voxels > padding
    ).sum()


def test_a_surround_of_several_blacks(rng):
    pixels, cone, *_ = sector(rng)
    found = find_cone(Image.from_array(np.where(cone, pixels, rng.integers(0, 4, cone.shape, np.uint8))))[0]
    assert (found != cone).sum() < 0.01 * cone.sum()


@pytest.mark.parametrize(
    ("name", "text", "share"),
    [
        ("examples_ybr_color", np.s_[:130, 290:], 0.27),
        ("OBXXXX1A", np.s_[:, :80], 0.35),
        ("JPGLosslessP14SV1_1s_1f_8b", np.s_[:150], 0.27),
    ],
)
def test_real_screens_lose_their_text(data, name, text, share):
    clip = read(data / "formats" / "dicom" / f"{name}.dcm")
    for frame in map(clip.frame, range(clip.frames)):
        found = find_cone(frame)[0]
        assert frame.array[text].max() > 100
        assert not found[text].any()
        assert found.mean() > share


def test_the_ringing_of_jpeg_is_outside(rng):
    pixels, cone, *_ = sector(rng)
    Picture.fromarray((pixels // 2 + 60) * cone).save(file := io.BytesIO(), "JPEG", quality=75)
    found = find_cone(Image.from_array(np.array(Picture.open(file))))[0]
    assert (found != cone).sum() < 0.01 * cone.sum()


def test_an_apex_that_hangs_by_thin_walls_is_inside(data):
    assert find_cone(read(data / "screens/a4ch-lv.png"))[0, 125:180, 420:445].all()


def test_morphology_agrees_with_scipy(rng):
    mask, box = rng.random((9, 12, 14)) > 0.6, np.ones((3, 3, 3))
    sparse = rng.random(mask.shape) > 0.99
    assert (dilate(sparse, 2) == ndimage.binary_dilation(sparse, box, 2)).all()
    assert (erode(~sparse) == ndimage.binary_erosion(~sparse, box, border_value=1)).all()
    assert (number_pieces(mask) == ndimage.label(mask)[0]).all()
