"""The whole beside simple joint models, on data that those models made."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr, expit

import mtgraph as mt
from tests.models.auto.simulations import curved

N_NEW = 1500


def log_loss(model, X, Y):
    fitted = model.fit(X[N_NEW:], Y[N_NEW:])
    return -fitted.predict_distribution(X[:N_NEW]).log_prob(Y[:N_NEW]).mean()


def linear_chain(n_rows, n_features, n_relevant, slope, coupling, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_NEW + n_rows, n_features))
    logits = X[:, :n_relevant] @ rng.normal(0, slope / n_relevant**0.5, (n_relevant, 5)) - 1
    Y = np.zeros(logits.shape, int)
    for j in range(5):
        from_parents = (Y[:, :j] - 0.5) @ rng.normal(0, coupling, j)
        Y[:, j] = rng.random(len(X)) < expit(logits[:, j] + from_parents)
    return X, Y


@pytest.mark.parametrize(
    "truth",
    [(30, 5, 5, 2, 0), (300, 10, 10, 6, 0), (300, 10, 10, 2, 2), (150, 60, 3, 2, 0)],
    ids=["tiny", "nearly separable", "a chain", "irrelevant features"],
)
def test_it_is_never_clearly_worse_than_a_linear_model(truth):
    models = mt.AutoClassifier(effort=0.2), mt.BinaryRelevance(), mt.ClassifierChain()
    n_sets = max(240 // truth[0], 1)  # on few rows, every model's loss is a matter of luck
    sets = [linear_chain(*truth, seed) for seed in range(n_sets)]
    ours, *plain = (np.mean([log_loss(model, *data) for data in sets]) for model in models)
    assert ours < 1.015 * min(plain)


def test_a_linear_chain_joins_where_rows_are_few_and_all_features_matter():
    rng = np.random.default_rng(150)
    X = rng.normal(size=(2300, 150))
    Y = X @ rng.normal(0, 0.3, (150, 5)) > rng.logistic(size=(2300, 5))
    models = mt.AutoClassifier(effort=0.1), mt.BinaryRelevance()
    fitted = [model.fit(X[:300], Y[:300]) for model in models]
    ours, plain = (-m.predict_distribution(X[300:]).log_prob(Y[300:]).mean() for m in fitted)
    assert ours < 1.025 * plain


def test_a_rival_that_adds_nothing_stays_out():
    assert "rival" not in mt.AutoClassifier(effort=0.1).fit(*curved(300)[:2]).summary().index


def community(n_features):
    """Species that follow two gradients, which the features measure, and two hidden ones."""
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(N_NEW + 150, 4))
    X = gradients[:, np.arange(n_features) % 2] + rng.normal(0, 0.3, (len(gradients), n_features))
    return X, rng.random((len(X), 30)) < expit(gradients @ rng.normal(0, 1.2, (4, 30)) - 1)


@pytest.mark.parametrize(("n_features", "inputs"), [(2, "features"), (20, "calibrated logits")])
def test_latent_factors_join_where_they_are_true(n_features, inputs):
    X, Y = community(n_features)
    ours = log_loss(model := mt.AutoClassifier(effort=0.1), X, Y)
    assert model.summary().loc["rival", "chosen"] == f"latent factors on the {inputs}"
    assert model.summary()["weight"].sum() == pytest.approx(1)
    assert ours < 1.01 * log_loss(mt.LatentFactors(), X, Y)


def test_queries_on_a_mixture_with_factors_agree_with_enumeration():
    X, Y = community(2)
    model = mt.AutoClassifier(effort=0.1).fit(X[:300], Y[:300, :15])
    assert "latent" in model.summary().loc["rival", "chosen"]
    p, outcomes = model.predict_distribution(X[-2:]), model.space_.outcomes()
    mixture = p.kind.block()
    tables = [part.joint(list(range(15))).values for part in mixture.components]
    table = np.einsum("nc,cnk->nk", mixture.weights, tables)
    listed = mt.TableDistribution(outcomes, table)
    assert_allclose(p.log_prob(Y[-2:, :15]), listed.log_prob(Y[-2:, :15]), atol=0.1)
    assert_allclose(p.entropy(), entr(table).sum(axis=1), atol=0.3)
    for ours, theirs in [(p, listed), (p.condition({1: 1}), listed.condition({1: 1}))]:
        assert_allclose(ours.marginals(), theirs.marginals(), atol=0.03)
        for loss in ("hamming", "subset", "f1"):
            assert theirs.regret(ours.decode(loss), loss).max() < 0.01
    assert not any(p.is_exact(query) for query in ("marginals", "subset", "f1"))
