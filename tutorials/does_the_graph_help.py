"""Does the graph help?

Five models of five opinions in an election survey get the same features and the same folds. Edges
improve the joint likelihood and whole rows, but hardly single labels. Then the XOR problem shows
how a missing feature passes for dependence.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

import mtgraph as mt


def held_out_losses(model, X, Y):
    """Cross-validated losses, each of the decisions that are best for it."""
    folds = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        model.fit(X.iloc[train], Y.iloc[train])
        names = ["hamming", "subset"] + ["log"] * hasattr(model, "predict_distribution")
        folds.append({n: -mt.losses.scorer(n)(model, X.iloc[test], Y.iloc[test]) for n in names})
    return pd.DataFrame(folds).mean()


X, Y = mt.datasets.election_survey()
print("What depends on what, before and after the features are accounted for:")
pairs = mt.dependence(X, Y)[["source", "target", "marginal", "conditional", "conditional_p"]]
print(pairs.round(3).to_string(index=False))

full = mt.graphs.complete(Y.columns)
models = {
    "independent": mt.BinaryRelevance(),
    "CRF, tree": mt.CRF("tree"),
    "CRF, learned": mt.CRF("auto"),
    "CRF, full": mt.CRF(full),
    "SVM, full": mt.StructuredSVM(full),
}
survey = pd.DataFrame({name: held_out_losses(model, X, Y) for name, model in models.items()}).T
print("\nHeld-out losses on the survey:", survey.round(3), sep="\n")

# Both labels are functions of x, so given x they cannot depend on each other.
X, Y = map(pd.DataFrame, mt.datasets.synthetic("xor", 1000))
products = PolynomialFeatures(interaction_only=True, include_bias=False)
models = {
    "independent": mt.BinaryRelevance(),
    "CRF with edge features": mt.CRF("tree", edge_features=True),
    "independent, with x₁x₂": mt.BinaryRelevance(features=products),
}
xor = pd.DataFrame({name: held_out_losses(model, X, Y) for name, model in models.items()}).T
print("\nHeld-out losses on XOR:", xor.round(3), sep="\n")
print("The edge only supplied capacity: one more feature does as well with no edge at all.")

panels = [
    ("Survey: joint log loss", survey["log"].dropna()),
    ("Survey: subset 0/1 loss", survey["subset"]),
    ("Survey: Hamming loss", survey["hamming"]),
    ("XOR: subset 0/1 loss", xor["subset"]),
]
figure, axes = plt.subplots(2, 2, figsize=(9, 4.4), layout="constrained")
for ax, (title, losses) in zip(axes.flat, panels, strict=True):
    ax.bar_label(ax.barh(losses.index, losses), fmt="%.3f", padding=3)
    ax.set(title=title, xticks=[], xlim=(0, 1.2 * losses.max()))
    ax.invert_yaxis()
    ax.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig("does_the_graph_help.png", dpi=90)
