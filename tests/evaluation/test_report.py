import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics

import mtgraph as mt

rng = np.random.default_rng(0)
P = rng.random((200, 6)).round(2)
Y, H = 1 * (rng.random(P.shape) < P**2), 1 * (P > 0.7)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_the_measures_are_scikit_learns(form):
    found = mt.report(form(Y), form(H), P)
    expected = {
        "hamming": metrics.hamming_loss(Y, H),
        "subset": 1 - metrics.accuracy_score(Y, H),
        "f1": metrics.f1_score(Y, H, average="samples", zero_division=1),
        "f1_micro": metrics.f1_score(Y, H, average="micro"),
        "f1_macro": metrics.f1_score(Y, H, average="macro"),
        "auc": metrics.roc_auc_score(Y, P),
    }
    assert list(found.index) == [*expected, "p@1", "p@3", "p@5"]
    assert_allclose(found[:6], list(expected.values()))


def test_precision_at_k():
    scores = rng.random(P.shape)
    ranked = np.take_along_axis(Y, np.argsort(-scores), axis=1)
    assert_allclose(mt.report(Y, H, scores)[-3:], [ranked[:, :k].mean() for k in (1, 3, 5)])


def test_each_label_is_measured_by_name_on_its_observed_rows():
    truth, decisions, marginals = (pd.DataFrame(a, columns=list("abcdef")) for a in (Y, H, P))
    truth = truth.astype(float)
    truth.loc[:49, "b"] = np.nan
    table = mt.report(truth, decisions.iloc[:, ::-1], marginals.iloc[:, ::-1], by_target=True)
    y, h = Y[50:, 1], H[50:, 1]
    scores = metrics.precision_recall_fscore_support(y, h, average="binary")[:3]
    auc = metrics.roc_auc_score(y, P[50:, 1])
    assert_allclose(table.loc["b"], [y.sum(), (y != h).mean(), *scores, auc])


def test_a_label_that_never_occurs_does_not_spoil_a_perfect_score():
    labels = np.column_stack([Y, np.zeros(200)])
    assert mt.report(labels, labels, labels)[["f1_macro", "auc"]].tolist() == [1, 1]


def test_states_get_only_the_losses():
    found = mt.report(pd.DataFrame({"pet": list("abca")}), pd.DataFrame({"pet": list("abcc")}))
    assert found.to_dict() == {"hamming": 0.25, "subset": 0.25}


def test_states_are_measured_by_target():
    truth = pd.DataFrame({"pet": ["a", "b", "c", "a", None], "size": [1, 2, 3, 3, 3]})
    found = mt.report(truth, pd.DataFrame({"size": 3, "pet": list("abccb")}), by_target=True)
    assert found["hamming"].to_dict() == {"pet": 0.25, "size": 0.4}


def test_numbers_get_scikit_learns_measures():
    measures = metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert_allclose(mt.report(P, P**2), [measure(P, P**2) for measure in measures])
    found = mt.report(np.r_[P, np.full((1, 6), np.nan)], np.r_[P**2, P[:1]], by_target=True)
    assert_allclose(found["r2"], metrics.r2_score(P, P**2, multioutput="raw_values"))
    with pytest.raises(ValueError, match="Pass those as the marginals"):
        mt.report(Y, P)


@pytest.mark.parametrize("states", [("no", "yes"), ("inactive", "active"), (-1, 1)])
def test_a_models_marginals_are_measured_as_they_come_for_labels_in_words(states):
    plain = pd.DataFrame(Y[:, :3], columns=["u", "v", "w"]).mask(P[:, 3:] < 0.1)
    worded = plain.assign(**{name: plain[name].map(dict(enumerate(states))) for name in "uv"})
    found = []
    for labels in plain, worded:
        model = mt.BinaryRelevance(alpha=1).fit(P, labels)
        marginals = model.predict_proba(P)
        found.append(
            (mt.report(labels, model.predict(P), marginals), mt.calibration(labels, marginals))
        )
    pd.testing.assert_series_equal(found[0][0], found[1][0])
    pd.testing.assert_frame_equal(found[0][1], found[1][1])


@pytest.mark.parametrize("cells", [[0, 1], ["Yes", "Yes"], ["yes", "no", "maybe"]])
def test_labels_in_other_words_than_their_marginals_are_refused(cells):
    with pytest.raises(ValueError, match="as they were in training"):
        mt.calibration(pd.DataFrame({"u": cells}), pd.DataFrame({"u=yes": [0.5] * len(cells)}))


@pytest.mark.parametrize(("off", "on"), [(0, 1), ("cat", "dog"), ("inactive", "active")])
def test_the_two_probabilities_of_a_single_target_are_understood(off, on):
    y = np.where(Y[:, 0], on, off)
    model = mt.BinaryRelevance(alpha=1).fit(P, y)
    both = model.predict_proba(P)
    of_on = both[:, model.classes_.tolist().index(on)]
    auc = mt.report(y, model.predict(P), both)["auc"]
    assert auc == pytest.approx(metrics.roc_auc_score(Y[:, 0], of_on))
    table = mt.calibration(y, both, n_bins=1)
    assert_allclose(table[["predicted", "observed"]], [[of_on.mean(), Y[:, 0].mean()]])
