"""Decisions under rules, for 1,000 rows of 200 independent labels.

At most 5 are on, exactly one in each of two groups of 10, and 40 labels each imply another.
Then the time a row for models that have latent variables, on public data.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, duration, speedup, timed
from mtgraph.inference.exact.circuit import circuit_for

N_ROWS, N_LABELS = 1000, 200


def problem():
    """Logits, the rules, and the same written out for scipy."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(N_LABELS)[:20].reshape(2, 10)
    pairs = [rng.choice(N_LABELS, 2, replace=False) for _ in range(40)]
    rules = [mt.rules.at_most(5), *map(mt.rules.exactly_one, groups)]
    rules += [mt.rules.implies(*pair) for pair in pairs]
    labels = np.eye(N_LABELS)
    constraints = [
        LinearConstraint(np.ones(N_LABELS), ub=5),
        LinearConstraint(labels[groups].sum(axis=1), 1, 1),
        LinearConstraint([labels[first] - labels[second] for first, second in pairs], ub=0),
    ]
    return rng.normal(-4, 2, (N_ROWS, N_LABELS)), rules, constraints


def figures():
    logits, rules, constraints = problem()

    def free():
        return mt.FactorDistribution.from_scores(logits, n_jobs=1)

    def under_rules(loss):
        circuit_for.cache_clear()  # compiling the rules counts
        return free().subject_to(rules).decode(loss)

    def by_milp():
        options = {"integrality": 1, "bounds": Bounds(0, 1), "constraints": constraints}
        return np.round([milp(-row, **options).x for row in logits])

    p = free().subject_to(rules)
    assert p.is_exact("f1")
    assert p.is_exact("mode")
    free().decode("f1")  # compile the kernels

    without, (within, H) = timed(lambda: free().decode("f1"))[0], timed(lambda: under_rules("f1"))
    detail = f"{duration(within)} against {duration(without)}"
    job = "exact F1 decisions, with rules over without"
    yield Figure(job, within / without, "x", at_most=10, detail=detail)

    (ours, modes), (theirs, solved) = timed(lambda: under_rules("subset")), timed(by_milp, 1)
    yield speedup("the mode under rules", ours, "scipy's milp, row by row", theirs, at_least=20)
    worse = np.vecdot(logits, solved - modes) > 1e-9
    yield Figure("modes that are worse than milp's", worse.sum(), at_most=0)
    broken = ~mt.rules.holds(rules, np.vstack([H, modes]))
    yield Figure("decisions that break a rule", broken.sum(), at_most=0)
    yield from with_latent_variables()


def with_latent_variables(n_rows=20):
    for model, name, most in (
        (mt.LatentFactors, "norberg_birds", 40),
        (mt.LabelTree, "citeulike", 8),
    ):
        split, rules = load(name), [mt.rules.at_most(most), mt.rules.excludes(1, 2)]
        p = model(n_jobs=1).fit(split.X, split.Y).predict_distribution(split.X_test[:n_rows])
        p = p.subject_to(rules)
        p[:1].marginals()  # compile the rules and the kernels
        job = f"marginals under rules, {model.__name__} on {name}, a row"
        detail = f"at most {most} on, and one exclusion; the largest error is {p.error().max():.3f}"
        yield Figure(job, timed(p.marginals)[0] / n_rows * 1e3, "ms", detail=detail)
