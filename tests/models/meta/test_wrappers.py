import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

import mtgraph as mt

X, Y = mt.datasets.election_survey()


def test_an_ensemble_averages_probabilities_and_not_votes():
    members = [mt.BinaryRelevance(alpha=1), mt.ClassifierChain(alpha=1)]
    p = mt.Ensemble(members, weights=[1, 3]).fit(X, Y).predict_distribution(X)
    joint = [np.exp(model.fit(X, Y).predict_distribution(X).log_prob(Y)) for model in members]
    assert_allclose(np.exp(p.log_prob(Y)), np.average(joint, axis=0, weights=[1, 3]))
    assert p.marginals().index.equals(X.index)


def test_an_ensemble_refuses_members_without_a_distribution():
    with pytest.raises(ValueError, match="gives no distribution"):
        mt.Ensemble([LogisticRegression()]).fit(X, Y)


@pytest.mark.parametrize(("group_size", "error"), [(1, 0.025), (16, 0.1)])
def test_bootstrap_spread_is_the_standard_error(group_size, error):
    groups = np.arange(400) // group_size
    model = mt.BinaryRelevance(alpha=1)
    fits = mt.bootstrap(model, np.zeros((400, 1)), groups[:, None] % 2, 60, groups=groups)
    spread = np.std([member.predict_proba([[0]]) for member in fits.models_])
    assert spread == pytest.approx(error, rel=0.25)


def test_bootstrap_widens_a_count_forecast():
    model, nothing = mt.BinaryRelevance(family="poisson", alpha=1), np.zeros((5, 1))
    counts = [[2], [30], [11], [50], [7]]
    p = mt.bootstrap(model, nothing, counts, 40).predict_distribution([[0]])
    assert p.covariance()[0, 0, 0] > 2 * p.mean()[0, 0]
    assert p.sample(4000, 0).var() == pytest.approx(p.covariance()[0, 0, 0], rel=0.15)
    assert p.condition({0: 40}).mean()[0, 0] == pytest.approx(40)


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_tuned_thresholds_come_close_to_the_best(average):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 3))
    labels = (features + rng.logistic(size=(6000, 3)) > [1, 2.5, 4]).astype(int)
    model = mt.TunedThresholds(metric=f"f1_{average}").fit(features[:3000], labels[:3000])
    marginals, truth = model.predict_proba(features[3000:]), labels[3000:]
    shared = [f1_score(truth, marginals > t, average=average) for t in (0.1, 0.2, 0.3, 0.5)]
    found = f1_score(truth, model.predict(features[3000:]), average=average)
    assert found > max(shared) - 0.01 > shared[-1]


def test_tuned_thresholds_respect_a_hierarchy():
    graph = mt.graphs.chain(["conservative", "republican"])
    model = mt.TunedThresholds(mt.Hierarchy(graph, alpha=1), "f1_macro").fit(X, Y)
    model.thresholds_[:2] = 0.9, 0.0
    H = model.predict(X)
    assert H["republican"].any()
    assert (H["republican"] <= H["conservative"]).all()


def test_soft_labels_tune_the_threshold_to_half_the_best_expected_f1():
    x = np.random.default_rng(0).normal(size=(1000, 1))
    chances = 1 / (1 + np.exp(2 - 2 * x))
    best = max(
        2 * chances[chances > t].sum() / (chances.sum() + (chances > t).sum())
        for t in chances.ravel()
    )
    model = mt.TunedThresholds(mt.BinaryRelevance(alpha=0.01, family="binary")).fit(x, chances)
    assert_allclose(model.thresholds_, best / 2, atol=0.01)


def few_valued():
    """Three values of x with 100 rows each, of which 10, 20 and 70 have the label."""
    x = np.repeat([[0], [1], [2]], 100, axis=0)
    return x, np.concatenate([np.arange(100) < n for n in (10, 20, 70)])[:, None] * 1


def test_thresholds_take_equal_rows_of_few_valued_features_as_replicates():
    model = mt.TunedThresholds(mt.BinaryRelevance(alpha=0.01)).fit(*few_valued())
    assert model.predict([[0], [1], [2]]).tolist() == [[0], [0], [1]]


@pytest.mark.parametrize("wrap", [mt.TunedThresholds, lambda m: mt.Guaranteed(m, recall=0.5)])
def test_replicates_reach_an_estimator_that_takes_no_weights(wrap):
    model = wrap(mt.BinaryRelevance(estimator=KNeighborsClassifier(80))).fit(*few_valued())
    assert model.predict([[0], [2]]).tolist() == [[0], [1]]


@pytest.mark.parametrize("n_folds", [0, 1, 2.5])
def test_thresholds_need_rows_to_hold_out(n_folds):
    with pytest.raises(ValueError, match="n_folds must be"):
        mt.TunedThresholds(n_folds=n_folds).fit(X, Y)


def test_a_hierarchy_closes_the_labels_for_all_members_wherever_it_stands():
    labels = Y[["republican", "votes_dole"]]
    members = [mt.BinaryRelevance(alpha=1), mt.Hierarchy(mt.graphs.chain(labels), alpha=1)]
    last, first = (mt.Ensemble(m).fit(X, labels).predict_proba(X) for m in (members, members[::-1]))
    assert_allclose(last, first)
    assert last["republican"].mean() == pytest.approx(labels.any(axis=1).mean(), abs=1e-3)


@pytest.mark.parametrize(
    "families",
    [
        ({0: "poisson", 1: "gaussian"}, {0: "gaussian", 1: "poisson"}),
        (mt.families.Ordinal([1, 2, 3]), mt.families.Ordinal([2, 1, 3])),
        ("poisson", None),
    ],
)
def test_members_must_read_the_targets_alike(families):
    members = [mt.BinaryRelevance(family=family) for family in families]
    with pytest.raises(ValueError, match="different families"):
        mt.Ensemble(members).fit(X, np.resize([1, 2, 3], (len(X), 2)))
