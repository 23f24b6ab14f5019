"""AutoClassifier's accuracy for every loss from one fit, and its time beside 0.1.0's and BOOMER's.

BOOMER needs an older scikit-learn, so it runs in the interpreter that ``BOOMER_PYTHON`` names. Its
figures are skipped if that is unset. The whole takes several minutes.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from scipy.stats import gmean
from sklearn.metrics import average_precision_score

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, clock, speedup, timed
from benchmarks.release import RELEASE, fit_times_in_release

# Hamming loss, subset 0/1 loss and F1.
LABELS = {
    "scene": (0.0697, 0.2533, 0.804),
    "yeast": (0.1852, 0.7138, 0.6774),
    "emotions": (0.185, 0.635, 0.700),
    "medical": (0.0094, 0.2662, 0.8267),
    "enron": (0.0438, 0.8128, 0.624),
    "bibtex": (0.01153, 0.7289, 0.5447),
}
SPECIES = {"norberg_birds": 36.35, "norberg_trees": 9.5, "norberg_vegetation": 41.9}
HIERARCHIES = {
    "cellcycle_FUN": 0.2693,
    "eisen_FUN": 0.317,
    "eisen_GO": 0.4575,
    "imclef07a": 0.9584,
    "diatoms": 0.804,
}
# The fits that 0.1.0 repeats, in about two and a half minutes.
PAIRED = *LABELS, "eisen_FUN", "eisen_GO", "imclef07a"
BOOMER = f"""
import sys, time
import numpy as np
from mlrl.boosting import BoomerClassifier
data = np.load(sys.argv[1])
start = time.{clock.__name__}()
BoomerClassifier(loss="logistic-non-decomposable").fit(data["X"], data["Y"])
print(time.{clock.__name__}() - start)
"""


def figures():
    for data in map(load, ["emotions", "medical"]):  # compiles the kernels, dense and sparse
        mt.AutoClassifier().fit(data.X, data.Y)
    seconds = {}
    for measure, names in (labels, LABELS), (species, SPECIES), (hierarchy, HIERARCHIES):
        for name in names:
            data = load(name)
            seconds[name], model = timed(lambda d=data: mt.AutoClassifier(graph(d)).fit(d.X, d.Y))
            yield from measure(name, data, model.predict_distribution(data.X_test), seconds[name])
    if RELEASE:
        yield from beside_release(seconds)


def graph(data):
    return nx.DiGraph(data.arrays["edges"].tolist()) if "edges" in data.arrays else None


def labels(name, data, p, seconds):
    hamming, subset, f1 = LABELS[name]
    losses = [mt.losses.Hamming(), mt.losses.SubsetZeroOne(), mt.losses.FBeta()]
    times, decisions = zip(*(timed(lambda k=k: p.decode(k), 1) for k in losses), strict=True)
    values = [loss(data.Y_test, H) for loss, H in zip(losses, decisions, strict=True)]
    yield Figure(f"{name}: Hamming loss", values[0], at_most=hamming)
    yield Figure(f"{name}: subset 0/1 loss", values[1], at_most=subset)
    yield Figure(f"{name}: F1", 1 - values[2], at_least=f1)
    yield Figure(f"{name}: fit", seconds, "s", at_most=600)
    yield Figure(f"{name}: slowest of the three decisions", max(times), "s", at_most=60)
    if name in ("scene", "yeast") and os.environ.get("BOOMER_PYTHON"):
        yield speedup(f"{name}: fit beside BOOMER", seconds, "its joint loss", boomer(data), 2)


def species(name, data, p, seconds):
    log_loss, detail = -p.log_prob(data.Y_test).mean(), f"fit in {seconds:.1f} s"
    job = f"{name}: joint log-loss a site"
    yield Figure(job, log_loss, "nats", at_most=SPECIES[name], detail=detail)


def hierarchy(name, data, p, seconds):
    scored = ~data.Y.all(axis=0)
    value = average_precision_score(
        data.Y_test[:, scored].ravel(), p.marginals()[:, scored].ravel()
    )
    detail = f"fit in {seconds:.0f} s"
    yield Figure(f"{name}: average precision", value, at_least=HIERARCHIES[name], detail=detail)


def beside_release(seconds):
    jobs = [(data.X, data.Y, {"graph": graph(data)}) for data in map(load, PAIRED)]
    theirs = fit_times_in_release("AutoClassifier", jobs)
    found = [
        speedup(f"{name}: fit beside 0.1.0", seconds[name], "0.1.0", before)
        for name, before in zip(PAIRED, theirs, strict=True)
    ]
    yield from found
    mean = gmean([figure.value for figure in found])
    yield Figure(
        "AutoClassifier's fit beside 0.1.0, geometric mean",
        mean,
        "x",
        at_least=2,
        detail=f"{len(found)} data sets",
    )


def boomer(data):
    """The seconds that BOOMER takes to fit its example-wise logistic loss."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "data.npz", X=data.X, Y=data.Y)
        command = [os.environ["BOOMER_PYTHON"], "-c", BOOMER, file]
        return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])
