import _thread
import itertools
import threading

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import mtgraph as mt
from mtgraph.inference import FactorGraph, engine_for
from mtgraph.inference.approximate.modes import feasibility, program
from mtgraph.inference.approximate.modes.annealing import Annealing
from mtgraph.inference.approximate.modes.blocks import block_search
from mtgraph.inference.approximate.modes.costs import Costs
from mtgraph.inference.approximate.modes.cuts import cut_mode
from mtgraph.inference.approximate.modes.portfolio import BATCH, LONE, ModeSearch
from mtgraph.inference.approximate.modes.program import IntegerProgram
from tests.inference.oracle import Enumeration, complete, models, pairwise

BRIEF = LONE._replace(annealing=2**10, sweeps=2**10)


def grid(*shape):
    return list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(*shape)).edges)


def spin_glass(m, edges, n, coupling=2):
    graph, unary, tables = pairwise(m, edges, n, np.random.default_rng(0), coupling)
    return graph, unary, np.outer(tables[3::4], [1, -1, -1, 1]).ravel()


def colouring(edges, n_colours, clash=-np.inf):
    graph = FactorGraph([n_colours] * (np.max(edges) + 1), edges)
    tables = np.tile(np.where(np.eye(n_colours), clash, 0).ravel(), len(edges))
    return graph, np.zeros((1, graph.n_unary)), tables


def planted_clauses(m, n_clauses, seed):
    """Random 3-SAT that a hidden outcome satisfies, with random scores for the labels."""
    rng = np.random.default_rng(seed)
    hidden, scopes = rng.integers(2, size=m), [rng.permutation(m)[:3] for _ in range(n_clauses)]
    tables = np.zeros((n_clauses, 8))
    tables[range(n_clauses), hidden[scopes] @ [4, 2, 1] ^ rng.integers(1, 8, n_clauses)] = -np.inf
    return FactorGraph([2] * m, scopes), rng.normal(size=(1, 2 * m)), tables.ravel()


def assert_optimal(graph, unary, tables, codes):
    best = engine_for(graph, "exact").mode(unary, tables)[0]
    assert_allclose(graph.score(unary, tables, codes), graph.score(unary, tables, best), atol=1e-9)


@settings(max_examples=60)
@given(models(forbidden=(0.0, 0.15, 0.4), rows=(1, 3)))
def test_modes_and_possibility_equal_enumeration(model):
    graph, unary, tables = model
    truth = Enumeration(*model)
    for effort in BATCH, BRIEF:
        search = ModeSearch(graph, effort)
        codes = search.mode(unary, tables)[0]
        assert_allclose(graph.score(unary, tables, codes), truth.scores.max(axis=1), atol=1e-9)
        assert_array_equal(search.is_possible(unary, tables), truth.possible)


@settings(max_examples=60)
@given(models(rows=(1, 3)))
def test_annealing_alone_equals_enumeration(model):
    graph, unary, tables = model
    costs, annealing = Costs.of(graph, unary, np.atleast_2d(tables)), Annealing(graph)
    codes = annealing.search(costs, costs.cheapest_states(graph), 4096 * annealing.size)
    best = Enumeration(*model).scores.max(axis=1)
    assert_allclose(graph.score(unary, tables, codes), best, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1, 1000])
@pytest.mark.parametrize("forbidden", [None, -300, -np.inf, -1e30])
def test_dense_labels_get_their_mode_without_a_claim_of_proof(scale, forbidden):
    graph, unary, tables = pairwise(18, complete(18), 30, np.random.default_rng(0), 0.5)
    unary[::3, 4], unary[::4, 7] = -np.inf, -np.inf
    if forbidden:
        tables[[3, 21, 150, 303, 411]] = forbidden
    codes, proved = ModeSearch(graph).mode(scale * unary, scale * tables)
    assert not proved.any()
    assert_optimal(graph, unary, tables, codes)


