"""Every public model, query, decoder, reader and command, on simulated input of several shapes.

A figure is how many times faster we are than the job named in its detail. Where that says
"baseline", no peer does the same job: it is a yardstick, and there is no target. Shapes are rows x
features x targets. Memory is the peak in numpy and Python objects, so Arrow's buffers do not count;
it is left out for peers that take over a second.
"""

import contextlib
import io
import tempfile
import warnings
from functools import partial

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

CLASSIFIERS = [
    *(mt.ClassifierChain, mt.BayesNet, mt.CRF, mt.StructuredSVM, mt.LabelPowerset, mt.Ensemble),
    *(mt.BernoulliMixture, mt.ExactFPlugin, mt.TunedThresholds, mt.Stacking, mt.KernelDependency),
    *(mt.CompressedSensing, mt.WeightedBinaryRelevance, mt.PairwiseRanker),
]
REGRESSORS = [
    *(mt.JamesStein, mt.MeanRegularized, mt.CurdsAndWhey, mt.ReducedRank, mt.Ficyreg),
    mt.GaussianCRF,
]


def figures():
    warnings.filterwarnings("ignore", module="sklearn")
    for part in (shapes, models, queries, losses, files, commands, tools):
        yield from part()


def ours(job):
    """Seconds, and a text of them and the peak memory. The traced run also loads the kernels."""
    peak = peak_memory(job)[0]
    seconds = timed(job, repeats=3, budget=1)[0]
    seconds = timed(job, repeats=30, budget=0.1)[0] if seconds < 0.02 else seconds
    return seconds, f"{duration(seconds)}, {peak / 2**20:,.1f} MiB"


def peer(name, job):
    """`ours` for a peer, which runs only once if it is slow."""
    seconds = timed(job, repeats=1)[0]
    seconds, text = ours(job) if seconds < 1 else (seconds, duration(seconds))
    return seconds, f"{name} {text}"


def baseline(measured):
    return measured[0], f"baseline {measured[1]}"


def versus(title, job, measured):
    (our_time, our_text), (their_time, their_text) = ours(job), measured
    target = None if their_text.startswith("baseline") else 1
    return Figure(title, their_time / our_time, "x", target, detail=f"{our_text}; {their_text}")


def one_vs_rest():
    return OneVsRestClassifier(LogisticRegression())


def shapes():
    """The core models at a fixed penalty, in each form of input."""
    for n, d, m in [(200, 10, 5), (1_000_000, 10, 5), (1000, 20, 5000)]:
        graph, X, Y = tree_problem(n, m, d)
        forms = {"array": (X, Y)}
        if m < 5000:
            forms["frame"] = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y)
            forms["sparse"] = sparse.csr_array(X * (np.abs(X) > 1)), sparse.csr_array(Y)
        for form, data in forms.items():
            yield from core_models(f"{form} {n:,} x {d} x {m:,}", graph, *data)


def core_models(shape, graph, X, Y):
    def jobs(model):
        yield "fit", partial(model.fit, X, Y)
        yield "predict_proba", partial(model.predict_proba, X)
        if X.shape[0] < 10**6:
            yield "predict_proba of one row", partial(model.predict_proba, X[:1])

    theirs = {name: peer("one-vs-rest", job) for name, job in jobs(one_vs_rest())}
    for name, job in jobs(mt.BinaryRelevance(alpha=1)):
        yield versus(f"BinaryRelevance {name}, {shape}", job, theirs[name])
    for model in (mt.BayesNet, mt.CRF) if shape.startswith("array") else ():
        for name, job in jobs(model(graph, alpha=1)):
            yield versus(f"{model.__name__} {name}, {shape}", job, baseline(theirs[name]))


def models():
    """Every model with its defaults, so with its search for penalties."""
    for shape in [(200, 10, 5), (2000, 30, 20)]:
        yield from default_models(*shape)


