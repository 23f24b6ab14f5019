"""Random small distributions of every kind, each with an oracle that was built apart from it."""

from functools import partial
from itertools import combinations

import networkx as nx
import numpy as np
from scipy import sparse

import mtgraph as mt
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kinds.chain import CompiledChain
from mtgraph.distributions.kinds.deferred import Deferred
from mtgraph.distributions.kinds.gates import hierarchy_kind
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.non_empty import exclude_empty
from mtgraph.distributions.kinds.sequential import Sequential
from mtgraph.distributions.kinds.table import Table
from mtgraph.distributions.kinds.tabulated import TabulatedNetwork
from mtgraph.distributions.label_tree import LabelTreeDistribution, LabelTrees
from mtgraph.distributions.tree_search import LabelForest
from mtgraph.rules.hierarchy_targets import space_with_hierarchy
from tests.distributions.networks import factors_of, joint, lazy, random_model
from tests.oracle import Oracle, all_outcomes

N_ROWS = 3


def mix(parts, weights):
    return mt.Distribution(Mixture([part.kind for part in parts], weights))


def factor(rng, m, scale=1.0):
    outcomes = all_outcomes([2] * m)
    unary = scale * rng.normal(size=(N_ROWS, m))
    scores, factors = unary @ outcomes.T, {}
    scopes = [s for size in (2, 3) for s in combinations(range(m), size) if rng.random() < 0.3]
    for scope in scopes:
        table = rng.normal(size=(N_ROWS, *[2] * len(scope)))
        if rng.random() < 0.3:
            table[(slice(None), 0, *[1] * (len(scope) - 1))] = -np.inf
        factors[scope] = table
        scores = scores + table[(slice(None), *outcomes[:, scope].T)]
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    oracle = Oracle([2] * m, weights, allowed=scores[0] > -np.inf)
    return mt.FactorDistribution.from_scores(unary, factors), oracle


def table(rng, m):
    weights = rng.dirichlet(np.ones(2**m), N_ROWS) * (rng.random(2**m) < 0.7)
    weights[:, [0, -1]] += 0.01
    oracle = Oracle([2] * m, weights)
    listed = rng.permutation(np.flatnonzero(weights.any(axis=0)))
    return mt.TableDistribution(oracle.outcomes[listed], oracle.joint[:, listed]), oracle


def network(kind, rng, m):
    factors, scores = random_model(rng, [2] * m, n_rows=N_ROWS)
    oracle = Oracle([2] * m, np.exp(joint(factors, scores)))
    return mt.Distribution(kind(factors, lazy(scores))), oracle


chain = partial(network, CompiledChain)


def forest(rng, m):
    edges = [(rng.integers(child), child) for child in range(1, m) if child != 3]
    factors = factors_of(TargetSpace.of_states([2] * m), edges, 2 * rng.normal(size=(m, m)))
    scores = rng.normal(size=(N_ROWS, m))
    oracle = Oracle([2] * m, np.exp(joint(factors, scores)))
    return mt.Distribution(TabulatedNetwork(factors, lazy(scores), "auto")), oracle


def deferred(rng, m):
    """As `AutoClassifier`'s: a list of sets beside a non-empty chain, from one set of scores."""
    factors, scores = random_model(rng, [2] * m, n_rows=N_ROWS)
    space, outcomes = factors.network.space, all_outcomes([2] * m)
    listed = rng.dirichlet([1, 1], N_ROWS)

    def build(parameters):
        rest = exclude_empty(CompiledChain(factors, lazy(parameters[:, :m])))
        sets = Table(space, outcomes[[0, -1]], parameters[:, m:])
        return Mixture([sets, rest], np.array([0.3, 0.7]))

    oracle = Oracle([2] * m, np.exp(joint(factors, scores))).where(outcomes.any(axis=1))
    oracle.joint *= 0.7
    oracle.joint[:, [0, -1]] += 0.3 * listed
    kind = Deferred(space, build, lazy(np.hstack([scores, listed])), work=m)
    return mt.Distribution(kind), oracle


def mixture(rng, m):
    parts, oracles = zip(factor(rng, m), table(rng, m), chain(rng, m), strict=True)
    weights = rng.dirichlet(np.ones(3))
    mixed = sum(weight * oracle.joint for weight, oracle in zip(weights, oracles, strict=True))
    return mix(parts, weights), Oracle([2] * m, mixed)


def gates(rng, m, exclusive=False, n_parents=1):
    """Each label takes its parents from those before it in a random order."""
    order, graph = rng.permutation(m).tolist(), nx.empty_graph(m, nx.DiGraph)
    for place in range(1, m):
        parents = rng.permutation(order[:place])[: n_parents * (place != 3)]
        graph.add_edges_from((parent, order[place]) for parent in parents.tolist())
    space = space_with_hierarchy(TargetSpace.of_states([2] * m), graph, exclusive=exclusive)
    logits, outcomes = rng.normal(size=(N_ROWS, m)) + 0.5, all_outcomes([2] * m)
    families = [[node for node in graph if not graph.pred[node]], *map(list, graph.adj.values())]
    forks = families if exclusive else [[label] for label in graph]
    weights = np.ones((N_ROWS, len(outcomes)))
    for labels in filter(None, forks):
        reached = outcomes[:, list(graph.pred[labels[0]])].all(axis=1)
        taken, odds = outcomes[:, labels], np.exp(logits[:, labels])
        weights *= taken.sum(axis=1) <= reached
        weights *= np.exp(logits[:, labels] @ taken.T) / (1 + odds.sum(axis=1)[:, None] * reached)
    return mt.Distribution(hierarchy_kind(space, logits)), Oracle([2] * m, weights)


