"""What bounds the work on many rows, tried on few by lowering the bound; and the progress line."""

import io
import sys
import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import mtgraph as mt
from benchmarks.scaling import tree_problem
from mtgraph._util.progress import working
from mtgraph.rows import map_threads

_, X, LABELS = tree_problem(6000, 4, 2)
rng = np.random.default_rng(0)
REALS = X @ rng.normal(size=(2, 4)) + rng.normal(size=(6000, 4)) + rng.normal(size=(6000, 1))


@pytest.mark.parametrize(
    ("model", "Y"),
    [
        (mt.BayesNet("auto"), LABELS),
        (mt.ClassifierChain(), sparse.csr_array(LABELS)),
        (mt.StructuredSVM(), LABELS),
        (mt.BernoulliMixture(2), LABELS),
        (mt.LatentFactors(), LABELS),
        (mt.Stacking(), REALS),
        (mt.ReducedRank(), REALS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_sample_predicts_about_as_well_as_all_the_rows(model, Y, monkeypatch):
    def loss():
        fitted = clone(model).fit(X[:4000], Y[:4000])
        if not hasattr(fitted, "predict_distribution"):
            return np.mean(fitted.predict(X[4000:]) != Y[4000:])
        return -fitted.predict_distribution(X[4000:]).log_prob(Y[4000:]).mean()

    of_all_rows = loss()
    monkeypatch.setattr("mtgraph.data.training.MIN_SAMPLE", 1500)
    monkeypatch.setattr("mtgraph.data.training.ROWS_PER_PARAMETER", 0)
    assert loss() == pytest.approx(of_all_rows, rel=0.01)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "verbose", "shows"),
    [(Terminal, None, True), (Terminal, False, False), (io.StringIO, None, False)],
)
def test_long_work_counts_its_steps_on_a_terminal(stream, verbose, shows, monkeypatch):
    monkeypatch.setattr("mtgraph._util.progress.DELAY", 0)
    monkeypatch.setattr("mtgraph._util.progress.REFRESH", 0.01)
    monkeypatch.setattr(sys, "stderr", errors := stream())
    with working("Outer", verbose), working("Inner", verbose=True):
        map_threads(abs, range(7), 1)
        for _ in range(500 * shows):
            if "7 steps" not in errors.getvalue():
                time.sleep(0.01)
    assert ("Outer: 7 steps" in errors.getvalue()) == bool(errors.getvalue()) == shows
    assert "Inner" not in errors.getvalue()
