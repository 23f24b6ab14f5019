"""Each member alone, on a truth of the kind that it is there for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.kernel_ridge import KernelRidge

from mtgraph.kernels.functions import Geometry
from mtgraph.models.auto import perceptron
from mtgraph.models.auto.geometry import Ranked, Whitened
from mtgraph.models.auto.kernel import fit_kernel, fit_neighbours
from mtgraph.models.auto.members import fit_linear
from mtgraph.models.auto.trees import fit_boosting, fit_forest
from tests.models.auto.simulations import curved, draw, explained, task_of

CHANCE = 0.17  # without a leak, the correlations below have a standard deviation of .05


def geometry(task, *, unit_rows=False, squared=True):
    even = np.ones(task.data.X.shape[1])
    return Geometry(column_weights=even, unit_rows=unit_rows, squared=squared)


def kernel(**options):
    return lambda task: fit_kernel(task, geometry(task, **options), with_sets=True)


def learned_kernel(cls):
    return lambda task: fit_kernel(task, cls.of(task.data.X, task.data.weights), with_sets=True)


def neighbours(task):
    return fit_neighbours(task, geometry(task, unit_rows=True))


def by_side(X):
    return expit(4 * X / np.linalg.norm(X, axis=1, keepdims=True))


def smooth(X):
    return expit(4 * np.column_stack([X[:, 0] * X[:, 1], 1 - X[:, 0] ** 2]))


def by_direction(X):
    angle = np.arctan2(X[:, 0], X[:, 1])
    return expit(4 * np.column_stack([np.sin(5 * angle), np.cos(3 * angle)]))


def rules(X):
    return 0.05 + 0.9 * np.column_stack([(X[:, 0] > 0) & (X[:, 1] < 0.5), np.abs(X[:, 2]) < 0.6])


def few_features(X):
    return expit(3 * X[:, :2] - [0, 2])


# The fit, its truth, the normal variable that each feature is, and the share to be explained.
MEMBERS = {
    "Gaussian kernel": (learned_kernel(Whitened), smooth, [0, 1], 0.88),
    "Laplacian kernel": (learned_kernel(Ranked), smooth, [0, 1], 0.88),
    "direction kernel": (kernel(unit_rows=True), by_direction, [0, 1], 0.9),
    "neighbours": (neighbours, by_side, [0, 1], 0.7),
    "forest": (lambda task: fit_forest(task, 60, 3, 1), rules, range(10), 0.75),
    "boosting": (lambda task: fit_boosting(task, 40, 1), rules, range(10), 0.85),
    "linear": (lambda task: fit_linear(task, 1), few_features, range(100), 0.9),
    "networks": (lambda task: perceptron.fit_perceptrons(task, 200, 1), smooth, [0, 1] * 8, 0.6),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_it_learns_its_truth_despite_missing_labels(name):
    fit, truth, features, least = MEMBERS[name]
    X, new = np.random.default_rng(0).normal(size=(2, 600, 100))[..., features]
    Y = draw(truth(X))
    Y[::20, 0] = np.nan
    member, held_out = fit(task := task_of(X, Y))
    scores = member(new)
    assert explained(scores.labels, truth(new)) > least
    assert explained(held_out.labels, truth(task.data.X)) > least - 0.05
    if name not in ("boosting", "linear", "networks"):
        on = truth(new)[:, None]
        of_sets = np.where(task.sets, on, 1 - on).prod(axis=2)
        assert explained(scores.sets, of_sets) > least - 0.2


@pytest.mark.parametrize("name", MEMBERS)
def test_held_out_scores_know_nothing_of_noise(name):
    rng = np.random.default_rng(0)
    task = task_of(rng.normal(size=(200, 30)), rng.integers(2, size=(200, 4)))
    _, held_out = MEMBERS[name][0](task)
    scores, labels = ((a - a.mean(axis=0)).ravel() for a in (held_out.labels, task.labels))
    assert np.corrcoef(scores, labels)[0, 1] < CHANCE


@pytest.mark.parametrize("name", MEMBERS)
def test_it_follows_the_weights(name):
    X, new = np.random.default_rng(0).normal(size=(2, 150, 3))
    Y = np.repeat([[0], [1]], 150, axis=0)
    member, _ = MEMBERS[name][0](task_of(np.vstack([X, X]), Y, np.repeat([0.4, 1.6], 150)))
    assert member(new).labels.mean() == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize("name", MEMBERS)
def test_held_out_scores_know_the_signal_but_not_the_noise_around_it(name):
    X = np.random.default_rng(0).normal(size=(200, 20))
    task = task_of(X, draw(expit(X[:, :4] + X[:, 4:8])))
    chances = expit(task.data.X[:, :4] + task.data.X[:, 4:8])
    _, held_out = MEMBERS[name][0](task)
    errors, noise = ((values - chances).ravel() for values in (held_out.labels, task.labels))
    assert np.corrcoef(errors, noise)[0, 1] < CHANCE


def test_boosting_stops_at_the_true_probabilities():
    X = np.random.default_rng(0).integers(2, size=(1000, 1)) * 1.0
    member, _ = fit_boosting(task_of(X, draw(0.3 + 0.4 * X)), 40, 1)
    assert_allclose(member(np.array([[0.0], [1]])).labels, [[0.3], [0.7]], atol=0.05)


def test_boosting_goes_on_until_it_has_the_thresholds_of_sharp_rules():
    X, new = np.random.default_rng(0).normal(size=(2, 1000, 20))

    def truth(X):
        return 1.0 * ((X[:, :6] > 0.3) & (X[:, 1:7] < 0.5) | (X[:, 8:14] > 1.5))

    member, _ = fit_boosting(task_of(X, truth(X)), 60, 1)
    assert min(model.trees.n_trees for model in member.models) > 200
    assert explained(member(new).labels, truth(new)) > 0.9


def test_a_wiggly_truth_gets_a_narrow_kernel():
    X, new = np.random.default_rng(0).uniform(-1, 1, (2, 400, 1))
    member, _ = kernel()(task_of(X, draw(expit(4 * np.sin(12 * X)))))
    assert explained(member(new).labels, expit(4 * np.sin(12 * new))) > 0.85


def test_noise_gets_a_strong_penalty():
    X, new = np.random.default_rng(0).normal(size=(2, 300, 5))
    member, _ = kernel()(task_of(X, draw(np.full((300, 4), 0.5))))
    assert member.penalty >= 10
    assert member(new).labels.std(axis=0).max() < 0.05


def test_the_linear_member_drops_irrelevant_features():
    X = np.random.default_rng(0).normal(size=(300, 100))
    member, _ = fit_linear(task_of(X, draw(few_features(X))), 1)
    assert (member.coefficients.coef[2:] != 0).mean() < 0.3


def test_held_out_kernel_scores_equal_refits():
    task = task_of(*curved(120)[:2])
    member, scores = kernel()(task)
    X, targets = task.data.X, np.hstack([task.labels, task.in_set.toarray()])
    out = task.folds == 3
    mean = targets[~out].mean(axis=0)
    peer = KernelRidge(member.penalty, kernel="rbf", gamma=member.gamma)
    expected = peer.fit(X[~out], targets[~out] - mean).predict(X[out]) + mean
    assert_allclose(np.hstack(scores)[out], expected, atol=1e-3)


def test_ranked_distances_are_manhattan_between_mid_ranks():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=700), rng.random(700) ** 4, rng.poisson(0.5, 700)])
    ranked, ranks = Ranked.of(X, np.ones(700)), rankdata(X, axis=0) / 700
    points = ranked.points(X)
    assert_allclose(points, ranks, atol=0.03)
    assert_allclose(ranked.distances(points[:9], points), cdist(points[:9], points, "cityblock"))
    assert ranked.points(np.array([[-9.0, 9, 9]])).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("n_rows", [60, 400], ids=["wide", "tall"])
def test_whitening_keeps_copies_of_a_feature_from_drowning_another(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))[:, [0] * 99 + [1]]
    whitened = Whitened.of(X, np.ones(n_rows))
    points = whitened.points(np.repeat([[0, 0], [1, 0], [0, 1]], [99, 1], axis=1) * 1.0)
    copied, lone = whitened.distances(points[:1], points[1:])[0]
    assert copied / lone == pytest.approx(99 ** (1 - 2 * 0.3), rel=0.35)


def test_network_gradients_match_differences():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(6, 3)), rng.choice([0, 1, np.nan], (6, 2))
    network, step = ([rng.normal(size=s) for s in [(3, 4), 4, (4, 2), 2]] for _ in range(2))

    def loss(size):
        moved = tuple(a + size * b for a, b in zip(network, step, strict=True))
        p = expit(perceptron.Perceptron(moved)(X))
        return -np.nansum(labels * np.log(p) + (1 - labels) * np.log1p(-p)) / len(X)

    gradients = perceptron._gradients(network, X, labels, 0, rng)  # noqa: SLF001
    slope = sum(np.vdot(a, b) for a, b in zip(gradients, step, strict=True))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)
