"""A species community: counts, richness, and prediction given the species already seen."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mtgraph as mt

# A simulated survey. Species follow moisture and soil, and a fertility that nobody measured.
rng = np.random.default_rng(0)
n_sites, species = 240, [f"species_{letter}" for letter in "abcdefghijkl"]
X = pd.DataFrame(
    {"moisture": rng.uniform(10, 60, n_sites), "soil": rng.choice(["clay", "sand"], n_sites)}
)
effort = rng.choice([1, 2, 4], n_sites)
drivers = np.column_stack(
    [(X["moisture"] - 35) / 15, X["soil"] == "sand", rng.normal(size=n_sites)]
)
responses = rng.normal([[0.3], [0], [0.8]], [[0.6], [0.5], [0.3]], (3, len(species)))
means = effort[:, None] * np.exp(drivers @ responses - 1)
Y = pd.DataFrame(rng.negative_binomial(4, 4 / (4 + means)), columns=species)
offset, train, test = np.log(effort), slice(0, 160), slice(160, None)

model = mt.BayesNet(mt.graphs.complete(species), family="negbin")
model.fit(X[train], Y[train], offset=offset[train])
print(model.edges().head(3), end="\n\n")

# What has been counted so far says something about the rest.
p = model.predict_distribution(X[test], offset=offset[test])
seen, unseen = species[:6], species[6:]
for name, belief in [("x alone", p), ("x and six species", p.condition(Y[test][seen]))]:
    error = mt.losses.Absolute()(Y[test][unseen], belief.decode("absolute"))
    print(f"mean absolute error of the other six, from {name}: {error:.2f}")

# A bootstrap adds the uncertainty of the coefficients to richness and to effects.
settled = model.set_params(alpha=float(np.mean(model.alpha_)))
fits = mt.bootstrap(settled, X[train], Y[train], n=8, offset=offset[train])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
mt.plot.richness(fits.predict_distribution(X[test], offset=offset[test]), Y[test], ax=left)
mt.plot.effects(fits, X[:6], "moisture", species[:3], ax=right, offset=0)
right.set_ylabel("mean count for one unit of effort")
figure.savefig("community.png", dpi=80)
