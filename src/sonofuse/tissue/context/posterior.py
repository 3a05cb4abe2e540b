"""The mixture in context: each voxel's surroundings give the prior, and its own amplitude the likelihood."""

import numpy as np

from sonofuse.core.parallel import in_chunks, inline, kernel
from sonofuse.filters.resample import neighbours
from sonofuse.tissue.context.context import Context
from sonofuse.tissue.context.shadows import NO_ECHO_BEYOND
from sonofuse.tissue.lookup import plain_voxels
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.scale import Scale

_OWN_WEIGHT = 0.1  # a voxel's value is already in its prior, so it is not counted in full
_MOST_EVIDENCE = 4.0  # no family is right in its tails
_TABLE = 2048
_GAIN, _CONFIDENCE, _PRIORS = range(3)


def context_at(
    context: Context, indices: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At voxels (z, y, x): whether each is fit to be counted, its gain, and its priors as (voxels, classes)."""
    z, y, x = (
        np.minimum(index // factor, count - 1)
        for index, factor, count in zip(indices, context.factors[::-1], context.core.shape, strict=True)
    )
    fields = context.fields[z, y, :, x]
    usable = context.core[z, y, x] & (fields[:, _CONFIDENCE] > 0.7 * NO_ECHO_BEYOND)
    return usable, np.exp(fields[:, _GAIN]), fields[:, _PRIORS:]


def classify(
    grey: np.ndarray, region: np.ndarray, context: Context, scale: Scale, mixture: Mixture, mapped: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probability of class `mapped`, the likeliest class from 1 (0 where unknown), and the confidence."""
    logs = np.log(scale.amplitude_of_grey(np.arange(256.0)), dtype=float)
    table, step = np.linspace(logs[0] - 1, logs[-1] + 1, _TABLE, retstep=True)
    likelihoods = mixture.ordered_evidence(np.exp(table))
    evidence = np.exp(_OWN_WEIGHT * np.maximum(likelihoods - likelihoods.max(0), -_MOST_EVIDENCE))
    entries = (logs - table[0]) / step + 0.5
    # What is darker than any speckle is no tissue, whatever lies around it.
    entries[: context.darkest], evidence[1:, 0] = -np.inf, 1e-12
    outputs = (
        np.zeros(grey.shape, np.float32),
        np.zeros(grey.shape, np.uint8),
        np.zeros(grey.shape, np.float32),
    )
    # Each column of the image lies between two of the coarse grid.
    count = context.fields.shape[3]
    places = np.clip((np.arange(grey.shape[2]) + 0.5) / context.factors[0] - 0.5, 0, count - 1)
    in_chunks(
        _classify, grey.shape[0] * grey.shape[1], plain_voxels(grey), plain_voxels(region.view(np.uint8)),
        context.fields, context.factors, places.astype(np.uint32), (places % 1).astype(np.float32),
        entries.astype(np.float32), np.float32(1 / step), evidence.astype(np.float32),
        mapped, *outputs,
    )  # fmt: skip
    return outputs


@inline
def _interpolate_row(fields: np.ndarray, factors: np.ndarray, z: int, y: int, line: np.ndarray) -> None:
    """The coarse fields along one row of the image, still coarse in x."""
    z0, z1, w = neighbours((z + 0.5) / factors[2] - 0.5, fields.shape[0])
    y0, y1, v = neighbours((y + 0.5) / factors[1] - 0.5, fields.shape[1])
    for field in range(fields.shape[2]):
        for x in range(fields.shape[3]):
            near = fields[z0, y0, field, x] + v * (fields[z0, y1, field, x] - fields[z0, y0, field, x])
            far = fields[z1, y0, field, x] + v * (fields[z1, y1, field, x] - fields[z1, y0, field, x])
            line[field, x] = near + w * (far - near)


@inline
def _at(line: np.ndarray, field: int, column: np.uint32, share: np.float32) -> np.float32:
    return line[field, column] + share * (line[field, column + np.uint32(1)] - line[field, column])


@kernel
def _classify(
    start: int,
    stop: int,
    grey: np.ndarray,
    region: np.ndarray,
    fields: np.ndarray,
    factors: np.ndarray,
    columns: np.ndarray,
    shares: np.ndarray,
    entries: np.ndarray,
    per_log: np.float32,
    evidence: np.ndarray,
    mapped: int,
    probability: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> None:
    line, classes = np.zeros((fields.shape[2], fields.shape[3] + 1), np.float32), len(evidence)
    zero, one, any_class = np.float32(0), np.float32(1), np.float32(1 / classes)
    for row in range(start, stop):
        z, y = divmod(row, grey.shape[1])
        ready = False
        for x in range(grey.shape[2]):
            if not region[z, y, x]:
                continue
            if not ready:
                _interpolate_row(fields, factors, z, y, line)
                ready = True
            column, share = columns[x], shares[x]
            place = entries[grey[z, y, x]] - per_log * _at(line, _GAIN, column, share)
            entry = np.uint32(min(max(place, zero), np.float32(_TABLE - 1)))
            total, highest, chosen, likeliest = np.float32(1e-30), zero, zero, 0
            for k in range(classes):
                odds = _at(line, _PRIORS + k, column, share) * evidence[k, entry]
                total, chosen = total + odds, odds if k == mapped else chosen
                likeliest, highest = k if odds > highest else likeliest, max(odds, highest)
            # In a shadow the answer fades to "any class".
            sure = min(_at(line, _CONFIDENCE, column, share), one)
            trust = min(sure * np.float32(1 / NO_ECHO_BEYOND), one)
            probability[z, y, x] = min(any_class + trust * (chosen / total - any_class), one)
            labels[z, y, x], confidence[z, y, x] = (likeliest + 1) * (trust > 0.5), sure
