"""What a sector scanner receives along its beams. Arrays are ordered (range, elevation, azimuth).

Powers are relative to the septum's muscle. `benchmarks/realism.py` sets the result beside real images.
"""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.canvas import LEAFLETS, LEFT_BLOOD, RIGHT_BLOOD, Material, table
from sonofuse.simulation.fields import smooth_noise

_BLOOD = (*LEFT_BLOOD, *RIGHT_BLOOD)
_TRABECULAE = [Material.LV_MUSCLE, Material.RV_MUSCLE, Material.LV_MESH, Material.RV_MESH]


@dataclass(frozen=True, eq=False)
class Beams:
    grid: Grid
    """Its points are (azimuth, elevation, range), in radians and mm."""

    @property
    def at_mid_depth(self) -> Grid:
        """The samples as if the beams were parallel, in mm."""
        return Grid(self.grid.size, (*np.degrees(self.grid.step[:2]) * 1.4, self.grid.step[2]))

    @property
    def ranges(self) -> np.ndarray:
        return (np.arange(self.grid.size[2], dtype=np.float32) + 0.5)[:, None, None] * np.float32(
            self.grid.step[2]
        )

    @property
    def directions(self) -> np.ndarray:
        """Each beam's azimuth and elevation."""
        first = self.grid.cropped((slice(1), slice(None), slice(None)))
        return first.points()[:, :2].reshape(*first.shape[1:], 2)

    def blurred(self, values: np.ndarray, along: float, across: float) -> np.ndarray:
        return gaussian(values, np.array([along, across, across]) / self.at_mid_depth.step[::-1])

    def noise(self, scale: float, rng: np.random.Generator) -> np.ndarray:
        return smooth_noise(self.at_mid_depth, scale, rng)


