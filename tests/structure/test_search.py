import numpy as np

from mtgraph.data.targets import read_targets
from mtgraph.data.training import TrainingData
from mtgraph.structure.pairs import PairStatistics
from mtgraph.structure.residuals import FoldRegressions
from mtgraph.structure.search import Constraints, EdgeSearch


def regressions(X, Y):
    targets = read_targets(Y, "gaussian")
    data = TrainingData(X, targets.codes, targets.space, np.ones(len(X)))
    return FoldRegressions(data, data.held_out())


def test_residuals_are_those_of_new_rows_even_when_the_fit_interpolates():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(4150, 100)), rng.normal(size=(100, 4))
    Y = X @ coef + rng.normal(size=(4150, 4))
    fits = regressions(X[:150], Y[:150])
    of_new_rows = (Y - fits.by_fold[0].scores(X))[150:].std()
    assert 0.8 < fits.residuals().values.std() / of_new_rows < 1.25
    assert fits.residuals(held_out=False).values.std() < of_new_rows / 2


def test_a_parent_is_judged_given_those_before_it():
    Y = np.random.default_rng(0).normal(size=(1000, 5)).cumsum(axis=1)  # all pairs correlate
    fits = regressions(np.zeros((1000, 1)), Y)
    free = Constraints(np.empty((0, 2), int), np.empty((0, 2), int), directed=True)
    search = EdgeSearch(PairStatistics(fits.residuals(), np.ones(1000), fits.space), free)
    edges = sorted((proposal.parent, proposal.child) for proposal in search.proposals(3, 3.5))
    assert edges == [(0, 1), (1, 2), (2, 3), (3, 4)]
