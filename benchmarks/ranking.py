"""Multi-label ranking and label ranking: accuracy, speed and memory."""

import tracemalloc
from itertools import combinations

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, duration, speedup, timed

BOUNDS = {"emotions": 0.18, "scene": 0.086, "yeast": 0.177}
# Rank losses on those three, from Dembczyński's tutorial Multi-Target Prediction (2013).
PUBLISHED = {
    "WBR-LR": (0.1657, 0.0793, 0.1736),
    "LLLR": (0.1743, 0.0861, 0.1728),
    "WBR-AB": (0.1699, 0.0792, 0.1820),
    "AdaBoost.MR": (0.1703, 0.0720, 0.2072),
}
RANKERS = {
    "WBR-LR": mt.WeightedBinaryRelevance(),
    "LLLR": mt.PairwiseRanker(),
    "WBR, linear exponential": mt.WeightedBinaryRelevance("exponential"),
    "pairwise, linear exponential": mt.PairwiseRanker("exponential"),
    "pairwise hinge": mt.PairwiseRanker("hinge"),
    "WBR-AB": mt.WeightedBinaryRelevance("exponential", n_stumps="auto"),
    "AdaBoost.MR": mt.PairwiseRanker("exponential", n_stumps="auto"),
}
TAUS = [
    ("lr_wine", None, 0.94),
    ("lr_authorship", None, 0.95),
    ("lr_iris", "rbf", 0.95),
    ("lr_vowel", "rbf", 0.91),
]


def figures():
    yield from label_ranking()
    yield from against_scikit_learn()
    yield from memory()
    yield from rank_losses()


def fitted(model, split):
    return timed(lambda: model.fit(split.X, split.Y), repeats=2, budget=1.0)


def rank_losses():
    for place, (name, bound) in enumerate(BOUNDS.items()):
        split = data.load(name)
        for method, model in RANKERS.items():
            seconds, _ = fitted(model, split)
            published = f"; published {PUBLISHED[method][place]}" if method in PUBLISHED else ""
            yield Figure(
                f"{name}, {method}: rank loss",
                mt.losses.RankLoss()(split.Y_test, model.predict(split.X_test)),
                at_most=bound if method in ("WBR-LR", "LLLR") else None,
                detail=f"fit {duration(seconds)}{published}",
            )


def label_ranking():
    for name, features, bound in TAUS:
        split = data.load(name)
        for method in ("pairwise", "plackett-luce"):
            seconds, model = fitted(mt.LabelRanker(method, features=features), split)
            yield Figure(
                f"{name}, {method}{', rbf' if features else ''}: Kendall's tau",
                model.score(split.X_test, split.Y_test),
                at_least=bound,
                detail=f"fit {duration(seconds)}",
            )


def against_scikit_learn():
    split = data.load("yeast")
    X, Y = StandardScaler().fit_transform(split.X), split.Y.astype(int)
    weights = 1 / (Y.sum(axis=1) * (1 - Y).sum(axis=1))
    model = mt.WeightedBinaryRelevance(alpha=1.0, standardize=False)
    yield side_by_side("yeast, WBR-LR", model, X, Y, Y.T, weights)

    split = data.load("lr_vowel")
    X, Y = StandardScaler().fit_transform(split.X), split.Y
    wins = [Y[:, i] < Y[:, j] for i, j in combinations(range(Y.shape[1]), 2)]
    model = mt.LabelRanker(alpha=1.0, standardize=False)
    yield side_by_side("lr_vowel, pairwise", model, X, Y, wins, None)


def side_by_side(job, model, X, Y, responses, weights):
    def peer(solver):
        return [LogisticRegression(solver=solver).fit(X, y, weights) for y in responses]

    ours, _ = timed(lambda: model.fit(X, Y))
    theirs, _ = timed(lambda: peer("lbfgs"))
    newton, fits = timed(lambda: peer("newton-cholesky"))
    np.testing.assert_allclose(model.coef_, [fit.coef_[0] for fit in fits], atol=0.03)
    return speedup(f"{job}: fit at one penalty", ours, "scikit-learn", min(theirs, newton), 2)


def memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    Y = X @ rng.normal(size=(5, 1000)) + rng.logistic(size=(300, 1000)) > 5
    model = mt.PairwiseRanker(alpha=1.0).fit(X, Y[:, :5])
    tracemalloc.start()
    model.fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Figure(
        "pairwise logistic, 300 rows x 1,000 labels: peak memory",
        peak / 1e6,
        "MB",
        at_most=100,
        detail="an array over all pairs is 2,400 MB",
    )
