"""AutoClassifier beside LightGBM and CatBoost, all untuned, for accuracy and time.

LightGBM fits a model for each label, and CatBoost one for all (``MultiLogloss``). Their marginals
are decoded as independent labels by our own Bayes decoders, and never as the empty set if training
has none: thresholds at a half would do worse. The whole takes about ten minutes.
"""

import numpy as np
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy import sparse, special, stats

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, speedup, timed

NAMES = ["emotions", "scene", "yeast", "medical", "enron"]
NAMES += ["norberg_birds", "norberg_trees", "norberg_vegetation"]
TOO_SLOW = {("CatBoost", "enron")}  # about half an hour
DECISIONS = {
    "Hamming loss": mt.losses.Hamming(),
    "subset 0/1 loss": mt.losses.SubsetZeroOne(),
    "1 - F1": mt.losses.FBeta(),
}


def lightgbm(X, Y):
    models = [LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y).booster_ for y in Y.T]
    return lambda X: np.column_stack([m.predict(X, raw_score=True, num_threads=1) for m in models])


def catboost(X, Y):
    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    model = CatBoostClassifier(loss_function="MultiLogloss", **quiet).fit(X, Y)
    return lambda X: model.predict(X, "RawFormulaVal", thread_count=1)


PEERS = {"LightGBM": lightgbm, "CatBoost": catboost}


def figures():
    mt.AutoClassifier(effort=0.1).fit(*mt.datasets.election_survey())  # compiles the kernels
    ratios = {peer: [] for peer in PEERS}
    for name in NAMES:
        data = load(name)
        ours = results(data, *our_fit(data))
        for peer, fit in PEERS.items():
            if (peer, name) not in TOO_SLOW:
                theirs = results(data, *peer_fit(data, fit))
                ratios[peer].append({key: theirs[key] / ours[key] for key in ours})
                yield from beside(name, peer, ours, theirs)
    for peer, found in ratios.items():
        for key in found[0]:
            mean = stats.gmean([ratio[key] for ratio in found])
            bound, unit = (2, "x") if key == "fit" else (1.1, "")
            job = f"{peer}'s {key} over ours, geometric mean"
            yield Figure(job, mean, unit, at_least=bound, detail=f"{len(found)} data sets")


def our_fit(data):
    """The seconds that the fit takes, the test rows' marginals, and the distribution to decode."""
    seconds, model = timed(lambda: mt.AutoClassifier().fit(data.X, data.Y), repeats=1)
    p = model.predict_distribution(data.X_test)
    return seconds, p.marginals(), p


def peer_fit(data, fit):
    """The same for a peer. A label that never varies, which it would refuse, gets its frequency."""
    X, X_test = (A.toarray() if sparse.issparse(A) else A for A in (data.X, data.X_test))
    varies = np.ptp(data.Y, axis=0) > 0
    seconds, predict = timed(lambda: fit(X, data.Y[:, varies].astype(int)), repeats=1)
    frequencies = (data.Y.sum(axis=0) + 0.25) / (len(data.Y) + 0.5)
    logits = np.tile(special.logit(frequencies), (len(X_test), 1))
    logits[:, varies] = predict(X_test)
    p = mt.FactorDistribution.from_scores(logits)
    return seconds, special.expit(logits), p.non_empty() if data.Y.any(axis=1).all() else p


def results(data, seconds, marginals, p):
    found = {name: loss(data.Y_test, p.decode(loss)) for name, loss in DECISIONS.items()}
    truth = np.where(data.Y_test == 1, marginals, 1 - marginals)
    return found | {"log loss a label": -np.log(truth.clip(1e-6)).mean(), "fit": seconds}


def beside(name, peer, ours, theirs):
    for key in ours:
        if key == "fit":
            yield speedup(f"{name}: fit beside {peer}", ours[key], peer, theirs[key])
        else:
            detail = f"{ours[key]:.4g}; {peer} {theirs[key]:.4g}"
            yield Figure(
                f"{name}: {peer}'s {key} over ours", theirs[key] / ours[key], detail=detail
            )
