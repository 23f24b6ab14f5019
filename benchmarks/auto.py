"""AutoClassifier's accuracy for every loss from one fit, and its time beside BOOMER's.

BOOMER needs an older scikit-learn, so it runs in the interpreter that ``BOOMER_PYTHON`` names. Its
figures are skipped if that is unset. The whole takes several minutes.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from sklearn.metrics import average_precision_score

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, clock, speedup, timed

# Hamming loss, subset 0/1 loss and F1.
LABELS = {
    "scene": (0.078, 0.265, 0.800),
    "yeast": (0.189, 0.725, 0.675),
    "emotions": (0.187, 0.640, 0.700),
    "medical": (0.0105, 0.310, 0.820),
    "enron": (0.0445, 0.815, 0.618),
    "bibtex": (0.0123, 0.780, 0.505),
}
SPECIES = {"norberg_birds": 36.5, "norberg_trees": 9.9, "norberg_vegetation": 43}
HIERARCHIES = {"cellcycle_FUN": 0.255, "eisen_FUN": 0.306, "eisen_GO": 0.455, "imclef07a": 0.956}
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
    mt.AutoClassifier(effort=0.1).fit(*mt.datasets.election_survey())  # compiles the kernels
    for name in LABELS:
        yield from labels(name)
    for name in SPECIES:
        yield from species(name)
    for name in HIERARCHIES:
        yield from hierarchy(name)


def fitted(data, graph=None):
    """The seconds that the fit takes, and the distribution of the test rows."""
    seconds, model = timed(lambda: mt.AutoClassifier(graph).fit(data.X, data.Y), repeats=1)
    return seconds, model.predict_distribution(data.X_test)


def labels(name):
    data, (hamming, subset, f1) = load(name), LABELS[name]
    seconds, p = fitted(data)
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


def species(name):
    data = load(name)
    log_loss = -fitted(data)[1].log_prob(data.Y_test).mean()
    yield Figure(f"{name}: joint log-loss a site", log_loss, "nats", at_most=SPECIES[name])


def hierarchy(name):
    data = load(name)
    seconds, p = fitted(data, nx.DiGraph(data.arrays["edges"].tolist()))
    scored = ~data.Y.all(axis=0)
    value = average_precision_score(
        data.Y_test[:, scored].ravel(), p.marginals()[:, scored].ravel()
    )
    detail = f"fit in {seconds:.0f} s"
    yield Figure(f"{name}: average precision", value, at_least=HIERARCHIES[name], detail=detail)


def boomer(data):
    """The seconds that BOOMER takes to fit its example-wise logistic loss."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "data.npz", X=data.X, Y=data.Y)
        command = [os.environ["BOOMER_PYTHON"], "-c", BOOMER, file]
        return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])
