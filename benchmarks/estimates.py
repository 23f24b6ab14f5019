"""Estimates: whether their stated errors hold, and their speed beside an earlier release's."""

import tempfile
import warnings

import networkx as nx
import numpy as np
from scipy.special import expit

import mtgraph as mt
from benchmarks import data, estimate_jobs
from benchmarks.harness import Figure, speedup
from benchmarks.release import RELEASE, run_in_release

# The mean and the standard deviation of a coupling, times the root of the number of neighbours.
COUPLINGS = {"weak": (0, 1), "strong": (0, 8), "frustrated": (-6, 1), "attractive": (4, 1)}


def figures():
    yield from graph_coverage()
    yield from chain_coverage()
    yield from half_known()
    if RELEASE:
        yield from chain_speed()
        yield from complete_graph()


def coverage(job, pairs, query):
    """From pairs of an estimated and an exact distribution. Refused rows count with the rest."""
    held, stated = [], []
    for estimated, exact in pairs:
        with warnings.catch_warnings(action="ignore", category=mt.ApproximationWarning):
            gaps = np.abs(getattr(estimated, query)() - getattr(exact, query)())
        stated.append(estimated.error(query))
        held.append(gaps.reshape(len(gaps), -1).max(axis=1) <= stated[-1] + 1e-9)
    detail = f"median stated {np.median(stated):.3f}, largest {np.max(stated):.3f}"
    job = f"rows within their stated error: {query}, {job}"
    return Figure(job, np.mean(held), at_least=0.95, detail=detail)


def loopy_pair(graph, mean, deviation, seed, n_rows=12):
    rng, graph = np.random.default_rng(seed), nx.convert_node_labels_to_integers(graph)
    scale = np.sqrt(len(graph) / (2 * graph.number_of_edges()))
    # Centred tables pull no label on by themselves, so that attraction makes two modes.
    spins = np.array([[1, -1], [-1, 1]]) / 4
    factors = {edge: spins * scale * rng.normal(mean, deviation) for edge in graph.edges}
    logits = rng.normal(size=(n_rows, len(graph))) * np.geomspace(0.1, 2, n_rows)[:, None]
    build = mt.FactorDistribution.from_scores
    return build(logits, factors, "approximate", 1), build(logits, factors, "exact", 1)


def graph_coverage():
    graphs = nx.grid_2d_graph(5, 5), nx.complete_graph(16), nx.random_regular_graph(4, 22, seed=0)
    for name, coupling in COUPLINGS.items():
        pairs = [loopy_pair(graph, *coupling, seed) for graph in graphs for seed in range(2)]
        for query in "marginals", "log_partition":
            yield coverage(f"{name} loopy graphs", pairs, query)


