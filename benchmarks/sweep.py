"""Every public model, query, decoder, reader and command, on simulated input of several shapes.

A figure is how many times faster we are than the job named in its detail. Where that says
"baseline", no peer does the same job: it is a yardstick, and there is no target. Shapes are rows x
features x targets.
"""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain

import mtgraph as mt
from benchmarks.harness import Figure, duration, peak_memory, timed
from benchmarks.scaling import tree_problem
from mtgraph.cli import main


def measure(job):
    """Seconds, and a text of them and the peak memory. The traced run also compiles kernels."""
    peak = peak_memory(job)[0]
    seconds = timed(job, repeats=20, budget=0.2)[0]
    return seconds, f"{duration(seconds)}, {peak / 2**20:,.1f} MiB"


def versus(title, job, name, theirs):
    """`theirs` is a job, or what `measure` gave for one."""
    (ours, our_text), (their_time, their_text) = (
        measure(job),
        measure(theirs) if callable(theirs) else theirs,
    )
    target = None if name.startswith("baseline") else 1
    return Figure(title, their_time / ours, "x", target, detail=f"{our_text}; {name} {their_text}")


def one_vs_rest():
    return OneVsRestClassifier(LogisticRegression())


def shapes():
    """The core models at a fixed penalty, in each form of input."""
    for n, d, m in [(200, 10, 5), (1_000_000, 10, 5), (1000, 20, 5000)]:
        graph, X, Y = tree_problem(n, m, d)
        Y = Y.astype(int)
        forms = {"array": (X, Y), "frame": (pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y))}
        forms["sparse"] = sparse.csr_array(X * (np.abs(X) > 1)), sparse.csr_array(Y)
        for form, (X, Y) in forms.items() if m < 5000 else [("array", forms["array"])]:
            shape, peer = f"{form} {n:,} x {d} x {m:,}", one_vs_rest()
            theirs = {"fit": measure(partial(peer.fit, X, Y))}
            inputs = {"predict_proba": X} | (
                {"predict_proba of one row": X[:1]} if n < 10**6 else {}
            )
            theirs |= {
                job: measure(partial(peer.predict_proba, rows)) for job, rows in inputs.items()
            }
            for model, name in [
                (mt.BinaryRelevance(alpha=1), "one-vs-rest"),
                *(
                    [(mt.BayesNet(graph, alpha=1), "baseline one-vs-rest")]
                    if form == "array"
                    else []
                ),
            ]:
                jobs = {"fit": partial(model.fit, X, Y)}
                jobs |= {job: partial(model.predict_proba, rows) for job, rows in inputs.items()}
                for job, call in jobs.items():
                    yield versus(f"{type(model).__name__} {job}, {shape}", call, name, theirs[job])


def models():
    """Every model with its defaults, so with its search for penalties."""
    for n, d, m in [(200, 10, 5), (5000, 30, 20)]:
        graph, X, Y = tree_problem(n, m, d)
        Y, rng = Y.astype(int), np.random.default_rng(0)
        reals = X @ rng.normal(size=(d, m)) + rng.normal(size=(n, m)) + rng.normal(size=(n, 1))
        ranks = reals.argsort(axis=1).argsort(axis=1) + 1
        tuned = OneVsRestClassifier(LogisticRegressionCV())
        peers = {
            "tuned one-vs-rest": (tuned, Y),
            "tuned chain": (ClassifierChain(LogisticRegressionCV()), Y),
            "RidgeCV": (RidgeCV(np.logspace(-3, 3, 13), alpha_per_target=True), reals),
            "extra trees": (ExtraTreesClassifier(300), Y),
        }
        theirs = {
            name: (measure(partial(peer.fit, X, y)), measure(partial(peer.predict, X)))
            for name, (peer, y) in peers.items()
        }
        classifiers = "BayesNet CRF StructuredSVM LabelPowerset BernoulliMixture Ensemble ExactFPlugin TunedThresholds Stacking KernelDependency CompressedSensing WeightedBinaryRelevance PairwiseRanker"
        regressors = "JamesStein MeanRegularized CurdsAndWhey ReducedRank Ficyreg GaussianCRF"
        for model, y, name in [
            (mt.BinaryRelevance(), Y, "tuned one-vs-rest"),
            (mt.ClassifierChain(loss="subset"), Y, "tuned chain"),
            (mt.JointRidge(), reals, "RidgeCV"),
            (mt.Hierarchy(graph), Y, "baseline tuned one-vs-rest"),
            (mt.LabelRanker(), ranks, "baseline tuned one-vs-rest"),
            *(
                (getattr(mt, name)(), Y, "baseline tuned one-vs-rest")
                for name in classifiers.split()
            ),
            *((getattr(mt, name)(), reals, "baseline RidgeCV") for name in regressors.split()),
            *(
                (model(), Y, "baseline extra trees")
                for model in (mt.JointForest, mt.AutoClassifier)
            ),
            (mt.AutoRegressor(), reals, "baseline extra trees"),
        ]:
            fit, predict = theirs[name.removeprefix("baseline ")]
            title = f"{type(model).__name__} %s, {n:,} x {d} x {m}"
            yield versus(title % "fit", partial(model.fit, X, y), name, fit)
            yield versus(title % "predict", partial(model.predict, X), name, predict)
        Z, gappy = reals[:d].T, np.where(rng.random(reals.shape) < 0.3, np.nan, reals)
        for model, fit in [
            *(
                (model, partial(model.fit, X, reals, column_features=Z))
                for model in (mt.KroneckerRidge(), mt.TwoStepRidge())
            ),
            (model := mt.MatrixCompletion(), partial(model.fit, gappy)),
        ]:
            title = f"{type(model).__name__} fit, {n:,} x {d} x {m}"
            yield versus(title, fit, "baseline RidgeCV", theirs["RidgeCV"][0])


