"""Reliability tables: whether probabilities mean what they say.

A label's expected calibration error (Naeini, Cooper and Hauskrecht, 2015) is
``Σ_b w_b |predicted_b - observed_b| / Σ_b w_b``, over its bins b of weight w_b.
"""

from typing import Any

import numpy as np
import pandas as pd

from mtgraph._util.parameters import check_count
from mtgraph.data.tables import require_same_rows
from mtgraph.losses.aligning import align, one_marginal_a_label
from mtgraph.rows import Array, check_weights, dense


def calibration(
    Y: Any, probabilities: Any, n_bins: int = 10, sample_weight: Any = None
) -> pd.DataFrame:
    """For each label, how often it is on among held-out rows of similar probability.

    Parameters
    ----------
    Y : (n, m) binary labels, NaN where unobserved
    probabilities : (n, m), such as ``predict_proba`` gives
    n_bins : int
        Bins of equal width on [0, 1]. Empty ones are left out.

    Returns
    -------
    A frame of ``label``, the mean ``predicted`` probability, the ``observed`` share, the bin's
    ``weight``, and the label's expected calibration ``error`` over all its bins.

    Examples
    --------
    >>> calibration([[1], [0], [1], [1]], [[0.2], [0.2], [0.9], [0.9]])
       label  predicted  observed  weight  error
    0      0        0.2       0.5     2.0    0.2
    1      0        0.9       1.0     2.0    0.2
    """
    check_count(n_bins, "n_bins")
    require_same_rows(Y=Y, probabilities=probabilities, sample_weight=sample_weight)
    Y, probabilities = one_marginal_a_label(Y, probabilities)
    space, truth, predicted = align(Y, probabilities, needs="binary", decides_numbers=True)
    space.require_multilabel("calibration()")
    truth, predicted = dense(truth) * 1.0, dense(predicted) * 1.0
    if not ((predicted >= 0) & (predicted <= 1)).all():
        raise ValueError("probabilities must lie between 0 and 1.")
    weights = check_weights(sample_weight, len(truth))[:, None] * ~np.isnan(truth)
    bins = np.minimum(predicted * n_bins, n_bins - 1).astype(int)
    bins += n_bins * np.arange(space.n_targets)

    def by_bin(values: Any) -> Array:
        sums = np.bincount(bins.ravel(), (weights * values).ravel(), n_bins * space.n_targets)
        return sums.reshape(-1, n_bins)

    weight, expected, found = by_bin(1.0), by_bin(predicted), by_bin(truth > 0)
    labels, _ = filled = np.nonzero(weight)
    return pd.DataFrame(
        {
            "label": space.columns[labels],
            "predicted": expected[filled] / weight[filled],
            "observed": found[filled] / weight[filled],
            "weight": weight[filled],
            "error": np.abs(expected - found).sum(axis=1)[labels] / weight.sum(axis=1)[labels],
        }
    )
