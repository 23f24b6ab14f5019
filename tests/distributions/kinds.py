"""Random small distributions of every kind, each with an oracle that was built apart from it."""

from itertools import combinations

import numpy as np

import mtgraph as mt
from mtgraph.distributions.mixture import mix
from tests.oracle import Oracle, all_outcomes

N_ROWS = 3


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
    return mt.FactorDistribution.from_scores(unary, factors), Oracle([2] * m, weights)


def table(rng, m):
    weights = rng.dirichlet(np.ones(2**m), N_ROWS) * (rng.random(2**m) < 0.7)
    weights[:, [0, -1]] += 0.01
    oracle = Oracle([2] * m, weights)
    listed = rng.permutation(np.flatnonzero(weights.any(axis=0)))
    return mt.TableDistribution(oracle.outcomes[listed], oracle.joint[:, listed]), oracle


def chain(rng, m):
    X, Y = rng.normal(size=(40, 2)), rng.integers(2, size=(40, m))
    p = mt.ClassifierChain(order=rng.permutation(m).tolist(), alpha=0.3).fit(X, Y)
    p = p.predict_distribution(X[:N_ROWS])
    # The chain's own tests check log_prob against its regressions.
    log_probs = [p.log_prob(outcome[None]) for outcome in all_outcomes([2] * m)]
    return p, Oracle([2] * m, np.exp(np.transpose(log_probs)))


def mixture(rng, m):
    parts, oracles = zip(factor(rng, m), table(rng, m), chain(rng, m), strict=True)
    weights = rng.dirichlet(np.ones(3))
    joint = sum(weight * oracle.joint for weight, oracle in zip(weights, oracles, strict=True))
    return mix(parts, weights), Oracle([2] * m, joint)


def conditioned(kind):
    def build(rng, m):
        p, oracle = kind(rng, m)
        return p.condition({0: 1}), oracle.where(oracle.outcomes[:, 0] == 1)

    return build


def non_empty(kind):
    def build(rng, m):
        p, oracle = kind(rng, m)
        return p.non_empty(), oracle.where(oracle.outcomes.any(axis=1))

    return build


def nearly_empty(rng, m):
    unary = rng.normal(size=(N_ROWS, m)) - [[0], [20], [60]]
    weights = np.exp(unary @ all_outcomes([2] * m).T)
    return mt.FactorDistribution.from_scores(unary), Oracle([2] * m, weights)


KINDS = {
    "factor": factor,
    "table": table,
    "chain": chain,
    "mixture": mixture,
    "conditioned chain": conditioned(chain),
    "conditioned mixture": conditioned(mixture),
    "non-empty factor": non_empty(factor),
    "non-empty mixture": non_empty(mixture),
    "non-empty against the odds": non_empty(nearly_empty),
}
