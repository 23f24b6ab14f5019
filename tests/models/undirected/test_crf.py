import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression

import mtgraph as mt
from benchmarks.graphs import planted_tree
from mtgraph.data.targets import TargetSpace
from mtgraph.inference import engine_for
from mtgraph.models.undirected.layout import PairLayout
from mtgraph.models.undirected.likelihood import DesignRows, JointLikelihood, PseudoLikelihood

TRIANGLE = mt.graphs.complete(3)
OUTCOMES = np.array(list(itertools.product([0, 1], repeat=3)))
PRODUCTS = OUTCOMES[:, [0, 0, 1]] * OUTCOMES[:, [1, 2, 2]]


def small(gaps=0.0, n=80):
    X, Y, _ = planted_tree(3, n)
    return X[:, :2] + 0.5, np.where(np.random.default_rng(1).random(Y.shape) < gaps, np.nan, Y)


def cost(margin, y, h):
    seen = ~np.isnan(y)
    if margin is None or not seen.any():
        return 0.0
    return mt.losses.get(margin)([y], [h]) * (seen.sum() if margin == "hamming" else 1)


@pytest.mark.parametrize(
    ("gaps", "edge_features", "margin", "l1_ratio"),
    [
        (0, False, None, 0),
        (0.2, False, None, 0),
        (0, True, None, 0),
        (0.2, True, "hamming", 0),
        (0.2, False, "subset", 0),
        (0, False, "f1", 0),
        (0.2, True, "jaccard", 0),
        (0, False, None, 0.9),
    ],
)
def test_the_fit_minimises_the_enumerated_objective(gaps, edge_features, margin, l1_ratio):
    (X, Y), rng, alpha = small(gaps, 40), np.random.default_rng(0), 2.0
    weights, offset = rng.uniform(0.5, 2, len(X)), rng.normal(size=Y.shape)
    agrees = ((Y[:, None] == OUTCOMES) | np.isnan(Y)[:, None]).all(axis=2)
    costs = np.array([[cost(margin, y, h) for h in OUTCOMES] for y in Y])

    def objective(theta):
        b, J, W, E = theta[:3], theta[3:6], theta[6:12].reshape(3, 2), theta[12:].reshape(3, -1)
        scores = (X @ W.T + b + offset) @ OUTCOMES.T + (X[:, : E.shape[1]] @ E.T + J) @ PRODUCTS.T
        losses = logsumexp(scores + costs, axis=1) - logsumexp(scores, axis=1, b=agrees)
        held = np.r_[J + E @ np.average(X, 0, weights)[: E.shape[1]], theta[6:]]
        size = l1_ratio * np.abs(held).sum() + (1 - l1_ratio) / 2 * held @ held
        return weights @ losses + alpha * size

    options = {"edge_features": edge_features, "margin": margin, "l1_ratio": l1_ratio}
    model = mt.CRF(TRIANGLE, alpha=alpha, standardize=False, weighting="repeats", **options)
    model.fit(X, Y, weights, offset=offset)
    parts = model.intercept_, model.edge_intercept_, model.coef_, model.edge_coef_
    found = np.concatenate([part.ravel() for part in parts])
    best = optimize.minimize(objective, found, method="Powell" if l1_ratio else "BFGS")
    assert objective(found) == pytest.approx(best.fun, abs=1e-6)
    assert (found == 0).any() == bool(l1_ratio)
    scores = (X @ model.coef_.T + model.intercept_ + offset) @ OUTCOMES.T
    scores += (X[:, : 2 * edge_features] @ model.edge_coef_.T + model.edge_intercept_) @ PRODUCTS.T
    assert model.predict_proba(X, offset) == pytest.approx(softmax(scores, axis=1) @ OUTCOMES)


