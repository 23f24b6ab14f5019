"""When does sharing between targets pay? Pooling two tasks, and James-Stein shrinkage.

Two labels follow the rules x1 + x2 > 0 and a x1 + x2 > 0, and a tenth of them are flipped. One
model for both has twice the labels but the wrong slope, so it wins only while rows are few: the
fewer, the more the rules differ. Shrinking three or more noisy means always lowers their summed
error, most of all when they lie near the point that they are shrunk towards.
"""

import matplotlib.pyplot as plt
import numpy as np

import mtgraph as mt

rng = np.random.default_rng(0)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")

sizes, new = [10, 30, 100, 300], rng.uniform(-1, 1, (1000, 2))
print("Error of the pooled model over that of separate ones, at", sizes, "rows")
for a in (1.4, 1.5, 2.0):
    rules, errors = np.array([[1, a], [1, 1]]), np.zeros((2, len(sizes)))
    for column, n_rows in enumerate(sizes):
        for X in rng.uniform(-1, 1, (30, n_rows, 2)):
            Y = (X @ rules > 0) ^ (rng.random((n_rows, 2)) < 0.1)
            for row, pooling in enumerate([np.inf, 0]):
                predicted = mt.MeanRegularized(pooling, alpha=1).fit(X, Y).predict(new)
                errors[row, column] += np.mean(predicted != (new @ rules > 0))
    print(f"  a = {a}:", (errors[0] / errors[1]).round(2))
    left.semilogx(sizes, errors[0] / errors[1], marker="o", label=f"a = {a}")
left.set_xticks(sizes, sizes)
left.set(title="Pooling wins on few rows", xlabel="rows", ylabel="error, pooled / separate")

distances = [0, 2, 4, 8]
model = mt.JamesStein("zero", noise_variance=1)
print("Squared error of James-Stein over that of the raw means, at distances", distances)
for n_targets in (3, 5, 20):
    noise, ratios = rng.normal(size=(80, 1, n_targets)), []
    noise = np.concatenate([noise, -noise])  # mirrored draws steady the curve
    for distance in distances:
        truth = distance / np.sqrt(n_targets)
        shrunk = np.array([model.fit([[0]], truth + draw).predict([[0]]) for draw in noise])
        ratios.append(np.sum((shrunk - truth) ** 2) / np.sum(noise**2))
    print(f"  {n_targets} targets:", np.round(ratios, 2))
    right.plot(distances, ratios, marker="o", label=f"{n_targets} targets")
right.set(
    title="Shrinking three or more means",
    xlabel="distance of the true means from zero",
    ylabel="squared error, shrunk / raw",
)

for axes in (left, right):
    axes.axhline(1, color="grey", linewidth=1)
    axes.legend(frameon=False)
figure.savefig("shrinkage.png", dpi=90)
