"""Small neural networks, in which rare labels share hidden features with common ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from mtgraph._util.jit import kernel
from mtgraph.distributions.outcomes import as_keys
from mtgraph.models.auto.members import FoldMean, fit_fold_mean
from mtgraph.models.auto.task import Scores, Task
from mtgraph.rows import Array, Matrix, dense, stop_if_cancelled

WIDTH = 256
BATCH_SIZE = 128
LEARNING_RATES = 1e-2, 3e-3  # without dropout, and with all of it
FEW_STEPS = 300  # so short a training takes the highest rate, dropout or not
INPUT_LENGTH = 8.0  # of a typical row, after scaling
INPUT_DROPOUT, HIDDEN_DROPOUT = 0.2, 0.7
AMPLE_ROWS = 150  # for each feature. With more, a network overfits less, and dropout falls


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Logits from one hidden layer. `layers` are its weights and biases, and then the output's."""

    layers: tuple[Array, ...]

    def __call__(self, X: Matrix) -> Array:
        A, a, B, b = self.layers
        return np.maximum(X @ A + a, 0) @ B + b


def fit_perceptrons(task: Task, n_steps: int, n_jobs: int | None) -> tuple[FoldMean, Scores]:
    """One network without each fold, and the held-out scores."""
    description = f"a network of {WIDTH} hidden units, trained for {n_steps:,} steps"
    # Labels that are equal in every row, as many in a hierarchy are, share one output.
    keys: Array = as_keys(np.ascontiguousarray(np.nan_to_num(task.labels.T, nan=-1), np.int8))
    _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)

    def train(weights: Array, generator: np.random.Generator) -> Perceptron:
        A, a, B, b = _train(task, distinct, n_steps, weights, generator)
        return Perceptron((A, a, B.take(copies, axis=1), b[copies]))

    return fit_fold_mean(task, train, description, n_jobs)


def _train(
    task: Task, columns: Array, n_steps: int, weights: Array, generator: np.random.Generator
) -> list[Array]:
    """Layers for some `columns` of the labels, in single precision, on batches drawn by weight."""
    X, labels = task.data.X, task.labels.take(columns, axis=1).astype(np.float32)
    scale = INPUT_LENGTH / max(float((X * X).sum() / X.shape[0]), 1e-12) ** 0.5
    start = (
        generator.standard_normal((X.shape[1], WIDTH)) / INPUT_LENGTH,
        np.zeros(WIDTH),
        np.zeros((WIDTH, labels.shape[1])),
        logit(task.frequencies(weights)[columns]),
    )
    network = [values.astype(np.float32) for values in start]
    means, squares = ([np.zeros_like(values) for values in network] for _ in range(2))
    batches = generator.choice(len(weights), (n_steps, BATCH_SIZE), p=weights / weights.sum())
    caution = min(AMPLE_ROWS * X.shape[1] / len(weights), 1.0)
    fastest = float(np.interp(caution, [0, 1], LEARNING_RATES))
    fastest = max(fastest, LEARNING_RATES[0] * min(FEW_STEPS / n_steps, 1) ** 0.5)
    for step, rows in enumerate(batches, 1):
        stop_if_cancelled()
        inputs = (scale * dense(X[rows])).astype(np.float32)
        gradients = _gradients(network, inputs, labels[rows], caution, generator)
        unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        rate = fastest * unbiased * min(1, 2 * (1 - step / n_steps))
        for arrays in zip(network, means, squares, gradients, strict=True):
            _adam_step(np.float32(rate), *(array.ravel() for array in arrays))
    first, *rest = (values.astype(np.float64) for values in network)
    return [scale * first, *rest]


@kernel
def _adam_step(rate: Any, values: Array, means: Array, squares: Array, gradients: Array) -> None:
    """Kingma and Ba (2015), in one pass. The floor keeps the squares from being subnormal."""
    for i in range(len(values)):
        means[i] += np.float32(0.1) * (gradients[i] - means[i])
        squares[i] += np.float32(0.01) * (gradients[i] ** 2 + np.float32(1e-20) - squares[i])
        values[i] -= rate * means[i] / (np.sqrt(squares[i]) + np.float32(1e-3))


def _gradients(
    network: list[Array], X: Array, labels: Array, caution: float, generator: np.random.Generator
) -> list[Array]:
    """Of the observed `labels`' mean log-loss, under dropout (Srivastava and others 2014)."""

    def dropout(shape: tuple[int, ...], share: float) -> Array:
        return (generator.random(shape, np.float32) >= share) * np.float32(1 / (1 - share))

    A, a, B, b = network
    X = X * dropout(X.shape, caution * INPUT_DROPOUT)
    sums = X @ A + a
    slopes = (sums > 0) * dropout(sums.shape, caution * HIDDEN_DROPOUT)
    hidden = sums * slopes
    errors = (0.5 + 0.5 * np.tanh((hidden @ B + b) / 2) - labels) / len(X)
    errors[np.isnan(labels)] = 0
    back = errors @ B.T * slopes
    return [X.T @ back, back.sum(axis=0), hidden.T @ errors, errors.sum(axis=0)]