def queries():
    """Each query on 1,000 rows, for a tree and for a chain that is too long to enumerate."""
    graph, X, Y = tree_problem(1000, 30)
    baseline = measure(partial(one_vs_rest().fit(X, Y).predict_proba, X))
    for kind, model in [("tree", mt.BayesNet(graph)), ("chain", mt.ClassifierChain())]:
        p = model.fit(X, Y).predict_distribution(X)
        calls = {
            name: getattr(p, name)
            for name in [
                "marginals",
                "mean",
                "mode",
                "entropy",
                "covariance",
                "count_probabilities",
            ]
        }
        calls |= {
            "marginal of three": partial(p.marginal, 0, 7, 20),
            "probability": partial(p.probability, {0: 1, 7: 0}),
            "quantile": partial(p.quantile, 0.9),
            "top_k(5)": partial(p.top_k, 5),
            "top_labels(5)": partial(p.top_labels, 5),
            "sample(100)": partial(p.sample, 100),
            "log_prob": partial(p.log_prob, Y),
            "condition, marginals": lambda p=p: p.condition({7: 1}).marginals(),
            "non_empty, marginals": lambda p=p: p.non_empty().marginals(),
            "regret for F1": partial(p.regret, Y, "f1"),
        }
        calls |= {
            f"decode {loss}": partial(p.decode, loss)
            for loss in ("hamming", "f1", "jaccard", "rank")
        }
        for name, call in calls.items():
            yield versus(
                f"{name}, {kind} of 30, 1,000 rows",
                call,
                "baseline one-vs-rest predict_proba",
                baseline,
            )


def losses():
    rng = np.random.default_rng(0)
    Y, H = (rng.random((2, 20_000, 50)) < 0.2).astype(int)
    scores = rng.random(Y.shape)
    for name, decisions, peer in [
        ("hamming", H, metrics.hamming_loss),
        ("subset", H, metrics.zero_one_loss),
        ("f1", H, partial(metrics.f1_score, average="samples")),
        ("jaccard", H, partial(metrics.jaccard_score, average="samples")),
        ("rank", scores, metrics.label_ranking_loss),
        ("squared", scores, metrics.mean_squared_error),
    ]:
        ours = partial(mt.losses.get(name), Y, decisions)
        yield versus(
            f"{name} metric, 20,000 x 50", ours, "scikit-learn", partial(peer, Y, decisions)
        )


def files():
    _, X, Y = tree_problem(50_000, 10)
    table = pd.DataFrame(X).add_prefix("x").round(4).join(pd.DataFrame(Y).add_prefix("y"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table.to_csv("t.csv", index=False)
        table.to_parquet("t.parquet")
        table[:5000].to_excel("t.xlsx", index=False)
        for name, peer in [
            ("t.csv", pd.read_csv),
            ("t.parquet", pd.read_parquet),
            ("t.xlsx", pd.read_excel),
        ]:
            title = f"read {Path(name).suffix}, {len(peer(name)):,} x 30"
            yield versus(title, partial(mt.read, name, -10), "pandas", partial(peer, name))
        baseline = measure(partial(pd.read_csv, "t.csv"))
        for line in [
            "fit t.csv --targets -10 --graph tree -o m.mtg",
            "predict m.mtg t.csv",
            "predict m.mtg t.csv --marginals",
            "sample m.mtg t.csv",
            "show m.mtg",
            "compare t.csv --targets -10 --graph tree --cv 2",
        ]:
            yield versus(
                f"mtgraph {line}, once started",
                partial(quietly, line),
                "baseline pandas.read_csv",
                baseline,
            )


def quietly(line):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(line.split()) == 0


def figures():
    warnings.filterwarnings("ignore", module="sklearn")
    for part in (shapes, models, queries, losses, files):
        yield from part()
