"""Defaults that decide whether a feature can act at all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

import mtgraph as mt
from benchmarks.calibration.defaults import informative_gaps, log_loss, long_tailed_slope
from mtgraph.data.features import fit_scaling


def scale_of(X):
    return fit_scaling(X, np.ones(X.shape[0]), standardize=True).scale


def test_tf_idf_is_not_rescaled_even_beside_other_features():
    rng = np.random.default_rng(0)
    counts = rng.poisson(5 / np.arange(1, 301), size=(200, 300))
    words, price = TfidfTransformer().fit_transform(counts), rng.lognormal(5, size=(200, 1))
    assert_array_equal(scale_of(sparse.csr_array(words)), 1)
    both = np.hstack([words.toarray(), words.toarray()[::-1], price])
    assert_allclose(scale_of(both), [*np.ones(600), price.std()])


def test_other_sparse_fractions_are_free_of_units():
    X = sparse.random_array((200, 50), density=0.05, random_state=0, format="csr")
    assert_allclose(scale_of(X * 1000), scale_of(X) * 1000)


def rare_amounts(n_rows=1200, n_features=2000):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=0.002, random_state=0, format="csr")
    X.data = rng.normal(size=X.nnz)
    return X, 1 * (X @ rng.normal(size=(n_features, 3)) > rng.logistic(size=(n_rows, 3)))


def test_a_column_whose_few_values_are_tiny_does_not_blow_up_on_new_rows():
    X, Y = rare_amounts()  # every column has one unit, so not to scale them is right
    default, unscaled = (
        log_loss(mt.BinaryRelevance(standardize=flag).fit(X[:800], Y[:800]), X[800:], Y[800:])
        for flag in (True, False)
    )
    assert default < 1.04 * unscaled


def test_rare_columns_are_free_of_units_and_of_format():
    X = rare_amounts()[0]
    units = np.geomspace(1e-3, 1e3, X.shape[1]) ** ((X != 0).sum(axis=0) > 0)
    assert_allclose(scale_of(X.toarray() * units), scale_of(X) * units)


def test_a_long_tailed_mostly_zero_feature_keeps_its_slope():
    assert long_tailed_slope(0) == pytest.approx(1, abs=0.25)


def as_levels(X):
    levels = np.where(np.isnan(X[:, 0]), None, np.where(X[:, 0] > 0, "high", "low"))
    return pd.DataFrame({"x0": levels, "x1": X[:, 1]})


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, as_levels])
def test_a_gap_can_be_informative(form):
    (X, Y), (X_new, Y_new) = informative_gaps(0), informative_gaps(1, 20_000)
    model = mt.BinaryRelevance().fit(form(X), Y)
    assert model.encoder_.names[-1] == "x0 is missing"
    assert log_loss(model, form(X_new), Y_new) == pytest.approx(0.325, abs=0.015)


def test_only_informative_gaps_get_a_column_and_equal_ones_share_it():
    X, Y = informative_gaps(0)
    X[::5, 1], X[:, 2] = np.nan, X[:, 2] + 0 * X[:, 0]
    assert mt.BinaryRelevance().fit(X, Y).encoder_.names[3:] == ["x0 is missing"]


def test_rare_labels_do_not_make_chance_gaps_look_informative():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 10)) < 0.01, np.nan, rng.normal(size=(500, 10)))
    Y = np.eye(500, 300, dtype=int)
    assert mt.BinaryRelevance(alpha=1).fit(X, Y).coef_.shape == (300, 10)


@pytest.mark.parametrize("form", [pd.DataFrame, as_levels])
def test_dask_marks_the_same_gaps(form):
    dd = pytest.importorskip("dask.dataframe")
    X, Y = informative_gaps(0)
    frame = form(X)
    lazy, eager = (mt.BinaryRelevance(alpha=1).fit(x, Y) for x in (dd.from_pandas(frame, 3), frame))
    assert_allclose(lazy.coef_, eager.coef_, atol=1e-4)