def default_models(n, d, m):
    (graph, X, Y), rng = tree_problem(n, m, d), np.random.default_rng(0)
    reals = X @ rng.normal(size=(d, m)) + rng.normal(size=(n, m)) + rng.normal(size=(n, 1))

    def fit_and_predict(name, model, y):
        return peer(name, partial(model.fit, X, y)), peer(name, partial(model.predict, X))

    separate = fit_and_predict("tuned one-vs-rest", OneVsRestClassifier(LogisticRegressionCV()), Y)
    chain = fit_and_predict("tuned chain", ClassifierChain(LogisticRegressionCV()), Y)
    ridge = fit_and_predict(
        "RidgeCV", RidgeCV(np.logspace(-3, 3, 13), alpha_per_target=True), reals
    )
    trees = fit_and_predict("extra trees", ExtraTreesClassifier(300), Y)
    cases = [
        (mt.BinaryRelevance(), Y, separate),
        (mt.ClassifierChain(loss="subset"), Y, (chain[0], baseline(chain[1]))),  # theirs is greedy
        (mt.JointRidge(), reals, ridge),
    ]
    for group, y, yardsticks in [
        ([*CLASSIFIERS, partial(mt.Hierarchy, graph)], Y, separate),
        ([mt.LabelRanker], reals.argsort(axis=1).argsort(axis=1) + 1, separate),
        (REGRESSORS, reals, ridge),
        ([mt.JointForest, mt.AutoClassifier], Y, trees),
        ([mt.AutoRegressor], reals, trees),
    ]:
        cases += [(model(), y, map(baseline, yardsticks)) for model in group]
    for model, y, (fit, predict) in cases:
        name = "Hierarchy" if isinstance(model, mt.Hierarchy) else repr(model).removesuffix("()")
        yield versus(f"{name} fit, {n:,} x {d} x {m}", partial(model.fit, X, y), fit)
        yield versus(f"{name} predict, {n:,} x {d} x {m}", partial(model.predict, X), predict)
    Z, gappy = reals[:d].T, np.where(rng.random(reals.shape) < 0.3, np.nan, reals)
    for name, job in {
        "KroneckerRidge": partial(mt.KroneckerRidge().fit, X, reals, column_features=Z),
        "TwoStepRidge": partial(mt.TwoStepRidge().fit, X, reals, column_features=Z),
        "MatrixCompletion": partial(mt.MatrixCompletion().fit, gappy),
    }.items():
        yield versus(f"{name} fit, {n:,} x {d} x {m}", job, baseline(ridge[0]))


def queries():
    """Each query on 1,000 rows, for a tree and for a chain that is too long to enumerate."""
    graph, X, Y = tree_problem(1000, 30)
    yardstick = peer("one-vs-rest predict_proba", partial(one_vs_rest().fit(X, Y).predict_proba, X))
    for kind, model in [("tree", mt.BayesNet(graph)), ("chain", mt.ClassifierChain())]:
        for name, job in jobs_on(model.fit(X, Y).predict_distribution(X), Y).items():
            yield versus(f"{name}, {kind} of 30, 1,000 rows", job, baseline(yardstick))


def jobs_on(p, Y):
    plain = "marginals", "mean", "mode", "entropy", "covariance", "count_probabilities"
    decoders = "hamming", "f1", "jaccard", "rank"
    return {
        **{name: getattr(p, name) for name in plain},
        "marginal of three": partial(p.marginal, 0, 7, 20),
        "probability": partial(p.probability, {0: 1, 7: 0}),
        "quantile": partial(p.quantile, 0.9),
        "top_k(5)": partial(p.top_k, 5),
        "top_labels(5)": partial(p.top_labels, 5),
        "sample(100)": partial(p.sample, 100),
        "log_prob": partial(p.log_prob, Y),
        "condition, marginals": lambda: p.condition({7: 1}).marginals(),
        "non_empty, marginals": lambda: p.non_empty().marginals(),
        "regret for F1": partial(p.regret, Y, "f1"),
        **{f"decode {loss}": partial(p.decode, loss) for loss in decoders},
    }


