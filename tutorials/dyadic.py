"""Predict a matrix: its missing cells, new rows, new columns, and both at once."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mtgraph as mt

# Simulated ratings. Features explain part of a taste, and the rest shows only in the ratings.
rng = np.random.default_rng(0)
users, films = rng.normal(size=(90, 2)), rng.normal(size=(60, 2))
hidden = np.outer(rng.normal(size=90), rng.normal(size=60))
Y = 3 + 0.6 * users @ films.T + 0.5 * hidden + 0.3 * rng.normal(size=(90, 60))
Y[rng.random(Y.shape) < 0.5] = np.nan

errors = {}
for setting in ["cell", "row", "column", "both"]:
    train, test = next(mt.DyadicKFold(4, setting).split(Y))
    known = np.where(train, Y, np.nan)
    predictions = {
        "KroneckerRidge": mt.KroneckerRidge(setting=setting)
        .fit(users, known, films)
        .predict(users),
        "TwoStepRidge": mt.TwoStepRidge(setting=setting).fit(users, known, films).predict(users),
        "MatrixCompletion": mt.MatrixCompletion().fit(known).predict(),
        "MatrixCompletion with features": mt.MatrixCompletion()
        .fit(known, row_features=users, column_features=films)
        .predict(),
    }
    errors[setting] = {name: np.mean((P - Y)[test] ** 2) ** 0.5 for name, P in predictions.items()}
table = pd.DataFrame(errors)
print("RMSE by what is new. Completion finds the hidden taste; new objects need features.")
print(table.round(2))

print("\nThe best films that user 0 has not rated:")
print(mt.MatrixCompletion().fit(Y).top_k(0, k=3).round(2))

axes = table.T.plot.bar(rot=0, figsize=(7, 3.5))
axes.set(xlabel="what is new", ylabel="RMSE")
axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
plt.savefig("dyadic.png", dpi=90, bbox_inches="tight")
