"""Out-of-fold predictions: each training row's, by a model that was fitted without it.

Where folds share a row's weight, its prediction is the mean ``Σₖ sₖ ŷₖ / Σₖ sₖ`` over the folds k
that hold out the share sₖ of it. These are the level-one data of stacking (Wolpert, 1992).
"""

from collections.abc import Callable, Iterable

import numpy as np

from mtgraph.data.training import N_FOLDS, TrainingData
from mtgraph.rows import Array, Matrix, dense


def out_of_fold(
    fit_predict: Callable[[TrainingData, Matrix], Array],
    data: TrainingData,
    shape: tuple[int, ...] = (),
    n_folds: int = N_FOLDS,
) -> Array:
    """(*shape, n, m): ``fit_predict(training data, held-out X)``, over the inner folds of `data`.

    A cell is NaN if no other fold observes its target.
    """
    held_out = data.splits(n_folds)

    def predict(fold: int, rows: Array) -> Array:
        training = data.reweighted(1 - held_out[fold])
        is_unseen = np.isnan(dense(training.Y)).all(axis=0)
        values = fit_predict(training, data.X[rows])
        return np.where(is_unseen, np.nan, values) if is_unseen.any() else values

    predictions = np.full((*shape, *data.Y.shape), np.nan)
    if np.count_nonzero(held_out, axis=0).max() > 1:
        return combine_folds(predict, held_out, predictions)
    for fold, rows in enumerate(map(np.flatnonzero, held_out)):
        predictions[..., rows, :] = predict(fold, rows)
    return predictions


def combine_folds(
    predict: Callable[[int, Array], Array], held_out: Iterable[Array], default: Array
) -> Array:
    """``predict(fold, its held-out rows)`` of each fold, put together in the shape of `default`.

    Parameters
    ----------
    predict : function that returns (..., rows, k)
        NaN marks a cell that the fold cannot predict.
    held_out : (folds, n)
        The share of each row that each fold holds out, or a mask.
    default : (..., n, k)
        What a cell gets if no fold predicts it.
    """
    total, covered = np.zeros(default.shape), np.zeros(default.shape)
    for fold, shares in enumerate(held_out):
        if (rows := np.flatnonzero(shares)).size:
            values = np.asarray(predict(fold, rows))
            is_known = ~np.isnan(values)
            total[..., rows, :] += shares[rows, None] * np.where(is_known, values, 0)
            covered[..., rows, :] += shares[rows, None] * is_known
    np.divide(total, covered, out=total, where=covered > 0)
    np.copyto(total, default, where=covered == 0)
    return total
