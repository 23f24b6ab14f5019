"""The value of information, against every outcome and every decision."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtgraph as mt

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
REALS = X @ rng.normal(size=(2, 4)) + rng.normal(size=(200, 1)) + rng.normal(size=(200, 4))
LABELS = (REALS > 0).astype(int)
RULES = [mt.rules.excludes(0, 1), mt.rules.implies(2, 3)]


def by_enumeration(p, loss, rules=()):
    outcomes = np.array(list(product(*map(range, p.space.n_states))))
    outcomes = outcomes[mt.rules.holds(rules, outcomes)] if rules else outcomes
    joint = np.exp([p.log_prob(y[None]) for y in outcomes]).T
    pairs = np.repeat(outcomes, len(outcomes), axis=0), np.tile(outcomes, (len(outcomes), 1))
    table = mt.losses.get(loss).by_row(*pairs)[0].reshape(len(outcomes), -1)

    def least(kept):
        return (joint[:, kept] @ table[kept][:, kept]).min(axis=1)

    after = [sum(least(column == state) for state in set(column)) for column in outcomes.T]
    return least(slice(None))[:, None] - np.transpose(after)


@pytest.mark.parametrize("rules", [(), RULES], ids=["free", "rules"])
@pytest.mark.parametrize(
    "model", [mt.BinaryRelevance, mt.ClassifierChain, mt.CRF, mt.LabelPowerset]
)
def test_labels(model, rules):
    p = model(alpha=1).fit(X, LABELS).predict_distribution(X[:5]).subject_to(rules)
    for loss in "hamming", "subset", "f1", "jaccard", mt.losses.Hamming(1, 3, [1, 2, 3, 4]):
        assert_allclose(p.value_of_information(loss), by_enumeration(p, loss, rules), atol=1e-8)


@pytest.mark.parametrize("loss", ["hamming", "subset"])
def test_states(loss):
    p = mt.ClassifierChain(alpha=1).fit(X, np.digitize(REALS[:, :3], [-1, 1]))
    p = p.predict_distribution(X[:5])
    assert_allclose(p.value_of_information(loss), by_enumeration(p, loss), atol=1e-8)


def test_a_known_target_is_worth_nothing_and_names_are_kept():
    Y = pd.DataFrame(LABELS, columns=list("abcd"))
    p = mt.ClassifierChain(alpha=1).fit(X, Y).predict_distribution(X[:5]).condition({"b": 1})
    values = p.value_of_information("f1")
    assert_allclose(values.pop("b"), 0, atol=1e-9)
    assert (values > 1e-4).any().all()


def test_normal_targets_save_the_variance_that_they_explain():
    p = mt.JointRidge(alpha=1).fit(X, REALS).predict_distribution(X[:3])
    explained = (p.covariance() ** 2).mean(axis=2) / p.covariance().diagonal(axis1=1, axis2=2)
    assert_allclose(p.value_of_information(), explained, rtol=1e-6)


def test_counts_are_an_estimate_and_say_so():
    Y = np.column_stack([LABELS[:, 0], rng.poisson(1 + 3 * LABELS[:, 0])])
    p = mt.ClassifierChain(alpha=1, family={1: "poisson"}).fit(X, Y).predict_distribution(X[:3])
    with pytest.warns(mt.ApproximationWarning, match="value of information"):
        values = p.value_of_information()
    joint = np.exp([[p.log_prob([[on, count]]) for count in range(40)] for on in (0, 1)])
    counts = np.arange(40)[:, None]
    variance = (joint * (counts - (joint * counts).sum(axis=(0, 1))) ** 2).sum(axis=(0, 1))
    saved = variance + joint.sum(axis=1).min(axis=0) - joint.min(axis=0).sum(axis=0)
    assert_allclose(values[:, 1], saved / 2, rtol=0.05)


def test_one_sample_serves_every_label_of_a_chain_that_is_not_listed():
    model, loss = mt.ClassifierChain(alpha=1).fit(X, LABELS), mt.losses.Hamming(1, 3, [1, 2, 3, 4])
    expected = by_enumeration(model.predict_distribution(X[:20]), loss)
    p = model.set_params(inference="approximate").predict_distribution(X[:20])
    with pytest.warns(mt.ApproximationWarning, match="value of information"):
        assert_allclose(p.value_of_information(loss), expected, atol=0.01)
