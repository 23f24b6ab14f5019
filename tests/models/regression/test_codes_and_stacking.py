import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA, KernelPCA
from sklearn.linear_model import Ridge, orthogonal_mp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mtgraph as mt
from mtgraph.models.regression.compressed_sensing import MatchingPursuit

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 4))
Y = X @ rng.normal(size=(4, 6)) + rng.normal(size=(600, 6))


def test_the_linear_kernel_is_ridge_on_principal_components():
    code = make_pipeline(StandardScaler(), PCA(2)).fit(Y)
    expected = code.inverse_transform(Ridge(5).fit(X, code.transform(Y)).predict(X))
    model = mt.KernelDependency(2, alpha=5, standardize=False).fit(X, Y)
    assert_allclose(model.predict(X), expected)


def test_the_rbf_kernel_codes_by_kernel_pca():
    decoder = mt.KernelDependency(3, kernel="rbf").fit(X[:50], Y[:50]).decoder_
    scaled = StandardScaler().fit_transform(decoder.landmarks)
    expected = KernelPCA(3, kernel="rbf", gamma=1 / 12).fit_transform(scaled)
    assert_allclose(np.abs(decoder.codes), np.abs(expected), atol=1e-6)


def test_matching_pursuit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    measurements, codes = rng.normal(size=(50, 20)), rng.normal(size=(30, 20))
    lengths = np.linalg.norm(measurements, axis=1)
    expected = orthogonal_mp(measurements.T / lengths, codes.T, n_nonzero_coefs=4).T / lengths
    assert_allclose(MatchingPursuit(measurements, 4)(codes), expected, atol=1e-10)


def test_few_measurements_recover_many_sparse_labels():
    rng = np.random.default_rng(0)
    labels = sparse.csr_array(np.eye(200, dtype=int)[rng.integers(200, size=(3000, 2))].max(axis=1))
    model = mt.CompressedSensing().fit(labels[:2500], labels[:2500])
    assert model.n_components_ < 50
    assert mt.losses.SubsetZeroOne()(labels[2500:], model.predict(labels[2500:])) < 0.02


@pytest.mark.parametrize(
    "model",
    [
        mt.Stacking(),
        mt.MeanRegularized(),
        mt.KernelDependency(),
        mt.KernelDependency(kernel="rbf"),
        mt.CompressedSensing(),
    ],
    ids=repr,
)
def test_labels_with_gaps_get_probabilities_near_those_of_logistic_regression(model):
    words = pd.DataFrame(np.where(Y > 1, "yes", "no")).add_prefix("label ").assign(never=0)
    gappy = words.mask(np.random.default_rng(1).random(words.shape) < 0.2)
    fitted, peer = (clone(m).fit(X[:300], gappy[:300]) for m in (model, mt.BinaryRelevance()))
    ours, theirs = (-m.predict_distribution(X[300:]).log_prob(words[300:]) for m in (fitted, peer))
    assert ours.mean() < 1.15 * theirs.mean()
    assert is_classifier(fitted)
    assert set(fitted.predict(X)["label 0"]) == {"yes", "no"}


def test_stacking_learns_a_label_that_is_linear_only_in_the_others():
    labels = np.column_stack([X[:, :2] > 0, (X[:, 0] > 0) & (X[:, 1] > 0)])
    stacked, plain = (
        np.mean(m.fit(X[:300], labels[:300]).predict(X[300:])[:, 2] != labels[300:, 2])
        for m in (mt.Stacking(), mt.BinaryRelevance())
    )
    assert stacked < 0.5 * plain


def test_stacking_does_not_trust_a_first_level_that_memorises():
    noise = np.random.default_rng(0).integers(3, size=(200, 2))
    model = mt.Stacking(DecisionTreeClassifier()).fit(X[:200], noise)
    first, second = model.levels_.first, model.levels_.second
    assert (first.predict(model.encoder_.standardize(X[:200])) == noise).all()
    assert second.factors_.members[0].feature_importances_[:4].sum() > 0.5
