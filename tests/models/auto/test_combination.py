"""The three models on top of the members, given scores whose relation to the truth is known."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from mtgraph import Distribution
from mtgraph.data.targets import read_targets
from mtgraph.models.auto import calibration
from mtgraph.models.auto.dependence import MatchedGates, fit_chain
from mtgraph.models.auto.ranker import fit_ranker
from mtgraph.rules.hierarchy_targets import with_hierarchy
from tests.models.auto.simulations import draw, explained, task_of

DIAMOND = nx.DiGraph([(0, 1), (0, 2), (1, 3), (2, 3)])


@pytest.mark.parametrize("most_off", [10**6, 2000], ids=["all labels", "a sample"])
def test_calibration_sharpens_a_timid_member_and_ignores_a_useless_one(most_off, monkeypatch):
    monkeypatch.setattr(calibration, "MAX_OFF_LABELS", most_off)
    rng = np.random.default_rng(0)
    logits, new = rng.normal(-2, 2, (2, 1500, 6))
    task = task_of(logits, draw(expit(logits)))

    def scores(logits):
        return {"timid": expit(logits / 3), "useless": rng.random(logits.shape)}

    fitted, held_out = calibration.fit_calibration(task, scores(task.data.X))
    assert explained(expit(fitted(scores(new))), expit(new)) > 0.97
    assert explained(expit(held_out), expit(task.data.X)) > 0.97
    given = scores(new)
    assert_allclose(fitted(dict(reversed(given.items()))), fitted(given))


def test_the_chain_learns_a_known_dependence_and_keeps_the_marginals():
    logits = np.random.default_rng(0).normal(size=(1500, 1)).repeat(2, axis=1) / 2
    first = draw(expit(logits[:, 0]))
    flipped = np.random.default_rng(1).random(1500) < 0.1
    logits[:, 1] = logit(0.1 + 0.8 * expit(logits[:, 0]))
    task = task_of(logits, np.column_stack([first, np.where(flipped, 1 - first, first)]))
    chain, log_probs = fit_chain(task, task.data.X, 1)
    p = Distribution(chain.distribution(chain.scores(task.data.X)))
    joint = p.marginal(0, 1)
    assert (joint[:, 0, 1] + joint[:, 1, 0]).mean() == pytest.approx(0.1, abs=0.025)
    assert np.abs(p.marginals() - expit(task.data.X)).mean() < 0.03
    assert log_probs.mean() == pytest.approx(p.log_prob(task.data.Y).mean(), abs=0.02)


def test_a_parent_that_is_often_missing_still_screens_off_its_own_parent():
    rng = np.random.default_rng(0)
    Y = np.cumsum(rng.random((4000, 3)) < [0.5, 0.1, 0.1], axis=1) % 2.0  # each copies the last
    Y[rng.random(Y.shape) < [0, 0.4, 0.5]] = np.nan
    task = task_of(rng.normal(size=(4000, 1)), Y)
    chain, _ = fit_chain(task, np.zeros(task.labels.shape), 1)
    p = Distribution(chain.distribution(chain.scores(np.zeros((1, 3)))))
    follows_second = [p.condition({0: 1 - b, 1: b}).marginal(2)[0, b] for b in (0, 1)]
    assert np.mean(follows_second) == pytest.approx(0.9, abs=0.1)


@pytest.fixture(scope="module")
def two_sets_or_noise():
    """60% of the rows have one of two sets, as x decides. The rest are 14 fair coins."""
    rng = np.random.default_rng(0)
    X, pair = rng.normal(size=(800, 1)), np.array([[0, 1] * 7, [1, 0] * 7])
    Y = pair[draw(expit(2 * X[:, 0])).astype(int)]
    task = task_of(X, np.where(rng.random((800, 1)) < 0.6, Y, rng.integers(2, size=Y.shape)))
    second = expit(2 * task.data.X)
    is_set = (task.sets == pair[:, None]).all(axis=2)
    truth = 0.6 * np.hstack([1 - second, second]) @ is_set
    inputs = np.zeros(Y.shape), {"good": truth, "useless": rng.random(truth.shape) / 10}
    coins = np.full(800, 14 * np.log(0.5))
    return fit_ranker(task, *inputs, coins), inputs, truth, is_set.any(axis=0)


def test_the_ranker_recovers_a_known_mixture(two_sets_or_noise):
    fit, inputs, truth, is_real = two_sets_or_noise
    shares = fit.ranker(*inputs)[:, :-1]
    assert fit.other_share == pytest.approx(0.4, abs=0.05)
    assert explained(shares[:, is_real], truth[:, is_real]) > 0.9


def test_the_rankers_weights_go_by_name(two_sets_or_noise):
    fit, (logits, set_scores), *_ = two_sets_or_noise
    reordered = replace(fit.ranker, coef=dict(sorted(fit.ranker.coef.items())))
    found = reordered(logits, dict(reversed(set_scores.items())))
    assert_allclose(found, fit.ranker(logits, set_scores))


def test_gates_give_back_the_marginals_that_they_can():
    gates = MatchedGates(with_hierarchy(read_targets(np.ones((1, 4))), DIAMOND).space)
    wanted = np.array([[0.8, 0.4, 0.6, 0.15], [0.5, 0.9, 0.25, 0.1]])
    found = Distribution(gates.distribution(gates.scores(logit(wanted)))).marginals()
    assert_allclose(found, np.minimum(wanted, wanted[:, :1]), atol=1e-3)
