"""A small fully connected network, and its training by Adam."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sonofuse.core.parallel import kernel, thread_map

type Loss = Callable[[np.ndarray], np.ndarray]
"""From a batch's outputs to the loss's gradient with respect to them."""

_RATE = 2e-3
_DECAY = 0.05


@dataclass(frozen=True, eq=False)
class Perceptron:
    layers: tuple[np.ndarray, ...]
    """A float32 matrix for each layer, with the biases in its last row."""

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._activations(inputs)[-1]

    def _activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        values = [inputs]
        for layer in self.layers:
            value = values[-1] @ layer[:-1] + layer[-1]
            values.append(value if layer is self.layers[-1] else np.maximum(value, 0, out=value))
        return values

    def gradients(self, inputs: np.ndarray, loss: Loss) -> list[np.ndarray]:
        values = self._activations(inputs)
        error = loss(values[-1]).astype(np.float32)
        gradients = [np.empty_like(layer) for layer in self.layers]
        for depth in reversed(range(len(self.layers))):
            np.matmul(values[depth].T, error, out=gradients[depth][:-1])
            gradients[depth][-1] = error.sum(axis=0)
            if depth:
                error = error @ self.layers[depth][:-1].T * (values[depth] > 0)
        return gradients

    @classmethod
    def random(cls, widths: tuple[int, ...], rng: np.random.Generator) -> Perceptron:
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        return cls(tuple(rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes))

    def trained(
        self,
        draw: Callable[[np.random.Generator], tuple[np.ndarray, Loss]],
        steps: int,
        rng: np.random.Generator,
    ) -> Perceptron:
        """This network after training on fresh batches from `draw`, two at a time."""
        network = Perceptron(tuple(layer.copy() for layer in self.layers))
        moments = [np.zeros((2, layer.size), np.float32) for layer in network.layers]
        streams = rng.spawn(2)
        for step in range(steps):
            halves = thread_map(lambda stream: network.gradients(*draw(stream)), streams)
            rate = _RATE * min((step + 1) / 100, 1 - step / steps)
            for layer, moment, first, second in zip(network.layers, moments, *halves, strict=True):
                _adam(layer.ravel(), moment, first.ravel(), second.ravel(), np.float32(rate))
        # Half precision is what a model file holds.
        return Perceptron(tuple(layer.astype(np.float16).astype(np.float32) for layer in network.layers))


@kernel
def _adam(
    weights: np.ndarray, moments: np.ndarray, first: np.ndarray, second: np.ndarray, rate: float
) -> None:
    means, squares = moments[0], moments[1]
    for i in range(len(weights)):
        slope = first[i] + second[i] + np.float32(1e-12)  # keeps the moments of dead units out of denormals
        means[i] += np.float32(0.1) * (slope - means[i])
        squares[i] += np.float32(0.01) * (slope * slope - squares[i])
        weights[i] -= rate * (
            means[i] / (np.sqrt(squares[i]) + np.float32(1e-8)) + np.float32(_DECAY) * weights[i]
        )