def label_trees(rng, m, n_trees=1):
    """The oracle lists the states of all the gates, and adds up those that give the same labels."""
    parent = np.r_[-1, 0, 0, 1, 1, np.sort(np.r_[2, 3, 4, rng.integers(2, 5, m)][:m])]
    parent = parent if m > 2 else np.r_[-1, 0, [1] * m]
    labels, size = np.array([rng.permutation(m) for _ in range(n_trees)]), len(parent)
    logits = 1.5 * rng.normal(size=(N_ROWS, n_trees, size)) + 1
    slopes = sparse.csr_array(logits.reshape(N_ROWS, -1).astype(np.float32))
    forest = LabelForest(parent, labels, slopes, np.zeros(n_trees * size))
    opens, weights = all_outcomes([2] * (size - 1)), np.zeros((N_ROWS, 2**m))
    on = np.column_stack([np.ones(len(opens), int), opens])
    for node in range(1, size):
        on[:, node] *= on[:, parent[node]]
    for tree, own in enumerate(slopes.toarray().reshape(logits.shape).swapaxes(0, 1)):
        odds = np.exp(own[:, 1:].astype(float) @ opens.T)
        outcomes = on[:, -m:] @ 2 ** (m - 1 - labels[tree])
        np.add.at(weights.T, outcomes, odds.T / odds.sum(axis=1))
    kind = LabelTrees(TargetSpace.of_states([2] * m), forest, lazy(np.eye(N_ROWS)))
    return LabelTreeDistribution(kind), Oracle([2] * m, weights)


def latent_gates(rng, m):
    p, oracle = label_trees(rng, m)
    return mt.Distribution(p.kind.block()), oracle


def mixed_gates(rng, m):
    (first, one), (second, other) = (gates(np.random.default_rng(m), m) for _ in range(2))
    scores = rng.normal(size=(N_ROWS, m))
    tilted = other.where(np.exp(scores @ other.outcomes.T))
    one.joint = (one.joint + tilted.joint) / 2
    return mix([first, second.reweight(scores)[0]], np.full(2, 0.5)), one


def conditioned(kind):
    def build(rng, m):
        p, oracle = kind(rng, m)
        return p.condition({0: 1}), oracle.subject_to(oracle.outcomes[:, 0] == 1)

    return build


def non_empty(kind):
    def build(rng, m):
        p, oracle = kind(rng, m)
        return p.non_empty(), oracle.subject_to(oracle.outcomes.any(axis=1))

    return build


def with_rules(kind):
    def build(rng, m):
        p, oracle = kind(rng, m)
        y, rules = oracle.outcomes, [mt.rules.at_most(3), mt.rules.at_least(1)]
        obeys = np.isin(y.sum(axis=1), [1, 2, 3])
        if m > 2:
            rules.append(mt.rules.excludes(1, [0, 2]))
            obeys &= y[:, 1] * (y[:, 0] + y[:, 2]) == 0
        return p.subject_to(rules), oracle.subject_to(obeys)

    return build


def nearly_empty(rng, m):
    unary = rng.normal(size=(N_ROWS, m)) - [[0], [20], [60]]
    weights = np.exp(unary @ all_outcomes([2] * m).T)
    return mt.FactorDistribution.from_scores(unary), Oracle([2] * m, weights)


KINDS = {
    "factor": factor,
    "table": table,
    "chain": chain,
    "sequential": partial(network, Sequential),
    "tabulated network": partial(network, partial(TabulatedNetwork, inference="auto")),
    "tabulated forest": forest,
    "deferred": deferred,
    "conditioned deferred": conditioned(deferred),
    "mixture": mixture,
    "conditioned chain": conditioned(chain),
    "conditioned mixture": conditioned(mixture),
    "tree": gates,
    "DAG": partial(gates, n_parents=2),
    "one path": partial(gates, exclusive=True),
    "label tree": label_trees,
    "latent gates": latent_gates,
    "label trees": partial(label_trees, n_trees=2),
    "conditioned label tree": conditioned(label_trees),
    "non-empty label tree": non_empty(label_trees),
    "mixed trees": mixed_gates,
    "conditioned DAG": conditioned(partial(gates, n_parents=2)),
    "non-empty tree": non_empty(gates),
    "non-empty path": non_empty(partial(gates, exclusive=True)),
    "non-empty factor": non_empty(factor),
    "non-empty mixture": non_empty(mixture),
    "non-empty against the odds": non_empty(nearly_empty),
    "factor with rules": with_rules(factor),
    "chain with rules": with_rules(chain),
    "label tree with rules": with_rules(latent_gates),
    "deferred with rules": with_rules(deferred),
}