def echo_power(
    tissues: np.ndarray,
    septal: np.ndarray,
    beams: Beams,
    flaws: float,
    missing_wall: bool,
    clear: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """The mean power of each sample. `septal` is 1 towards the septum, and 0 at the free wall and the apex.

    A `clear` window hardly reverberates.
    """
    power = _backscatter(tissues, septal, beams, flaws, rng) + _reflection(tissues, beams, flaws, rng)
    gain = _attenuation(tissues, beams, flaws, rng) - _shadows(beams, flaws, missing_wall, rng)
    power *= _from_decibels(gain)
    sliders = _gain_by_depth(beams, rng)
    return (power + _haze(power, beams, flaws, clear, rng)) * _from_decibels(sliders)


def speckle(power: np.ndarray, beams: Beams, width: float, rng: np.random.Generator) -> np.ndarray:
    """Random scatterers, summed with their phases under a beam `width` degrees wide, then smoothed as scanners do."""
    sigma = np.array([rng.uniform(0.25, 0.7), *np.radians([width] * 2)]) / beams.grid.step[::-1]
    amplitude = np.sqrt(power)
    parts = [gaussian(amplitude * rng.standard_normal(power.shape, np.float32), sigma) for _ in range(2)]
    smooth = gaussian(
        parts[0] ** 2 + parts[1] ** 2,
        np.minimum(rng.uniform(0.6, 1.6), (2, 0.9 / width, 0.9 / width)) * sigma,
    )
    unfocused = np.exp(-beams.ranges / np.float32(25))  # near the probe, a beam is as wide as the aperture
    return smooth + unfocused * (beams.blurred(smooth, 0, 6) - smooth)


def display(power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Log compression to grey levels from 1 to 255."""
    decibels = 10 * np.log10(power + np.float32(1e-12))
    low, high = np.percentile(decibels[::3, ::3, ::3], (3, 99)) + rng.triangular((-22, -11), (-4, 2), (3, 8))
    return 1 + 254 * np.clip((decibels - float(low)) / float(high - low), 0, 1) ** rng.uniform(0.9, 1.6)


def _from_decibels(decibels: np.ndarray) -> np.ndarray:
    return np.exp(np.float32(0.23) * decibels, dtype=np.float32)


def _backscatter(
    tissues: np.ndarray, septal: np.ndarray, beams: Beams, flaws: float, rng: np.random.Generator
) -> np.ndarray:
    u = rng.uniform
    around, variety = u(-12, 2), u(0.5, 3) + 2 * flaws
    decibels = table({}, around) + rng.normal(0, variety, len(Material)).astype(np.float32)
    decibels[[Material.MYOCARDIUM, Material.THIN_WALL, Material.PERICARDIUM]] = 0, u(-6, 2), around + u(2, 11)
    decibels[[Material.ANNULUS, *LEAFLETS]] = u(0, 11) - np.array([0, 14, 20, 20]) * u(size=4) ** 2
    decibels[Material.CALCIUM] = u(10, 18)
    decibels[list(_BLOOD)] = -u(18, 34)
    decibels[_TRABECULAE] = u(-9, 3) - np.array([0, 0, 8, 10]) if u() < 0.55 else decibels[Material.LV]
    if u() < 0.15:  # too thin for the beam
        decibels[list(LEAFLETS)] = decibels[Material.LV]
    decibels[Material.LUNG] -= u(0, 22) * flaws
    # Muscle scatters by the angle of its fibres to the beam. The free wall and the apex are often as dark as blood.
    muscle = table({(Material.MYOCARDIUM, *_TRABECULAE): 1, (Material.THIN_WALL, Material.HEART_FAT): 0.6})[
        tissues
    ]
    fibres = -u(0, 15) * muscle * (1 - septal)
    grain = table({_BLOOD: 0.3, Material.LV_LEAFLET: 1.6}, 1)[tissues] * (
        u(0.5, 3) * beams.noise(u(2.5, 6), rng) + u(1, 4) * beams.noise(u(9, 20), rng)
    )
    return _from_decibels(decibels[tissues] + fibres + grain)


def _reflection(tissues: np.ndarray, beams: Beams, flaws: float, rng: np.random.Generator) -> np.ndarray:
    """A boundary reflects as far as it faces the beam, and hardly at all before the beam is focused."""
    u = rng.uniform
    impedance = table({_BLOOD: 0, Material.PERICARDIUM: 1 + u(0, 1.5), Material.LUNG: 1 + 2 * flaws}, 1)
    impedance[[*_TRABECULAE, *LEAFLETS]] = 0
    slope = np.gradient(beams.blurred(impedance[tissues], 1.3, 1.3), beams.grid.step[2], axis=0)
    return 10 ** u(1.0, 2.6) * slope * slope * np.minimum(beams.ranges / np.float32(u(70, 130)), 1) ** 3


def _attenuation(tissues: np.ndarray, beams: Beams, flaws: float, rng: np.random.Generator) -> np.ndarray:
    """What the gain control does not make up for, in dB: gas, bone and calcium cast shadows, and blood enhances."""
    u, step, gas = rng.uniform, beams.grid.step[2], rng.uniform(0, 1.5) * flaws**2
    per_mm = table({(Material.LUNG, Material.AIR): gas, Material.BONE: gas / 4, _BLOOD: -u(0, 0.07)})
    per_mm[Material.CALCIUM] = u(1, 5)
    loss = per_mm[tissues]
    loss[: int(12 / step)] = 0  # the probe is pressed into a window
    gain = rng.normal(0, 0.045) * (beams.ranges - 70) - beams.blurred(np.cumsum(loss, axis=0) * step, 0, 2.5)
    return gain + (0.5 + 3 * flaws) * beams.noise(u(20, 50), rng)


def _gain_by_depth(beams: Beams, rng: np.random.Generator) -> np.ndarray:
    """Where the operator has left the sliders, in dB."""
    depths = Grid((1, 1, beams.grid.size[2]), beams.at_mid_depth.spacing)
    return rng.uniform(0, 3) * smooth_noise(depths, rng.uniform(20, 45), rng)


def _shadows(beams: Beams, flaws: float, missing_wall: bool, rng: np.random.Generator) -> np.ndarray:
    """The loss in dB of each beam: behind ribs, towards the rim, and over a whole side behind the lung."""
    u, across, spread = rng.uniform, beams.directions, np.array(beams.grid.size[:2]) > 1
    loss = u(0, 14) * flaws * (across**2).sum(axis=2) / 0.5
    for _ in range(rng.poisson((1.5 * flaws + 0.3) * (1 if spread.all() else 0.3))):
        loss += u(5, 20) * np.exp(-(((across - u(-0.6, 0.6, 2) * spread) / u(0.05, 0.2, 2)) ** 2).sum(axis=2))
    if missing_wall:
        loss += u(10, 30) / (1 + np.exp((u(0.03, 0.3) - across @ _sideways(beams, rng)) / u(0.02, 0.09)))
    return loss.astype(np.float32)


def _haze(power: np.ndarray, beams: Beams, flaws: float, clear: bool, rng: np.random.Generator) -> np.ndarray:
    """Echoes from elsewhere than they seem: side lobes, reverberation in the chest wall, and the scanner's noise."""
    u, ranges = rng.uniform, beams.ranges
    side_lobes = u(0.02, 0.25) * flaws * beams.blurred(power, 0.5, u(4, 10))
    # Reverberation fades with depth, in patches. It often fills the apex as brightly as the wall.
    reverberation = u(-20, -4) + 14 * flaws - u(0.1, 0.35) * ranges + u(1, 3.5) * beams.noise(u(12, 35), rng)
    ringing = u(-2, 14) - u(0.8, 2.5) * ranges + 3 * np.sin(ranges * u(1, 2.5))
    floor = u(-32, -20) + 16 * flaws * u(0.3, 1) + u(-0.03, 0.06) * (ranges - 70)
    from_window = _arcs(beams, flaws, rng) + _from_decibels(reverberation) + _from_decibels(ringing)
    return side_lobes + from_window * (10 ** -u(0.5, 2.5) if clear else 1) + _from_decibels(floor)


def _arcs(beams: Beams, flaws: float, rng: np.random.Generator) -> np.ndarray:
    """A rib or the pleura beside the sector, caught by side lobes, draws an arc into it."""
    u, arcs = rng.uniform, np.zeros(beams.grid.shape, np.float32)
    across = beams.directions.astype(np.float32)
    for _ in range(rng.poisson(0.3 + flaws)):
        along = np.exp(-(((beams.ranges - u(25, 110)) / u(1.5, 7)) ** 2))
        arcs += along * _from_decibels(u(-4, 14) - u(15, 45) * np.abs(0.7 - across @ _sideways(beams, rng)))
    return arcs


def _sideways(beams: Beams, rng: np.random.Generator) -> np.ndarray:
    """A random unit vector across the beams."""
    towards = rng.normal(size=2) * (np.array(beams.grid.size[:2]) > 1)
    return towards / np.linalg.norm(towards)