@pytest.mark.parametrize("is_pseudo", [False, True])
@pytest.mark.parametrize("n_edge_rows", [1, 3])
def test_gradients_are_right_and_add_over_blocks(is_pseudo, n_edge_rows):
    rng = np.random.default_rng(0)
    layout = PairLayout(TargetSpace.of_states([2, 3, 4]), np.array([[0, 1], [1, 2]]))
    filled = rng.integers([2, 3, 4], size=(20, 3)).astype(float)
    Y = np.where(rng.random(filled.shape) < 0.2, np.nan, filled)
    X = np.c_[np.ones(20), rng.normal(size=(20, 2))]
    rows = DesignRows(X, Y, layout.space, rng.random(20), filled=filled)
    margin = mt.losses.Hamming().as_margin(layout.space)
    objective = JointLikelihood(layout, margin, engine_for(layout.graph))
    if is_pseudo:
        objective = PseudoLikelihood(layout, margin, edge_features=n_edge_rows > 1)
    W, dW = rng.normal(size=(2, 3, layout.n_columns))
    J, dJ = rng.normal(size=(2, n_edge_rows, layout.n_pairs))
    smoothing = rng.normal(size=layout.n_columns) / 100
    whole = objective(rows, W, J, smoothing)
    up, down = (objective(rows, W + h * dW, J + h * dJ, smoothing).value for h in (1e-6, -1e-6))
    assert (up - down) / 2e-6 == pytest.approx(np.vdot(whole[1], dW) + np.vdot(whole[2], dJ))
    halves = [objective(rows[part], W, J, smoothing) for part in (slice(7), slice(7, None))]
    for total, first, second in zip(whole, *halves, strict=True):
        assert total == pytest.approx(first + second)


def test_without_edges_it_is_logistic_regression():
    X, Y = small()
    model = mt.CRF(nx.Graph(), alpha=2, standardize=False).fit(X, Y)
    peer = LogisticRegression(C=0.5, tol=1e-10).fit(X, Y[:, 1])
    assert model.predict_proba(X)[:, 1] == pytest.approx(peer.predict_proba(X)[:, 1], abs=1e-6)


def test_unpenalised_states_reproduce_their_table():
    counts = {("S", "red"): 4, ("S", "blue"): 1, ("M", "red"): 2}
    counts |= {("M", "blue"): 3, ("XL", "red"): 1, ("XL", "blue"): 2}
    Y = pd.DataFrame(list(counts), columns=["size", "colour"])
    model = mt.CRF(mt.graphs.chain(Y), alpha=0).fit(np.zeros((6, 1)), Y, list(counts.values()))
    p = model.predict_distribution(np.zeros((6, 1)))
    assert np.exp(p.log_prob(Y)) == pytest.approx(np.array([*counts.values()]) / 13, abs=1e-6)
    assert p.mode().iloc[0].tolist() == ["S", "red"]


def test_unobserved_cells_are_summed_out_and_separation_is_named():
    Y = pd.DataFrame({"a": [1, 1, 1, 0], "b": [1, None, None, 0]})
    with pytest.warns(UserWarning, match="'a', 'b' is perfectly separated"):
        model = mt.CRF(mt.graphs.chain(Y), alpha=0).fit(np.zeros((4, 1)), Y)
    assert model.predict_proba([[0]]).to_numpy()[0] == pytest.approx([0.75, 0.75], abs=1e-4)


@pytest.mark.parametrize("inference", ["auto", "approximate"])
def test_constant_labels_stay_possible(inference):
    X, Y = np.zeros((4, 1)), np.array([[0, 0, 1], [0, 0, 1], [1, 0, 1], [1, 0, 1]])
    model = mt.CRF(TRIANGLE, inference=inference).fit(X, Y)
    assert model.predict_proba(X) == pytest.approx(mt.BinaryRelevance().fit(X, Y).predict_proba(X))
    assert model.predict_distribution(X).condition({1: 1}).marginals()[0, 0] == pytest.approx(0.5)