@pytest.mark.parametrize("edges", [complete(60), grid(6, 10), [*complete(12), *grid(6, 10)] * 2])
def test_a_row_does_not_depend_on_its_batch(edges):
    graph, unary, tables = spin_glass(60, edges, 3)
    own = tables * np.c_[[9, 0.1, 1]]
    own[0, 3] = -np.inf
    search = ModeSearch(graph, BATCH._replace(annealing=8, sweeps=8))  # too little to be right
    for whole, alone in zip(search.mode(unary, own), search.mode(unary[2:], tables), strict=True):
        assert_array_equal(whole[2:], alone)


def test_graph_cuts_prove_attractive_rows_only():
    graph, unary, tables = pairwise(14, complete(14), 40, np.random.default_rng(0), 0.5)
    unary[:, 1::2] = 3 * unary[:, 1::2] - 2.5
    unary[::3, 4], unary[::4, 7], unary[::5, 9] = -np.inf, -np.inf, 1e12
    own = np.vstack([np.tile(np.abs(tables), (39, 1)), tables])
    codes, proved = cut_mode(graph, unary, own)
    assert proved.tolist() == [True] * 39 + [False]
    assert_array_equal(codes[:39], engine_for(graph).mode(unary, own)[0][:39])


def test_the_integer_program_proves_frustrated_loops():
    graph, unary, tables = spin_glass(28, grid(4, 7), 6)
    codes, proved = ModeSearch(graph).mode(unary, tables)
    assert proved.all()
    assert_optimal(graph, unary, tables, codes)


@pytest.mark.parametrize("seed", range(3))
def test_clauses_get_the_optimum_of_another_integer_program(seed):
    graph, unary, tables = planted_clauses(50, 205, seed)
    banned = np.array(np.unravel_index(tables.reshape(-1, 8).argmin(axis=1), (2, 2, 2))).T
    matrix = np.zeros((205, 50))
    np.put_along_axis(matrix, np.array(graph.scopes), 2 * banned - 1, axis=1)
    best = optimize.milp(
        unary[0, ::2] - unary[0, 1::2],
        integrality=1,
        bounds=(0, 1),
        constraints=optimize.LinearConstraint(matrix, ub=banned.sum(axis=1) - 1),
        options={"mip_rel_gap": 0},
    )
    codes = ModeSearch(graph, LONE._replace(annealing=2**14)).mode(unary, tables)[0]
    assert_allclose(graph.score(unary, tables, codes), unary[0, ::2].sum() - best.fun)


def test_blocks_move_a_wall_that_single_flips_cannot():
    graph, unary, _ = pairwise(400, grid(8, 50), 1, np.random.default_rng(0))
    tables = np.tile([5.0, 0, 0, 5], (1, len(graph.scopes)))
    unary[0, 1::2] = 0.1
    start = (np.arange(400) % 50 < 25).astype(np.intp)
    assert block_search(graph, unary, tables, start, 1e9, seed=0).all()


def test_constant_starts_find_the_best_of_several_agreements():
    rng, graph = np.random.default_rng(0), FactorGraph([8] * 30, complete(30))
    unary, tables = rng.normal(size=(5, 240)), np.tile(3 * np.eye(8).ravel(), 435)
    best = unary.reshape(5, 30, 8).sum(axis=1).argmax(axis=1)
    assert (ModeSearch(graph).mode(unary, tables)[0] == best[:, None]).all()


def test_the_queens_graph_is_coloured():
    squares = list(itertools.product(range(7), repeat=2))
    steps = np.abs(np.subtract(np.array(squares)[:, None], squares))
    attacks = np.triu((steps.min(axis=2) == 0) | (steps[..., 0] == steps[..., 1]), 1)
    graph, unary, tables = colouring(np.argwhere(attacks), 7, clash=-9.0)
    codes = ModeSearch(graph, LONE._replace(annealing=2**13)).mode(unary, tables)[0]
    assert graph.score(unary, tables, codes) == 0


