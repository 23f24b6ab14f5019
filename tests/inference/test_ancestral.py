import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from mtgraph.inference import FactorGraph
from mtgraph.inference.exact.ancestral import ancestral_pass
from tests.inference.oracle import Enumeration


@pytest.mark.parametrize("seed", range(40))
def test_marginals_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 9), rng.choice([1, 3, 40])
    place, share = rng.permutation(m), rng.choice([0.3, 0.7])
    parents = [np.flatnonzero((place < at) & (rng.random(m) < share)) for at in place]
    scopes = [(*rng.permutation(before), child) for child, before in enumerate(parents)]
    graph, scale = FactorGraph(rng.choice([1, 2, 2, 2, 3], m), scopes), rng.choice([1, 50])
    scores = [scale * rng.normal(size=(n, *graph.n_states[list(scope)])) for scope in scopes]
    tables = np.hstack([log_softmax(table, axis=-1).reshape(n, -1) for table in scores])
    truth = Enumeration(graph, np.zeros((n, graph.n_unary)), tables).unary
    assert_allclose(ancestral_pass(graph, np.inf).marginals(tables), truth, 1e-10, 1e-290)


def test_a_pass_that_would_cost_too_much_is_declined():
    complete = FactorGraph([2] * 8, [range(child + 1) for child in range(8)])
    assert ancestral_pass(complete, 2**8) is None
    assert ancestral_pass(complete, 2**11).n_terms <= 2**11
