"""Every default on a million rows of 10 features and 10 targets, on one thread.

Each fit has a process of its own. The detail gives that process's peak resident memory, data
included, and the loss on 10,000 new rows.
"""

from functools import partial

import numpy as np

import mtgraph as mt
from benchmarks.harness import Figure, in_own_process, timed
from benchmarks.scaling import tree_problem

N_ROWS, N_NEW, SIZE = 1_000_000, 10_000, 10

CLASSIFIERS = [
    *("BinaryRelevance", "BayesNet", "ClassifierChain", "CRF", "StructuredSVM", "LabelTree"),
    *("Hierarchy", "LabelPowerset", "JointForest", "BernoulliMixture", "ExactFPlugin"),
    *("LatentFactors", "Stacking", "CompressedSensing", "AutoClassifier"),
    *("Ensemble", "TunedThresholds", "Constrained", "Guaranteed"),
]
REGRESSORS = [
    *("JointRidge", "JamesStein", "MeanRegularized", "CurdsAndWhey", "ReducedRank", "Ficyreg"),
    *("GaussianCRF", "KernelDependency", "KroneckerRidge", "TwoStepRidge", "MatrixCompletion"),
    "AutoRegressor",
]
LOSSES = {
    **dict.fromkeys(CLASSIFIERS, "hamming"),
    **dict.fromkeys(["ExactFPlugin", "TunedThresholds"], "f1"),
    **dict.fromkeys(["WeightedBinaryRelevance", "PairwiseRanker"], "rank"),
    **dict.fromkeys(REGRESSORS, "squared"),
    "LabelRanker": "kendall",
    "dependence": None,
    "compare": None,
}


def simulate(name):
    """A tree, X, and the labels, numbers or rankings that suit the job."""
    (tree, X, Y), rng = tree_problem(N_ROWS + N_NEW, SIZE, SIZE), np.random.default_rng(1)
    if LOSSES[name] in ("squared", "kendall"):
        noise = rng.normal(size=Y.shape) + rng.normal(size=(len(Y), 1))
        Y = X @ rng.normal(size=(SIZE, SIZE)) + noise
    return tree, X, Y.argsort(axis=1).argsort(axis=1) + 1 if name == "LabelRanker" else Y


def job_of(name, tree):
    """A function of X and Y, with only the arguments that have no default."""
    job = getattr(mt, name)
    match name:
        case "dependence":
            return job
        case "compare":
            return partial(job, {"tree": mt.BayesNet()})
        case "MatrixCompletion":
            return lambda X, Y: job().fit(Y, row_features=X)
        case "Hierarchy":
            return job(tree).fit
        case "Constrained":
            return job(mt.BinaryRelevance(), [mt.rules.at_most(SIZE)]).fit
        case "Guaranteed":
            return job(mt.BinaryRelevance(), recall=0.9).fit
    return job().fit


def run(name, n_rows=N_ROWS):
    """The seconds that the job takes, and its loss if it predicts new rows."""
    tree, X, Y = simulate(name)
    job = job_of(name, tree)
    job(X[:300], Y[:300])  # loads the kernels
    seconds, model = timed(partial(job, X[:n_rows], Y[:n_rows]), repeats=1)
    if LOSSES[name] is None or name in ("Hierarchy", "MatrixCompletion"):
        return seconds, ""
    loss = mt.losses.get(LOSSES[name])(Y[N_ROWS:], model.predict(X[N_ROWS:]))
    return seconds, f"; {LOSSES[name]} loss {loss:.4f}"


def figures():
    for name in LOSSES:
        peak, (seconds, loss) = in_own_process(run, name)
        detail = f"{peak / 2**30:.1f} GiB{loss}"
        yield Figure(f"{name}, a million rows", seconds, "s", at_most=300, detail=detail)
