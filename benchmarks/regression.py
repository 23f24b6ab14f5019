"""Real-valued targets and shared strength, beside scikit-learn."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import LinearRegression, RidgeCV

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, speedup, timed

SHAPES = {  # rows, features, targets, and the share of sparse features' cells that are filled
    "small": (200, 10, 5, None),
    "medium": (2000, 30, 20, None),
    "tall": (50_000, 20, 5, None),
    "square": (600, 500, 10, None),
    "small and wide": (100, 1000, 5, None),
    "wide": (500, 5000, 10, None),
    "sparse and tall": (10_000, 300, 10, 0.02),
    "sparse and wide": (1000, 10_000, 10, 0.005),
    "many targets": (500, 50, 1000, None),
}


def figures():
    yield from ridge()
    yield from shapes()
    yield from intervals()
    yield from school()
    yield from shrinkage()


def relative_rmse(model, split):
    """The mean over targets of the test RMSE, relative to that of the training mean."""
    errors = model.predict(split.X_test) - split.Y_test
    baseline = split.Y.mean(axis=0) - split.Y_test
    return np.sqrt((errors**2).mean(axis=0) / (baseline**2).mean(axis=0)).mean()


def ridge():
    for name, bound in [("atp1d", 0.41), ("oes97", 0.42)]:
        split = data.load(name)
        error = relative_rmse(mt.JointRidge().fit(split.X, split.Y), split)
        yield Figure(f"JointRidge, {name}: relative RMSE", error, at_most=bound)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(7000, 500))
    Y = X @ rng.normal(size=(500, 200)) * np.geomspace(0.01, 0.3, 200) + rng.normal(
        size=(7000, 200)
    )
    peer = RidgeCV(np.logspace(-2, 4, 13), alpha_per_target=True)
    ours, model = timed(lambda: mt.JointRidge().fit(X[:5000], Y[:5000]))
    theirs, _ = timed(lambda: peer.fit(X[:5000], Y[:5000]))
    yield speedup("JointRidge, 5,000 x 500, 200 targets", ours, "RidgeCV", theirs, at_least=3)
    errors = [np.mean((m.predict(X[5000:]) - Y[5000:]) ** 2) for m in (model, peer)]
    yield Figure("  test MSE over RidgeCV's", errors[0] / errors[1], at_most=1.002)


def shapes():
    rng = np.random.default_rng(0)
    for name, (n, d, m, density) in SHAPES.items():
        X = rng.normal(size=(n, d))
        if density:
            X = sparse.csr_array(X * (rng.random((n, d)) < density))
        Y = X @ rng.normal(size=(d, m)) / np.sqrt(d * (density or 1)) + rng.normal(size=(n, m))
        models = mt.JointRidge(), RidgeCV(np.logspace(-3, 3, 13), alpha_per_target=True)
        for job, arguments, bound in ("fit", (X, Y), 2), ("predict", (X,), 1):
            calls = [partial(getattr(model, job), *arguments) for model in models]
            rounds = [[timed(call, 20, budget=0.05)[0] for call in calls] for _ in range(5)]
            ours, theirs = np.min(rounds, axis=0)
            title = f"JointRidge {job}, {name}, {n:,} x {d:,} x {m:,}"
            yield speedup(title, ours, "RidgeCV", theirs, at_least=bound)
        if m > n:  # the fit leaves the covariance for later, and RidgeCV has none
            seconds, _ = timed(lambda X=X, Y=Y: mt.JointRidge().fit(X, Y).covariance_)
            theirs, _ = timed(partial(models[1].fit, X, Y))
            yield speedup("  fit, and read covariance_", seconds, "RidgeCV", theirs)


def intervals():
    split = data.load("sarcos")
    truth = split.Y_test
    for model in (mt.JointRidge(), mt.GaussianCRF()):
        name = type(model).__name__
        p = model.fit(split.X, split.Y).predict_distribution(split.X_test)
        covered = np.mean((p.quantile(0.05) <= truth) & (truth <= p.quantile(0.95)))
        yield Figure(f"{name}, sarcos: 90% intervals cover", covered, at_least=0.88, at_most=0.92)
        given = p.condition({column: truth[:, column] for column in range(3)})
        alone, helped = (((q.mean() - truth)[:, 3:] ** 2).mean(axis=0) for q in (p, given))
        yield Figure(
            "  RMSE given three targets, relative", np.sqrt(helped / alone).mean(), at_most=1
        )


def school():
    split = data.load("school")
    is_own = split.arrays["task"][:, None] == np.arange(139)
    Y, test = np.where(is_own, split.arrays["Y"], np.nan), split.arrays["split"] == 2
    for pooling, bound in [(0, None), (np.inf, None), ("auto", 0.62)]:
        model = mt.MeanRegularized(pooling)
        seconds, _ = timed(lambda model=model: model.fit(split.X, Y[~test]), repeats=1)
        error = np.nanmean((model.predict(split.X_test) - Y[test]) ** 2) / split.Y_test.var()
        yield Figure(f"MeanRegularized({pooling}), school: MSE / variance", error, at_most=bound)
    yield Figure("  time to fit", seconds, "s", at_most=10)


def pooling_errors(slope, n_rows, repeats):
    """How often separate and pooled fits miss two rules, x₁ + x₂ > 0 and slope x₁ + x₂ > 0."""
    rng = np.random.default_rng(0)
    rules, new = np.array([[1, slope], [1, 1]]), rng.uniform(-1, 1, (2000, 2))
    errors = dict.fromkeys([0, np.inf], 0.0)
    for X in rng.uniform(-1, 1, (repeats, n_rows, 2)):
        Y = (X @ rules > 0) ^ (rng.random((n_rows, 2)) < 0.1)
        for pooling in errors:
            predicted = mt.MeanRegularized(pooling, alpha=1).fit(X, Y).predict(new)
            errors[pooling] += np.mean(predicted != (new @ rules > 0)) / repeats
    return errors


def shrinkage():
    for n_rows, bounds in [(20, {"at_most": 1}), (1000, {"at_least": 1})]:
        errors = pooling_errors(2.0, n_rows, repeats=100)
        yield Figure(
            f"Pooled over separate error, {n_rows} rows", errors[np.inf] / errors[0], **bounds
        )
    rng = np.random.default_rng(0)
    for n_targets in (3, 10):
        draws = rng.normal(0.5, 1, (300, 1, n_targets))
        model = mt.JamesStein("zero", noise_variance=1)
        shrunk = np.array([model.fit([[0]], y).predict([[0]]) for y in draws])
        ratio = np.sum((shrunk - 0.5) ** 2) / np.sum((draws - 0.5) ** 2)
        yield Figure(f"JamesStein over raw squared error, {n_targets} targets", ratio, at_most=1)
    X = rng.normal(size=(2100, 30))
    means = X @ rng.normal(size=(30, 2)) @ rng.normal(size=(2, 10)) / 5
    Y = means[:100] + rng.normal(size=(100, 10))
    ours, theirs = (
        np.mean((model.fit(X[:100], Y).predict(X[100:]) - means[100:]) ** 2)
        for model in (mt.CurdsAndWhey(), LinearRegression())
    )
    yield Figure("CurdsAndWhey over least squares' error", ours / theirs, at_most=1)
