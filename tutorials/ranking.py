"""Put labels in order: from label sets, and from rankings with gaps."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mtgraph as mt

print("Label sets: the share of (true, false) pairs in the wrong order, on held-out voters.")
X, Y = mt.datasets.election_survey()
X_train, Y_train, X_test, Y_test = X.iloc[::2], Y.iloc[::2], X.iloc[1::2], Y.iloc[1::2]
for model in [
    mt.WeightedBinaryRelevance(),
    mt.PairwiseRanker("exponential"),
    mt.PairwiseRanker("exponential", n_stumps="auto"),
]:
    scores = model.fit(X_train, Y_train).predict(X_test)
    print(f"  {mt.losses.RankLoss()(Y_test, scores):.3f}  {model}")

print("\nRankings: simulated commuters rank the ways to travel, and each skips some.")
rng = np.random.default_rng(0)
km = rng.uniform(0.2, 25, 800)
appeal = pd.DataFrame(
    {
        "walk": 4 - 1.5 * km,
        "bike": 2.5 - 0.3 * km,
        "bus": 1 - (km - 11) ** 2 / 30,
        "train": km / 5 - 3,
    }
)
positions = (appeal + rng.gumbel(size=appeal.shape)).rank(axis=1, ascending=False)
partial = positions.mask(rng.random(positions.shape) < 0.3)
for method in ["pairwise", "plackett-luce"]:
    ranker = mt.LabelRanker(method, features="rbf").fit(km[:400, None], partial[:400])
    print(f"  Kendall's tau {ranker.score(km[400:, None], positions[400:]):.3f}  {method}")

trips = np.array([[1.0], [10.0], [24.0]])
print(ranker.predict(trips).set_axis(["1 km", "10 km", "24 km"]))
print("First choice at 10 km, for someone who puts the bus last:")
print(ranker.predict_distribution(trips[[1]]).condition({"bus": 4}).top1_probabilities().round(2))

grid = np.linspace(0.2, 25, 100)
first = ranker.predict_distribution(grid[:, None]).top1_probabilities()
axes = first.set_axis(grid).plot(figsize=(7, 3.5))
axes.set(xlabel="distance, km", ylabel="P(first choice)")
plt.savefig("ranking.png", dpi=90, bbox_inches="tight")
