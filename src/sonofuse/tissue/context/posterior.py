"""The mixture in context: each voxel's surroundings give the prior, and its own amplitude the likelihood."""

import numpy as np

from sonofuse.core.parallel import in_chunks, inline, kernel
from sonofuse.filters.resample import neighbours
from sonofuse.tissue.context.context import CONFIDENCE, GAIN, PRIORS, Context
from sonofuse.tissue.context.shadows import NO_ECHO_BEYOND
from sonofuse.tissue.lookup import plain_voxels
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.scale import Scale

_OWN_WEIGHT = 0.1  # a voxel's value is already in its prior, so it is not counted in full
_MOST_EVIDENCE = 3.0  # no family is right in its tails
_TABLE = 2048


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
    # Each step is a pass along the row, so that its arithmetic vectorises.
    classes, width = len(evidence), grey.shape[2]
    line = np.zeros((fields.shape[2], fields.shape[3] + 1), np.float32)
    fine, sums = np.zeros((fields.shape[2], width), np.float32), np.zeros((2, width), np.float32)
    places, total, highest = np.zeros(width, np.uint32), sums[0], sums[1]
    zero, one, any_class = np.float32(0), np.float32(1), np.float32(1 / classes)
    for row in range(start, stop):
        z, y = divmod(row, grey.shape[1])
        inside, levels, first, last = region[z, y], grey[z, y], 0, width
        while first < last and not inside[first]:
            first += 1
        while first < last and not inside[last - 1]:
            last -= 1
        if first == last:
            continue
        span = range(np.uint32(first), np.uint32(last))
        _interpolate_row(fields, factors, z, y, line)
        for field in range(len(line)):
            coarse, values = line[field], fine[field]
            for x in span:
                left = coarse[columns[x]]
                values[x] = left + shares[x] * (coarse[columns[x] + np.uint32(1)] - left)
        gain, sure, likeliest = fine[GAIN], fine[CONFIDENCE], labels[z, y]
        for x in span:
            total[x] = entries[levels[x]]
        for x in span:
            places[x] = np.int32(min(max(total[x] - per_log * gain[x], zero), np.float32(_TABLE - 1)))
            total[x], highest[x] = 1e-30, -1
        for k in range(classes):
            odds, likelihoods = fine[PRIORS + k], evidence[k]
            for x in span:
                odds[x] *= likelihoods[places[x]]
            for x in span:
                likeliest[x] = np.uint8(k + 1) if odds[x] > highest[x] else likeliest[x]
                total[x], highest[x] = total[x] + odds[x], max(odds[x], highest[x])
        chosen, mapped_row, sure_row = fine[PRIORS + mapped], probability[z, y], confidence[z, y]
        for x in span:
            # In a shadow the answer fades to "any class".
            trust, counts = min(sure[x] * np.float32(1 / NO_ECHO_BEYOND), one), np.float32(inside[x])
            mapped_row[x] = counts * min(any_class + trust * (chosen[x] / total[x] - any_class), one)
            sure_row[x] = counts * min(sure[x], one)
            likeliest[x] = likeliest[x] if counts * trust > np.float32(0.5) else np.uint8(0)
