"""A saved linear model answers without the slow imports that only other jobs need."""

import subprocess
import sys

import numpy as np
import pandas as pd

import mtgraph as mt

SCRIPT = """
import sys, mtgraph as mt
for name in "relevance", "chain", "ridge":
    mt.load(f"{sys.argv[1]}/{name}.mtg").predict({"a": 0, "b": 0})
mt.load(f"{sys.argv[1]}/text.mtg").predict_proba(["good soup"])
assert "mtgraph.io" not in sys.modules
from mtgraph.cli import main
assert main(["predict", f"{sys.argv[1]}/chain.mtg", f"{sys.argv[1]}/new.csv"]) == 0
print(*sys.modules)
"""
UNNEEDED = (
    *("skops", "statsmodels", "matplotlib", "dask", "scipy.cluster", "mtgraph.models.auto"),
    *("sklearn.metrics", "sklearn.preprocessing", "sklearn.pipeline"),
    "numba.np.linalg",  # a sign that the compiler has started
)


def test_a_first_answer_imports_only_what_it_needs(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    Y, texts = rng.normal(size=(40, 3)), ["good soup", "bad soup"] * 20
    chain = mt.ClassifierChain(alpha=1).fit(X, Y > 0)
    chain.predict(X[:1])  # puts its kernels in the cache
    for name, model in [
        ("relevance", mt.BinaryRelevance(alpha=1).fit(X, Y > 0)),
        ("chain", chain),
        ("ridge", mt.JointRidge().fit(X, Y)),
        ("text", mt.BinaryRelevance(alpha=1).fit(texts, Y > 0)),
    ]:
        mt.save(model, tmp_path / f"{name}.mtg")
    X.to_csv(tmp_path / "new.csv", index=False)
    modules = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], text=True).split()
    assert [module for module in modules if module.startswith(UNNEEDED)] == []
