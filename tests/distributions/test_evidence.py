import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mtgraph as mt

rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.normal(size=200)}, index=np.arange(200) + 10)
Y = pd.DataFrame({"wet": rng.integers(2, size=200)}, index=X.index)
Y["snails"] = rng.poisson(1 + 2 * Y["wet"])


@pytest.fixture(scope="module")
def p():
    model = mt.BayesNet(nx.DiGraph([("wet", "snails")]), family={"snails": "poisson"}, alpha=1)
    return model.fit(X, Y).predict_distribution(X[:3])


def test_a_set_of_counts_is_evidence_and_an_event(p):
    wet = p.marginals()["wet"].to_numpy()
    dry_mean, wet_mean = (p.condition({"wet": state}).mean()["snails"] for state in (0, 1))
    few = [(1 - wet) * stats.poisson.cdf(1, dry_mean), wet * stats.poisson.cdf(1, wet_mean)]
    assert_allclose(p.probability({"snails": {0, 1}}), sum(few))
    given = p.condition({"snails": {0, 1}})
    assert_allclose(given.marginals()["wet"], few[1] / sum(few))
    assert set(given.sample(50, 0)[..., 1].ravel()) == {0, 1}
    assert not p.is_exact("probability")


def test_a_series_by_target_is_one_row_of_evidence(p):
    assert_allclose(p.condition(pd.Series({"wet": 1})).mean(), p.condition({"wet": 1}).mean())


def test_contradictory_evidence_names_its_target(p):
    with pytest.raises(ValueError, match="'snails' contradicts"):
        p.condition({"snails": 1}).condition({"snails": 2})


def test_rows_in_another_order_are_refused(p):
    backwards, labels = Y[:3][::-1], Y[["wet"]]
    for call in [
        lambda: p.condition(backwards),
        lambda: p.condition({"wet": backwards["wet"]}),
        lambda: p.log_prob(backwards),
        lambda: mt.BinaryRelevance().fit(X, labels[::-1]),
        lambda: mt.losses.Hamming()(labels, labels[::-1]),
    ]:
        with pytest.raises(ValueError, match="same row labels in another order"):
            call()


def test_an_absurd_count_is_capped_and_not_wrapped():
    model = mt.BinaryRelevance(family="poisson", alpha=0).fit([[0], [1], [2]], [[1], [3], [9]])
    assert model.predict_distribution([[80]]).mode().item() == 2**52


def test_a_mixture_of_equal_means_peaks_there():
    reals = rng.normal(size=(200, 3))
    members = [mt.JointRidge(alpha=1), mt.JointRidge(alpha=1)]
    mixed = mt.Ensemble(members).fit(X, reals).predict_distribution(X[:3])
    assert_allclose(mixed.mode(), mixed.mean())