def chain_pair(mean, deviation, seed, m=18, n_rows=24):
    """A chain fitted to draws from one. In two rows of three, some of the last labels are known."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(1000, 3)), np.zeros((1000, m), int)
    effects = rng.normal(mean, deviation, (m, m)) / np.sqrt(m)
    for j in range(m):
        logits = X @ rng.normal(size=3) + (Y[:, :j] - 0.5) @ effects[:j, j]
        Y[:, j] = rng.random(len(X)) < expit(logits)
    n_known = np.resize([0, 2, 8], n_rows)[:, None]
    evidence = np.where(np.arange(m) >= m - n_known, Y[-n_rows:], np.nan)
    model = mt.ClassifierChain(alpha=0.1, n_jobs=1).fit(X, Y)
    return [
        model.set_params(inference=inference).predict_distribution(X[:n_rows]).condition(evidence)
        for inference in ("approximate", "exact")
    ]


def chain_coverage():
    for name, coupling in COUPLINGS.items():
        pairs = [chain_pair(*coupling, seed) for seed in range(3)]
        for query in "marginals", "entropy":
            yield coverage(f"{name} chains", pairs, query)


def half_known(n_rows=60):
    split = data.load("cal500")
    model, X = mt.ClassifierChain(n_jobs=1).fit(split.X, split.Y), split.X_test[:n_rows]
    evidence = np.array(split.Y_test[:n_rows], float)
    evidence[:, : evidence.shape[1] // 2] = np.nan
    p = model.predict_distribution(X).condition(evidence)
    is_answered = p.error() <= 0.05
    block = p.kind.block()
    expected = long_gibbs(block.scores(), block.chain.effects, evidence)
    gaps = np.abs(p[is_answered].marginals() - expected[is_answered]).max(axis=1)
    bad = (np.sum(gaps > 0.1) + np.sum(~is_answered)) / len(X)
    detail = f"{np.sum(~is_answered)} of {len(X)} refused; the largest error is {gaps.max():.3f}"
    yield Figure("cal500, half known: rows off by 0.1", bad, at_most=0.02, detail=detail)


def long_gibbs(scores, effects, evidence, n_chains=4, n_sweeps=1500):
    """The reference: plain Gibbs sampling, which shares nothing with the library's."""
    import numba

    @numba.njit(fastmath=True)
    def run(scores, y, free, rng):
        logits, total = scores + y @ effects, np.zeros(len(y))
        for sweep in range(n_sweeps + 100):
            for i in free:
                step, ratio = 1 - 2 * y[i], 1.0
                change = step * logits[i]
                for j in range(i + 1, len(y)):
                    odds = np.exp(logits[j])
                    ratio *= (1 + odds) / (1 + odds * np.exp(step * effects[i, j]))
                    change += y[j] * step * effects[i, j]
                if rng.random() < 1 / (1 + np.exp(-change) / ratio):
                    y[i] += step
                    logits += step * effects[i]
            total += y * (sweep >= 100)
        return total / n_sweeps

    def marginals(row, known):
        free = np.flatnonzero(np.isnan(known))
        runs = [run(row, np.nan_to_num(known), free, rng) for _ in range(n_chains)]
        return np.mean(runs, axis=0)

    rng = np.random.default_rng(0)
    return np.array(list(map(marginals, scores, evidence)))


def in_release(job, inputs):
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/input.npz", f"{folder}/output.npz"]
        np.savez(files[0], **inputs)
        run_in_release(estimate_jobs.__file__, job, *files)
        return dict(np.load(files[1]))


def chain_speed(n_rows=1000, n_checked=100):
    split = data.load("cal500")
    rows = np.resize(np.arange(len(split.X_test)), n_rows)
    for m in 20, 35, 50:
        inputs = {"X": split.X, "Y": split.Y[:, :m].astype(int), "X_test": split.X_test[rows]}
        ours, theirs = estimate_jobs.run("chain", inputs), in_release("chain", inputs)
        p = estimate_jobs.fitted_chain(**inputs)[:n_checked]
        # The reference has 64 times the draws, and other ones.
        reference = mt.Distribution(p.kind.replace(seed=1).with_effort(3), n_jobs=1)
        for query in "marginals", "entropy", "f1", "jaccard":
            job, seconds = f"{query}, chain of {m}", f"{query}_seconds"
            yield speedup(job, ours[seconds], "the release", theirs[seconds], 3)
            mine, earlier = mean_errors(reference, query, ours[query], theirs[query])
            yield Figure(
                f"{job}: mean error", mine, at_most=earlier, detail="the release's bounds it"
            )


def mean_errors(reference, query, *answers):
    """For a loss, that is the expected loss."""
    answers = [answer[: len(reference)] for answer in answers]
    if query in ("f1", "jaccard"):
        return [reference.risk(H, query).mean() for H in answers]
    expected = getattr(reference, query)()
    return [np.abs(answer - expected).mean() for answer in answers]


def complete_graph(m=200, n_rows=1000):
    rng = np.random.default_rng(0)
    couplings = 0.5 * rng.normal(size=m * (m - 1) // 2)
    inputs = {"couplings": couplings, "logits": rng.normal(size=(n_rows, m))}
    both = estimate_jobs.run("complete_graph", inputs), in_release("complete_graph", inputs)
    ours, theirs = (found["marginals_seconds"] + found["mode_seconds"] for found in both)
    job = f"marginals and modes, complete graph of {m}, {n_rows:,} rows"
    yield speedup(job, ours, "the release", theirs, 2)
