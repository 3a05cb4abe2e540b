"""Screens with a patient's name on them: the name is outside the cone, or the cone is doubted."""

import io

import numpy as np
import pytest
from PIL import Image as Picture
from PIL import ImageDraw
from scipy import ndimage

from sonofuse import Image, characterize, read, register
from sonofuse import speckle as map_speckle
from sonofuse.filters.field_of_view import doubt_about_cone, find_cone


def speckle(shape, rng):
    envelope = np.hypot(*(ndimage.gaussian_filter(rng.normal(size=shape), 1) for _ in range(2)))
    return np.clip(80 * envelope / envelope.mean(), 1, 255)


def name(shape, place, size, bold=0):
    picture = Picture.new("L", shape[::-1])
    ImageDraw.Draw(picture).text(place, "DOE, Jane 1970", fill=255, font_size=size, stroke_width=bold)
    return np.array(picture) / 255


def write(pixels, letters, ink=255):
    return np.clip(pixels * (1 - letters) + ink * letters, 0, 255).round().astype(np.uint8)


def sector(shape, top, depth):
    y, x = np.indices(shape) - np.reshape((top, shape[1] / 2), (2, 1, 1))
    return (np.hypot(y, x) < depth) & (abs(np.arctan2(x, y)) < 0.65)


def random_screen(rng):
    shape = [(600, 800), (480, 640), (384, 512)][rng.integers(3)]
    size = int(rng.integers(12, 36))
    banner, depth = 2 * size + 8, int(shape[0] * rng.uniform(0.3, 0.65))
    top = banner + rng.choice([0, 30])
    cone = sector(shape, top, depth)
    if rng.random() < 0.5:
        cone[top : top + depth, cone.any(0)] = True
    noise = rng.normal(0, rng.choice([0, 1, 2, 5]), shape)
    pixels = np.where(cone, speckle(shape, rng), rng.choice([0, 16, 90]) + noise)
    if rng.random() < 0.7:
        ramp = np.linspace(0, rng.choice([0, 40]), shape[1])
        pixels[:banner] = rng.uniform(20, 200) + ramp + rng.integers(2) * noise[:banner]
    letters = name(shape, (15, size // 3), size, bold=size // 28)
    pixels = write(pixels, letters, 255 * (pixels[:banner].mean() < 130))
    if rng.random() < 0.4:
        Picture.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=75)
        pixels = np.array(Picture.open(file))
    return pixels * [np.uint8(1), np.uint16(257), np.float32(1 / 255)][rng.integers(3)], cone, letters > 0


def assert_found(pixels, cone, letters, error):
    image = Image.from_array(pixels)
    found = find_cone(image)
    assert not (found & letters).any()
    assert (found != cone).sum() < error * cone.sum()
    assert doubt_about_cone(image, found) is None


@pytest.mark.parametrize("panel", [np.s_[:70], np.s_[:, :220]])
@pytest.mark.parametrize("size", [0, 24])
def test_a_panel_larger_than_the_image_is_outside(panel, size, rng):
    pixels, cone = np.zeros((600, 800)), np.zeros((600, 800), bool)
    pixels[panel], cone[250:400, 300:500] = 110, True
    letters = name(cone.shape, (20, 20), size) if size else np.zeros(cone.shape)
    assert_found(write(np.where(cone, speckle(cone.shape, rng), pixels), letters), cone, letters > 0, 0.02)


@pytest.mark.parametrize("size", [0, 24])
def test_a_noisy_surround_is_outside(size, rng):
    cone = sector((600, 800), 80, 450)
    letters = name(cone.shape, (20, 20), size) if size else np.zeros(cone.shape)
    pixels = np.where(cone, speckle(cone.shape, rng), rng.normal(16, 2, cone.shape))
    assert_found(write(pixels, letters), cone, letters > 0, 0.02)


@pytest.mark.parametrize("seed", range(20))
def test_random_screens(seed):
    assert_found(*random_screen(np.random.default_rng(seed)), 0.12)


def test_a_banner_burned_into_every_slice_is_outside(rng):
    cone = np.broadcast_to(sector((160, 200), 45, 105), (30, 160, 200))
    voxels = np.where(cone, speckle(cone.shape, rng), rng.normal(16, 2, cone.shape))
    voxels[:, :30] = 100
    letters = name((160, 200), (10, 5), 16)
    assert_found(write(voxels, letters), cone, letters > 0, 0.1)


@pytest.mark.parametrize("size", [14, 24, 48])
@pytest.mark.parametrize("turn", [np.asarray, np.rot90])
def test_a_name_over_the_speckle_is_doubted_unless_masked(size, turn, rng):
    image = Image.from_array(turn(write(speckle((300, 500), rng), name((300, 500), (60, 40), size))))
    cone, below = find_cone(image), turn(np.indices((300, 500))[0] > 130)
    assert "lettering" in doubt_about_cone(image, cone)
    assert doubt_about_cone(image, cone & below) is None


@pytest.mark.parametrize("axis", range(3))
def test_a_name_through_a_volume_is_doubted(axis, rng):
    voxels = write(speckle((24, 80, 120), rng), name((80, 120), (8, 30), 12))
    image = Image.from_array(np.moveaxis(voxels, 0, axis))
    assert "lettering" in doubt_about_cone(image, find_cone(image))


def test_a_cone_that_holds_a_banner_is_doubted(rng):
    pixels = speckle((300, 400), rng)
    pixels[:50] = 120
    assert "plain area" in doubt_about_cone(Image.from_array(pixels), np.ones((1, 300, 400), bool))


def test_clean_images_are_whole_and_not_doubted(rng):
    radius = np.sqrt(((np.indices((50, 60, 70)) - 28) ** 2).sum(0))
    phantom = np.select([radius < 12, radius < 18], [30.0, 200.0])
    dark_half = speckle((200, 300), rng) * np.where(np.arange(300) < 150, 0.15, 1)
    clipped = np.clip(rng.gamma(2, 100, (300, 300)), 1, 255)
    for voxels in (phantom, phantom[28], dark_half, clipped, speckle((400, 500), rng), np.ones((2, 3))):
        image = Image.from_array(voxels)
        cone = find_cone(image)
        assert cone[image.volume > 0].mean() > 0.999
        assert doubt_about_cone(image, cone) is None


def test_real_images_are_not_doubted(data):
    files = [*data.glob("screens/*.png"), *data.glob("camus/train/patient000?_4CH_ED.png")]
    files += [data / "echo3d/TTE.mhd", data / "ct/ct.nii.gz", data / "formats/dicom/OBXXXX1A.dcm"]
    assert len(files) > 15
    assert [f.name for f in files if doubt_about_cone(image := read(f), find_cone(image))] == []


def test_a_real_echo_on_a_noisy_screen(data, rng):
    echo = read(data / "camus/train/patient0001_4CH_ED.png").array
    cone, pixels = np.zeros((480, 640), bool), np.full((480, 640), 16.0)
    cone[150:374, 200:424] = find_cone(Image.from_array(echo))[0]
    pixels[150:374, 200:424] += 0.9 * echo
    pixels[:90] = 200
    letters = name(cone.shape, (20, 20), 30)
    assert_found(write(pixels + rng.normal(0, 2, cone.shape), letters, 0), cone, letters > 0, 0.15)


def test_no_page_shows_a_doubted_image(rng, heartbeat):
    flat = write(speckle((200, 300), rng), name((200, 300), (20, 80), 24))
    pair = heartbeat.at(0).pair
    named = write(pair.echo.volume, name(pair.echo.shape[1:], (8, 45), 14))
    fusion = register(Image(named, pair.echo.grid), pair.scan)
    for result in characterize(flat), characterize(flat, paper=True), map_speckle(flat), fusion:
        page = result._repr_html_()
        assert "could show a patient" in page
        assert page.count("data:image") <= 1  # the histogram
