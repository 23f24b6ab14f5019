"""Pictures of models, distributions and comparisons.

Each function returns a matplotlib figure. Those that draw one panel take `ax=`.
"""

from mtgraph.plot.evaluation import calibration, comparison
from mtgraph.plot.predictions import effects, label_sets, richness
from mtgraph.plot.structure import dependence, graph

__all__ = ["calibration", "comparison", "dependence", "effects", "graph", "label_sets", "richness"]
