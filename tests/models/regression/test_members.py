"""Each member of `AutoRegressor` alone, on a truth of the kind that it is there for."""

import numpy as np
import pytest

from mtgraph.data.targets import read_targets
from mtgraph.data.training import TrainingData
from mtgraph.models.regression.auto import BOOSTED, blend_weights, held_out_blend
from mtgraph.models.regression.boosted import Boosting
from mtgraph.models.regression.members import MEMBERS, Members


def data_of(X, Y, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    return TrainingData(X, Y, read_targets(Y, "gaussian").space, weights)


def lines(X):
    return X[:, :2] * [1, 100] + X[:, 2:3] + 5


def one_factor(X):
    return X.sum(axis=1, keepdims=True) / 5 * np.linspace(1, 2, 12)


def waves(X):
    return np.column_stack([np.sin(2 * X[:, 0]), X[:, 0] * X[:, 1]])


def steps(X):
    return np.column_stack([np.sign(X[:, 0]), 100.0 * (np.abs(X[:, 1]) < 0.7)])


def sum_of_steps(X):
    return (X > 0).sum(axis=1, keepdims=True) * [1, 1e6] + 1e8


def lines_and_a_step(X):
    return X.sum(axis=1, keepdims=True) + 4 * (np.abs(X[:, :1]) < 0.7)


# Its truth, the normal variable that each feature is, the noise, and a member to beat there.
CASES = {
    "ridge": (lines, range(10), 0.5, "deep trees"),
    "curds and whey": (one_factor, range(40), 1.5, "ridge"),
    "kernel ridge": (waves, range(8), 0.2, "deep trees"),
    "deep trees": (steps, range(6), 0.0, "kernel ridge"),
    "ridge + trees": (lines_and_a_step, range(10), 0.1, "deep trees"),
    BOOSTED: (sum_of_steps, range(8), 0.2, "deep trees"),
}


def fit(name, data, effort):
    if name == BOOSTED:
        return Boosting(data, effort, 5, 1).refit()
    return Members(data, effort, 1.0, 1).fit(name)


@pytest.mark.parametrize("name", [*MEMBERS, BOOSTED])
def test_it_learns_its_truth_better_than_a_rival(name):
    truth, features, noise, rival = CASES[name]
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 300, 40))[..., features]
    Y = truth(X) + noise * truth(X).std(axis=0) * rng.normal(size=truth(X).shape)
    Y[::30, 0] = np.nan
    ours, theirs = (
        np.mean((fit(member, data_of(X, Y), 0.3)(new) - truth(new)) ** 2 / truth(new).var(axis=0))
        for member in (name, rival)
    )
    assert ours < min(0.25, 0.6 * theirs)


@pytest.mark.parametrize("name", [*MEMBERS, BOOSTED])
def test_it_follows_the_weights(name):
    X, new = np.random.default_rng(0).normal(size=(2, 200, 1))
    Y = np.repeat([[0.0], [1.0]], 200, axis=0)
    data = data_of(np.vstack([X, X]), Y, np.repeat([0.4, 1.6], 200))
    assert fit(name, data, 0.1)(new).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("name", ["deep trees", "ridge + trees"])
def test_trees_learn_a_target_that_is_mostly_missing(name):
    X, new = np.random.default_rng(0).uniform(-2, 2, (2, 300, 1)).repeat(9, axis=2)
    Y = np.where(np.arange(300)[:, None] % [1, 5], np.nan, np.sin(2 * X[:, :1]))
    predicted = fit(name, data_of(X, Y), 0.1)(new)
    assert np.abs(predicted - np.sin(2 * new[:, :1])).mean(axis=0).max() < 0.1


def test_boosting_gives_its_trees_to_the_target_that_gains_from_them():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 300, 8))
    Y = np.column_stack([(X > 0).sum(axis=1), np.zeros(300)]) + [0.3, 1] * rng.normal(size=(300, 2))
    boosting = Boosting(data_of(X, Y), 1.0, 5, 2)
    model = boosting.refit()
    n_steps = (model.values != 0).sum(axis=0)
    assert n_steps[0] > 4 * n_steps[1]
    assert model.trees.n_trees < 500
    errors = model(new) - np.column_stack([(new > 0).sum(axis=1), np.zeros(300)])
    expected = np.sqrt(np.mean(errors**2, axis=0) + np.square([0.3, 1]))
    assert np.std(boosting.held_out - Y, axis=0) == pytest.approx(expected, rel=0.2)


def test_independent_errors_are_weighted_by_their_precisions():
    rng = np.random.default_rng(0)
    Y, variances = rng.normal(size=(4000, 2)), np.array([[1, 4], [2, 1], [4, 1]])
    held_out = Y + np.sqrt(variances)[:, None] * rng.normal(size=(3, *Y.shape))
    expected = 1 / variances / (1 / variances).sum(axis=0)
    assert blend_weights(held_out, data_of(Y, Y)) == pytest.approx(expected, abs=0.03)


def test_a_blend_of_useless_members_claims_no_skill_on_held_out_rows():
    rng = np.random.default_rng(0)
    Y, held_out = rng.normal(size=(20, 100)), rng.normal(size=(6, 20, 100))
    data = data_of(Y, Y)
    own = np.einsum("cnm,cm->nm", held_out, blend_weights(held_out, data))
    assert np.mean(own * Y) > 0.08
    assert np.mean(held_out_blend(held_out, data, 5) * Y) == pytest.approx(0, abs=0.03)
