"""The main job, start to finish."""

from typing import Any

import networkx as nx
import pandas as pd

import mtgraph as mt


def run() -> None:
    """Declare a graph, fit it, query it, and check on held-out rows that it helps."""
    X, Y = mt.datasets.election_survey()
    train, test = X.index % 3 > 0, X.index % 3 == 0
    graph = nx.DiGraph(
        [
            ("conservative", "republican"),
            ("republican", "votes_dole"),
            ("votes_dole", "clinton_is_liberal"),
            ("clinton_is_liberal", "dole_is_conservative"),
        ]
    )
    print(f"The 1996 American National Election Study: {len(X)} people, five opinions each.")
    model = mt.BayesNet(graph).fit(X[train], Y[train])
    _show(
        "The graph, with each edge's log odds ratio", model.edges()[["source", "target", "effect"]]
    )

    p = model.predict_distribution(X[test])
    _show("Three people who were held out", X[test][:3])
    _show("Their marginals", p[:3].marginals())
    _show("Their likeliest joint outcomes", p[:3].mode())
    _show("Their best decisions for F1, from the same fit", p[:3].decode("f1"))
    _show("Four samples for the first", pd.DataFrame(p[0].sample(4, 0)[0], columns=Y.columns))
    _show("Their marginals, given republican = 1", p[:3].condition({"republican": 1}).marginals())

    independent = mt.BinaryRelevance().fit(X[train], Y[train])
    losses = {
        name: [-mt.losses.scorer(name)(fitted, X[test], Y[test]) for fitted in (model, independent)]
        for name in ("log", "subset", "hamming", "f1")
    }
    _show(
        f"Losses on all {test.sum()} held-out people",
        pd.DataFrame(losses, ["graph", "independent"]),
    )


def _show(title: str, table: Any) -> None:
    print(f"\n{title}:\n{table.round(3).to_string()}")
