import itertools
import os
import signal
import threading
import time

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mtgraph as mt
from mtgraph.inference import FactorGraph, engine_for
from mtgraph.inference.exact import contraction_tree
from mtgraph.inference.exact.contraction import Contraction
from mtgraph.inference.exact.contraction_program import Program
from mtgraph.inference.exact.contraction_tree import TreeSearch
from mtgraph.inference.exact.planning import LARGE, QUICK, exact_engine, junction_tree, search_tree
from tests.inference.oracle import (
    assert_draws_follow,
    assert_equals_enumeration,
    complete,
    models,
    pairwise,
)

SCALES = 1.0, 100.0, 300.0, 1000.0  # from no floor, through a harmless one, to logs


def contraction(graph, n_sliced):
    """Annealed from a high temperature, so that trees of all shapes occur."""
    with pytest.MonkeyPatch.context() as patch:
        if n_sliced:  # else a tiny model leaves nothing to search
            patch.setattr(contraction_tree, "_SMALL_TABLE", 0)
        search = TreeSearch.start(graph, np.inf, effort=0).annealed(3, 50.0, seed=0)
    sliced = np.random.default_rng(0).permutation(graph.n_targets)[: max(n_sliced - 1, 0)]
    return Contraction(graph, search.tree()._replace(sliced=tuple(sliced.tolist())), LARGE)


def grid(rows, columns):
    return list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, columns)).edges)


@settings(max_examples=200)
@given(models(scales=SCALES, rows=(1, 3)), st.integers(0, 3))
def test_sums_and_modes_equal_enumeration(model, n_sliced):
    assert_equals_enumeration(contraction(model[0], n_sliced), *model)


@settings(max_examples=60)
@given(models(scales=SCALES, rows=(1, 3)), st.integers(0, 3))
def test_samples_follow_the_joint(model, n_sliced):
    assert_draws_follow(contraction(model[0], n_sliced), *model)


@pytest.mark.parametrize("scale", [1, 40, 1000])
@pytest.mark.parametrize("memory", [2**28, 2**16])
def test_large_products_equal_the_junction_tree(scale, memory):
    rng = np.random.default_rng(0)
    graph = FactorGraph([3, 3, 5] + [2] * 14, complete(17))
    unary = scale * rng.normal(size=(2, graph.n_unary))
    tables = scale * rng.normal(size=graph.n_table)
    tables[rng.random(graph.n_table) < 0.02] = -np.inf
    tree = search_tree(graph, LARGE, memory)
    assert bool(tree.sliced) == (memory == 2**16)
    engine, truth = Contraction(graph, tree, LARGE), junction_tree(graph, LARGE)
    for found, expected in zip(*(e.beliefs(unary, tables) for e in (engine, truth)), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    assert (engine.mode(unary, tables)[0] == truth.mode(unary, tables)[0]).all()


def test_an_outcome_that_every_table_finds_unlikely_is_not_lost():
    # Only "all on" is allowed, though each label alone prefers off by more than a float's range.
    graph = FactorGraph([2] * 6, [(i, i + 1) for i in range(5)])
    unary, tables = np.tile([0, -900.0], (1, 6)), np.tile([0, -np.inf, -np.inf, 0], 5)
    tables[0] = -np.inf
    engine = contraction(graph, 1)
    assert engine.log_partition(unary, tables) == pytest.approx([-5400])
    assert_allclose(engine.marginals(unary, tables)[1], [[0, 1] * 6])
    assert engine.sample(unary, tables, np.zeros((1, 2, 6))).all()


def test_slicing_keeps_to_the_memory():
    graph = FactorGraph([2] * 256, grid(16, 16))
    whole, cut = (search_tree(graph, LARGE, memory) for memory in (2**28, 2**17))
    assert Program(graph, whole).memory_size > 2**18 > Program(graph, cut).memory_size
    assert cut == search_tree(graph, LARGE, 2**17)


def test_a_contraction_is_far_cheaper_than_cliques():
    assert exact_engine(FactorGraph([2] * 400, grid(20, 20)), LARGE).cost < 400 * 2**21 / 32


def test_a_wide_grid_is_exact_under_auto():
    # Labels that must equal their neighbours leave two outcomes.
    logits = np.random.default_rng(0).normal(size=(3, 18 * 18)) / 18
    equal = [[0, -np.inf], [-np.inf, 0]]
    p = mt.FactorDistribution.from_scores(logits, dict.fromkeys(grid(18, 18), equal))
    assert isinstance(p.kind.engine, Contraction)
    assert p.is_exact("marginals")
    total = logits.sum(axis=1, keepdims=True)
    assert_allclose(p.marginals(), np.broadcast_to(1 / (1 + np.exp(-total)), logits.shape))
    assert (p.mode() == (total > 0)).all()


def test_counts_stay_exact_where_a_junction_tree_fits():
    graph, unary, tables = pairwise(144, grid(12, 12), 1, np.random.default_rng(0))
    factors = dict(zip(graph.scopes, tables.reshape(-1, 2, 2), strict=True))
    p = mt.FactorDistribution.from_scores(unary[:, 1::2], factors)
    assert isinstance(p.kind.engine, Contraction)
    assert_allclose(p.count_probabilities() @ np.arange(145), p.marginals().sum(axis=1))


@pytest.mark.parametrize(
    ("n_states", "edges"),
    [
        ([2] * 3600, grid(60, 60)),
        ([2] * 400, list(nx.random_regular_graph(6, 400, seed=0).edges)),
        ([1000] * 6, complete(6)),
    ],
)
def test_graphs_beyond_the_budget_are_refused(n_states, edges):
    with pytest.raises(mt.IntractableError, match="too wide"):
        engine_for(FactorGraph(n_states, edges), "exact")


def test_the_budget_is_kept():
    for m in range(20, 32, 3):
        engine = engine_for(FactorGraph([2] * m, complete(m)))
        assert not isinstance(engine, Contraction) or engine.cost <= QUICK
    assert not engine.exact


@pytest.mark.skipif(os.name == "nt", reason="It sends itself a POSIX signal.")
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_the_threads_between_steps(monkeypatch):
    runs = itertools.count()
    graph, unary, tables = pairwise(12, complete(12), 3, np.random.default_rng(0))
    engine = contraction(graph, 11)  # 1,024 slices a row

    def collect(*_):
        if next(runs) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        return 0.0

    monkeypatch.setattr("mtgraph.inference.exact.contraction._Slice.log_partition", collect)
    signal.siginterrupt(signal.SIGINT, False)  # as polars leaves it: an untimed wait never wakes
    with pytest.raises(KeyboardInterrupt):
        mt.rows.map_threads(lambda row: engine.log_partition(row[None], tables), unary, 2)
    signal.siginterrupt(signal.SIGINT, True)
    assert next(runs) < 1024
