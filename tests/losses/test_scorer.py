import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import label_ranking_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtgraph as mt

X, Y = mt.datasets.election_survey()


@pytest.mark.parametrize("name", ["f1", "rank", "log"])
def test_a_scorer_decodes_for_its_loss_inside_a_pipeline(name):
    loss, expected = mt.losses.get(name), []
    for train, test in KFold(2).split(X):
        model = mt.ClassifierChain(alpha=1).fit(X.iloc[train], Y.iloc[train])
        p = model.predict_distribution(X.iloc[test])
        expected.append(-loss(Y.iloc[test], p if name == "log" else p.decode(loss)))
    pipeline = make_pipeline(StandardScaler(), mt.ClassifierChain(alpha=1))
    found = cross_val_score(pipeline, X, Y, scoring=mt.losses.scorer(name), cv=KFold(2))
    assert_allclose(found, expected, atol=1e-5)


def test_a_foreign_model_is_ranked_by_its_probabilities():
    forest = RandomForestClassifier(10, max_depth=4, random_state=0).fit(X, Y)
    scores = np.column_stack([by_class[:, 1] for by_class in forest.predict_proba(X)])
    assert mt.losses.scorer("rank")(forest, X, Y) == pytest.approx(-label_ranking_loss(Y, scores))


def test_offsets_reach_the_scorer_by_routing():
    exposure = np.arange(1.0, 13)
    with sklearn.config_context(enable_metadata_routing=True):
        model = mt.BinaryRelevance(family="poisson", alpha=1).set_fit_request(offset=True)
        scores = cross_val_score(
            model,
            np.zeros((12, 1)),
            2 * exposure[:, None],
            scoring=mt.losses.scorer("squared"),
            params={"offset": np.log(exposure)},
            cv=3,
        )
    assert_allclose(scores, 0, atol=1e-6)