def losses():
    rng = np.random.default_rng(0)
    Y, H = (rng.random((2, 20_000, 50)) < 0.2).astype(int)
    scores = rng.random(Y.shape)
    for name, decisions, metric in [
        ("hamming", H, metrics.hamming_loss),
        ("subset", H, metrics.zero_one_loss),
        ("f1", H, partial(metrics.f1_score, average="samples")),
        ("jaccard", H, partial(metrics.jaccard_score, average="samples")),
        ("rank", scores, metrics.label_ranking_loss),
        ("squared", scores, metrics.mean_squared_error),
        ("absolute", scores, metrics.mean_absolute_error),
    ]:
        job, theirs = (partial(f, Y, decisions) for f in (mt.losses.get(name), metric))
        yield versus(f"{name} metric, 20,000 x 50", job, peer("scikit-learn", theirs))


@contextlib.contextmanager
def scratch_table(n_rows):
    """A frame of 20 features and 10 labels, also saved as t.csv in a scratch working folder."""
    _, X, Y = tree_problem(n_rows, 10)
    table = pd.DataFrame(X).add_prefix("x").round(4).join(pd.DataFrame(Y).add_prefix("y"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table.to_csv("t.csv", index=False)
        yield table


def files():
    with scratch_table(50_000) as table:
        table.to_parquet("t.parquet")
        table[:2000].to_excel("t.xlsx", index=False)
        for path, name, read in [
            ("t.csv", "pandas", pd.read_csv),
            ("t.parquet", "pandas", pd.read_parquet),
            ("t.xlsx", "pandas", pd.read_excel),
            ("t.xlsx", "pandas with calamine", partial(pd.read_excel, engine="calamine")),
        ]:
            found, expected = mt.read(path, -10), read(path)
            np.testing.assert_allclose(found.X.join(found.Y), expected)
            title = f"read {path[1:]}, {len(expected):,} x 30"
            yield versus(title, partial(mt.read, path, -10), peer(name, partial(read, path)))
        theirs = peer("pandas", partial(table.to_csv, "t.csv", index=False))
        yield versus("write_csv, 50,000 x 30", partial(mt.io.write_csv, table, "t.csv"), theirs)


def commands():
    with scratch_table(50_000):
        yardstick = baseline(peer("pandas.read_csv", partial(pd.read_csv, "t.csv")))
        for line in [
            "fit t.csv --targets -10 --graph tree -o m.mtg",
            "predict m.mtg t.csv",
            "predict m.mtg t.csv --marginals",
            "sample m.mtg t.csv",
            "show m.mtg",
            "compare t.csv --targets -10 --graph tree --cv 2",
        ]:
            title = f"mtgraph {line}, 50,000 rows, once started"
            yield versus(title, partial(quietly, line), yardstick)


def quietly(line):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(line.split()) == 0


def tools():
    """What stands around the models."""
    graph, X, Y = tree_problem(5000, 30)
    yardstick = baseline(peer("one-vs-rest fit", partial(one_vs_rest().fit, X, Y)))
    model = mt.BayesNet(graph).fit(X, Y)
    with tempfile.TemporaryDirectory() as folder:
        for name, job in {
            "save": partial(mt.save, model, f"{folder}/m.mtg"),
            "load": partial(mt.load, f"{folder}/m.mtg"),
            "effects": partial(model.effects, X, 0),
            "glm": partial(model.glm, 1, X, Y),
            "dependence": partial(mt.dependence, X, Y),
            "bootstrap of 10": partial(mt.bootstrap, model, X, Y, 10),
            "StratifiedKFold": lambda: list(mt.StratifiedKFold(5).split(X, Y)),
        }.items():
            yield versus(f"{name}, 5,000 x 20 x 30", job, yardstick)