def test_a_penalty_that_must_be_paid_is_not_called_a_proof():
    graph, unary, tables = colouring(complete(3), 2, clash=-1e9)
    tables[4:] *= 2
    search = ModeSearch(graph)
    assert search.is_possible(unary, tables).all()
    assert not search.mode(unary, tables)[1].any()


def parity_checks(m, seed):
    """Equations modulo 2 that few outcomes meet, and towards which local search has no slope."""
    rng = np.random.default_rng(seed)
    hidden, scopes = rng.integers(2, size=m), [rng.permutation(m)[:3] for _ in range(m)]
    parities = np.indices((2, 2, 2)).sum(axis=0) % 2
    return {tuple(s): np.where(parities == hidden[s].sum() % 2, 0, -np.inf) for s in scopes}


def test_an_allowed_outcome_is_found_where_local_search_fails(monkeypatch):
    monkeypatch.setattr(Annealing, "search", lambda self, costs, start, work: start)
    graph, unary, tables = planted_clauses(30, 130, seed=0)
    search = ModeSearch(graph)
    assert search.is_possible(unary, tables).all()
    assert graph.score(unary, tables, search.mode(unary, tables)[0]) > -np.inf


def test_a_model_is_refused_only_on_proof(monkeypatch):
    pigeons = dict.fromkeys(complete(3), np.where(np.eye(2), -np.inf, 0))
    with pytest.raises(ValueError, match="allow no outcome in row 0"):
        mt.FactorDistribution.from_scores(np.zeros((1, 3)), pigeons, "approximate")
    monkeypatch.setattr(feasibility, "_MAX_ENTRIES", 0)  # now nothing settles it
    p = mt.FactorDistribution.from_scores(np.zeros((1, 300)), parity_checks(300, 0), "approximate")
    _, graph, unary, tables, _ = p.potentials()
    assert not ModeSearch(graph).finds_outcome(unary[None], tables).any()


def test_a_wide_file_of_constraints_is_read_conditioned_and_solved(tmp_path):
    edges = [(a, b) for a, b in complete(60) if (a - b) % 3]  # three colours do, by number modulo 3
    clash = "9 " + " ".join(map(str, 1 - np.eye(3).ravel()))
    lines = ["MARKOV 60", "3 " * 60, str(len(edges)), *(f"2 {a} {b}" for a, b in edges)]
    (tmp_path / "m.uai").write_text("\n".join(lines + [clash] * len(edges)))
    p = mt.io.read_uai(tmp_path / "m.uai").condition({0: 2, 1: 0})
    assert_array_equal(p.mode()[0], [2, 0, 1] * 20)
    with pytest.raises(ValueError, match="impossible"):
        p.condition({3: 0})


def test_the_best_few_of_a_lone_model_take_few_long_searches(monkeypatch):
    _, unary, tables = pairwise(20, complete(20), 1, np.random.default_rng(0), 0.5)
    pairs = dict(zip(complete(20), tables.reshape(-1, 2, 2), strict=True))
    exact, efforts = mt.FactorDistribution.from_scores(unary[:, 1::2], pairs), []

    def mode(self, unary, tables, search=ModeSearch.mode):
        efforts.extend([self.effort] * len(unary))
        return search(ModeSearch(self.graph), unary, tables)

    monkeypatch.setattr(ModeSearch, "mode", mode)
    lone = mt.FactorDistribution.from_potentials(exact.potentials(), "approximate")
    assert_array_equal(lone.top_k(3)[0], exact.top_k(3)[0])
    assert efforts.count(LONE) < 10 < efforts.count(BATCH)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_does_not_wait_for_the_integer_program(monkeypatch):
    is_released, is_done = threading.Event(), threading.Event()

    def endless(*args, **options):
        _thread.interrupt_main()
        is_released.wait(30)
        is_done.set()

    monkeypatch.setattr(program.optimize, "milp", endless)
    with pytest.raises(KeyboardInterrupt):
        IntegerProgram(FactorGraph([2, 2], [(0, 1)]), 1).any_outcome(np.ones(8, bool))
    assert not is_done.is_set()
    is_released.set()