@pytest.mark.parametrize("edge_features", [False, True])
def test_sparse_input_and_weights_change_nothing(edge_features):
    X, Y = small()
    X, weights = np.c_[X * (X > 0), 0 * X], np.random.default_rng(0).integers(0, 3, len(X))
    model = mt.CRF(TRIANGLE, edge_features=edge_features)
    repeated = model.fit(X.repeat(weights, axis=0), Y.repeat(weights, axis=0)).predict_proba(X)
    assert model.fit(X, Y, weights).predict_proba(X) == pytest.approx(repeated, abs=1e-6)
    model.fit(sparse.csr_array(X), sparse.csr_array(Y), weights)
    assert model.predict_proba(X) == pytest.approx(repeated, abs=1e-5)


def test_edge_features_find_a_coupling_that_changes_sign():
    rng = np.random.default_rng(0)
    X, first = rng.normal(size=(800, 1)), rng.random(800) < 0.5
    Y = np.c_[first, first ^ (3 * X[:, 0] + rng.logistic(size=800) < 0)]
    p = mt.CRF(edge_features=True).fit(X, Y).predict_distribution([[-2], [2]])
    assert p.condition({0: 1}).marginals()[:, 1] == pytest.approx([0, 1], abs=0.05)


@pytest.mark.filterwarnings("error")
def test_separable_data_converges():
    X, Y = mt.datasets.synthetic("xor", 400)
    assert mt.CRF(edge_features=True).fit(X, Y).score(X, Y) > 0.98


def test_pseudo_likelihood_with_gaps_comes_near_the_exact_fit():
    X, Y, edges = planted_tree(5, 1500)
    Y = np.where(np.random.default_rng(1).random(Y.shape) < 0.3, np.nan, Y)
    exact, pseudo = (
        mt.CRF(nx.Graph(list(edges)), alpha=0.1, inference=inference).fit(X, Y)
        for inference in ("exact", "approximate")
    )
    assert (exact.objective_, pseudo.objective_) == ("likelihood", "pseudo-likelihood")
    assert pseudo.edge_effects_ == pytest.approx(exact.edge_effects_, abs=0.15)


def test_a_wide_graph_is_pruned_to_its_real_edges():
    X, Y, edges = planted_tree(40, 1000)
    with pytest.raises(mt.IntractableError):
        mt.CRF(mt.graphs.complete(40), inference="exact").fit(X, Y)
    table = mt.CRF(mt.graphs.complete(40)).fit(X, Y).edges()
    strongest = table.loc[table.effect.abs().nlargest(39).index]
    assert set(zip(strongest.source, strongest.target, strict=True)) == edges
    assert (table.effect == 0).mean() > 0.3


def test_a_node_glm_that_cannot_be_refitted_is_the_models_conditional():
    X, Y = mt.datasets.election_survey()
    model = mt.CRF("auto").fit(X, Y)
    X, Y = X[:15], Y[:15]
    with pytest.warns(mt.NoIntervalsWarning, match="too few rows"):
        results = model.glm("votes_dole", X, Y)
    given = model.predict_distribution(X).condition(Y.drop(columns="votes_dole"))
    assert results.predict() == pytest.approx(given.marginals()["votes_dole"].to_numpy())
    assert "Pseudo-likelihood" in str(results.summary())
    effects = model.edges().set_index(["source", "target"]).effect
    assert results.params["republican"] == effects["republican", "votes_dole"] > 2
    change = (model.predict_proba(X.assign(age=X.age + 0.01)) - model.predict_proba(X)) / 0.01
    slopes = model.effects(X, "age")["age"]
    assert slopes.to_numpy() == pytest.approx(change.mean().to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": "best"}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"family": "poisson"}, "discrete"),
        ({"margin": "rank"}, "no margin"),
        ({"margin": "f1", "inference": "approximate"}, "'hamming'"),
        ({"graph": nx.Graph([(0, "z")])}, "'z'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mt.CRF(**options).fit(*small())


def test_an_automatic_l1_ratio_is_ridge():
    X, Y = mt.datasets.election_survey()
    auto, ridge = (mt.CRF(alpha=1, l1_ratio=r).fit(X, Y) for r in ("auto", 0))
    assert np.array_equal(auto.coef_, ridge.coef_)
