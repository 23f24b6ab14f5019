import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier

import mtgraph as mt

X, Y = mt.datasets.election_survey()
CHAIN = {"chain": mt.ClassifierChain(alpha=1)}


def test_means_and_intervals_equal_a_paired_t_test():
    table = mt.compare(CHAIN, X, Y, ["subset"], KFold(3))
    chain, independent = (
        (cross_val_predict(model, X, Y, cv=KFold(3)) != Y).any(axis=1) * 1.0
        for model in (mt.ClassifierChain(alpha=1, loss="subset"), mt.BinaryRelevance(alpha=1))
    )
    assert_allclose(table["subset"], [chain.mean(), independent.mean()])
    interval = stats.ttest_rel(chain, independent).confidence_interval()
    assert_allclose(table.loc["chain", ["subset_low", "subset_high"]], interval)


def test_copies_within_a_group_do_not_narrow_the_interval():
    rows = np.repeat(np.arange(200), 4)
    once, copied = (
        mt.compare(CHAIN, X.iloc[at], Y.iloc[at], ["log"], 3, groups=at).loc["chain"]
        for at in (np.arange(200), rows)
    )
    widths = [row["log_high"] - row["log_low"] for row in (once, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


def test_given_targets_are_evidence_and_are_not_scored():
    given = [name for name in Y if name != "votes_dole"]
    table = mt.compare(CHAIN, X, Y, ["hamming"], KFold(3), given=given)
    alone = mt.compare({"a": mt.BinaryRelevance()}, X, Y[["votes_dole"]], ["hamming"], KFold(3))
    assert table.loc["chain", "hamming"] < 0.13
    assert table.loc["independent", "hamming"] == pytest.approx(alone.loc["a", "hamming"], abs=0.02)


def test_each_model_has_a_baseline_with_its_features():
    features, labels = mt.datasets.synthetic("xor", 300)
    models = {
        "tree": DecisionTreeClassifier(),
        "quadratic": mt.ClassifierChain(features=PolynomialFeatures()),
        "piped": make_pipeline(PolynomialFeatures(), mt.ClassifierChain()),
    }
    table = mt.compare(models, features, labels, ["hamming", "log"], 2)
    assert table.loc["tree", "hamming_high"] < 0
    assert np.isnan(table.loc["tree", "log"])
    assert_allclose(table.loc[["quadratic", "piped"], "hamming_difference"], 0, atol=0.02)


def test_calibration_equals_scikit_learns_curve():
    from sklearn.calibration import calibration_curve

    probabilities = mt.BinaryRelevance().fit(X, Y).predict_proba(X)
    table = mt.calibration(Y, probabilities).query("label == 'republican'")
    curve = calibration_curve(Y["republican"], probabilities["republican"], n_bins=10)
    assert_allclose(table[["observed", "predicted"]].T, curve)


def test_rankers_are_compared_with_one_that_ignores_the_features():
    features = np.random.default_rng(0).normal(size=(100, 3))
    table = mt.compare(
        {"ranker": mt.LabelRanker()}, features, stats.rankdata(features, axis=1), cv=2
    )
    assert table.loc["ranker", "kendall"] < 0.1
    assert table.loc["independent", "kendall"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1.0}, {"estimator": DecisionTreeClassifier(max_depth=1)}], ids=str
)
def test_a_better_factor_does_not_pass_for_a_gain_from_edges(options):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 60))
    labels = rng.random((150, 4)) < np.where(features[:, :4] > 0, 0.9, 0.1)
    table = mt.compare({"chain": mt.ClassifierChain(**options)}, features, labels, ["log"], 3)
    assert table.loc["chain", "log_difference"] == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_copies_of_a_row_stay_in_one_fold(jitter):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(150, 8)).repeat(3, 0), rng.integers(2, size=(150, 4))
    features += jitter * rng.normal(size=features.shape)
    table = mt.compare({"tree": DecisionTreeClassifier()}, features, labels.repeat(3, 0), "hamming")
    assert table.loc["tree", "hamming"] == pytest.approx(0.5, abs=0.07)


def test_copies_of_a_text_stay_in_one_fold():
    rng = np.random.default_rng(0)
    texts = [f"word{row} common" for row in range(100)] * 3
    labels = np.tile(rng.integers(2, size=(100, 3)), (3, 1))
    model = mt.BinaryRelevance(alpha=0.01, features=CountVectorizer())
    assert mt.compare({"words": model}, texts, labels, "hamming").loc["words", "hamming"] > 0.4


def test_large_whole_weights_need_a_meaning():
    with pytest.raises(ValueError, match="weighting="):
        mt.compare(CHAIN, X, Y, "log", 2, sample_weight=np.full(len(X), 1000))
    weighted = mt.compare(
        CHAIN, X, Y, "log", 2, sample_weight=np.full(len(X), 1000), weighting="sampling"
    )
    assert_allclose(weighted, mt.compare(CHAIN, X, Y, "log", 2))


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("poisson", "ordinal", [0, 1, 2, 3]),
        ("poisson", "gaussian", [0, 1, 2, 3]),
        (
            "categorical",
            mt.families.Ordinal(["no", "few", "some", "all"]),
            ["no", "few", "some", "all"],
        ),
    ],
)
def test_a_model_keeps_its_own_family_whatever_it_is_compared_with(first, second, values):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 1))
    y = np.array(values)[np.digitize(x + rng.normal(size=x.shape) / 2, [-1, 0, 1])]
    models = {
        name: mt.BinaryRelevance(family=family, alpha=1)
        for name, family in [("first", first), ("second", second)]
    }
    losses = ["log", "hamming" if first == "categorical" else "absolute"]
    beside = mt.compare(models, x, y, losses, KFold(2))
    alone = mt.compare({"second": models["second"]}, x, y, losses, KFold(2))
    assert_allclose(beside.loc["second", losses], alone.loc["second", losses])


def test_a_hierarchy_closes_the_labels_for_all_wherever_it_stands():
    leaves = Y[["republican", "votes_dole"]]
    models = CHAIN | {"tree": mt.Hierarchy(mt.graphs.star("right", leaves.columns), alpha=1)}
    last, first = (
        mt.compare(each, X, leaves, ["hamming", "log"], KFold(2)).loc[list(models)]
        for each in (models, dict(reversed(models.items())))
    )
    assert_allclose(last, first)
