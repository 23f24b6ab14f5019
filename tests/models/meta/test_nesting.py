"""What a model declares survives the models around it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mtgraph as mt
from mtgraph.cli import main
from tests.models.catalogue import LABELS, X

NO_RULE = [mt.rules.at_most(3)]
FOR_F1 = mt.BinaryRelevance(alpha=30, loss="f1")
BY_SITE = mt.LatentFactors(1, features="linear", random_effects="site")
SITES = X.assign(site=[f"plot {row % 8}" for row in range(len(X))])


@pytest.mark.parametrize(
    "model",
    [
        mt.Constrained(FOR_F1, NO_RULE),
        mt.Constrained(mt.Constrained(FOR_F1, NO_RULE), NO_RULE),
        mt.Guaranteed(mt.Constrained(FOR_F1, NO_RULE), coverage=0.5, cv=2),
    ],
)
def test_the_inner_loss_decides_with_and_without_evidence(model, tmp_path):
    model, p = clone(model).fit(X, LABELS), clone(FOR_F1).fit(X, LABELS).predict_distribution(X)
    pd.testing.assert_frame_equal(model.predict(X), p.decode("f1"))

    saved, rows, output = (str(tmp_path / name) for name in ("m.mtg", "rows.csv", "out.csv"))
    mt.save(model, saved)
    X.assign(a=LABELS["a"]).to_csv(rows, index=False)
    assert main(["predict", saved, rows, "--given", "-o", output]) == 0
    given = p.condition(LABELS[["a"]])
    assert not given.decode("f1").equals(given.decode("hamming"))
    np.testing.assert_array_equal(pd.read_csv(output), given.decode("f1"))


def test_a_bootstrap_decides_for_the_loss_inside_the_rules():
    bag = mt.bootstrap(mt.Constrained(FOR_F1, NO_RULE), X, LABELS, 2)
    pd.testing.assert_frame_equal(bag.predict(X), bag.predict(X, "f1"))


def test_named_random_effects_work_inside_other_models():
    ruled = mt.Constrained(BY_SITE, NO_RULE)
    promised = mt.Guaranteed(ruled, recall=0.8, cv=2).fit(SITES, LABELS)
    tuned = mt.TunedThresholds(BY_SITE, n_folds=2).fit(SITES, LABELS)
    assert (promised.predict(SITES) * LABELS).sum().sum() > 0.7 * LABELS.sum().sum()
    assert tuned.predict(SITES).equals((tuned.predict_proba(SITES) > tuned.thresholds_) * 1)
    pd.testing.assert_frame_equal(tuned.effects(SITES, "u"), tuned.model_.effects(SITES, "u"))


@pytest.mark.parametrize(
    "around", [mt.TunedThresholds, mt.Constrained, lambda model: mt.Ensemble([FOR_F1, model])]
)
def test_a_promise_or_a_threshold_is_not_dropped_by_a_model_around_it(around):
    with pytest.raises(ValueError, match="promise would be lost"):
        around(mt.Guaranteed(recall=0.8)).fit(X, LABELS)
    with pytest.raises(ValueError, match="thresholds would be lost"):
        around(mt.TunedThresholds()).fit(X, LABELS)


def test_a_random_effect_is_never_taken_for_a_number(tmp_path):
    model = mt.Constrained(BY_SITE, NO_RULE).fit(SITES, LABELS)
    site = model.describe().set_index("column").loc["site"]
    assert site["type"] == "category"
    assert site["detail"].endswith("plot 7; a random effect")
    for feature in ("site", 3):
        with pytest.raises(ValueError, match="is a random effect"):
            model.effects(SITES, feature)

    saved, rows, output = (str(tmp_path / name) for name in ("m.mtg", "rows.csv", "out.csv"))
    mt.save(model, saved)
    SITES.to_csv(rows, index=False)
    assert main(["predict", saved, rows, "--marginals", "-o", output]) == 0
    np.testing.assert_allclose(pd.read_csv(output), model.predict_proba(SITES), atol=1e-3)


def test_linear_latent_factors_are_compared_with_plain_glms():
    models = {"latent": BY_SITE, "plain": mt.BinaryRelevance()}
    table = mt.compare(models, SITES, LABELS, ["hamming"], cv=2)
    difference = table.loc["latent", "hamming"] - table.loc["plain", "hamming"]
    assert table.loc["latent", "hamming_difference"] == pytest.approx(difference)


def test_the_best_effort_can_be_had_under_rules():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 2))
    labels = 1 * ((rng.random((80, 15)) < 0.7).repeat(4, axis=1) & (rng.random((80, 60)) < 0.9))
    tree = mt.LabelTree(leaf_size=8, alpha=1, inference="approximate").fit(features, labels)
    pairs = [rng.choice(60, 2, replace=False).tolist() for _ in range(120)]
    too_tangled = [mt.rules.at_most(8), *(mt.rules.excludes(a, [b]) for a, b in pairs)]
    q = tree.predict_distribution(features[:1]).non_empty().subject_to(too_tangled)
    with pytest.warns(mt.ApproximationWarning):
        assert 1 <= q.marginals().sum() <= 8 + 1e-9
