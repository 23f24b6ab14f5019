"""One fit, and the best decision for each loss."""

import matplotlib.pyplot as plt
import pandas as pd

import mtgraph as mt


def distribution(probabilities):
    outcomes = [[int(digit) for digit in outcome] for outcome in probabilities]
    return mt.TableDistribution(outcomes, list(probabilities.values()))


def text(decisions):
    return "".join(map(str, decisions[0]))


print("The best decision depends on the loss, even when P(Y | x) is known exactly.")
for probabilities in [
    {"00": 0.40, "01": 0.05, "10": 0.25, "11": 0.30},
    {"0000": 0.30, "0111": 0.17, "1011": 0.18, "1101": 0.17, "1110": 0.18},
    {"0000": 0.02, "0011": 0.49, "1100": 0.49},
    {"0000": 0.17} | dict.fromkeys(["0111", "1011", "1101", "1110", "1111"], 0.166),
    {"01": 0.40, "10": 0.24, "11": 0.36},  # a greedy walk down a chain ends at 11
]:
    p = distribution(probabilities)
    print(probabilities, {loss: text(p.decode(loss)) for loss in ["hamming", "subset", "f1"]})

print("\nDeciding for the wrong loss has a price, and these cases come close to its bounds.")
p = distribution({"0000": 0.002, "0011": 0.499, "1100": 0.499})
regret = p.regret(p.decode("hamming"), "subset")[0]
print(f"subset regret of the marginal mode: {regret:.3f}, below 1/2")
for m in [4, 8, 16]:
    nearly_full = ["1" * i + "0" + "1" * (m - 1 - i) for i in range(m)] + ["1" * m]
    share = 0.9999 / (m + 2)
    p = distribution({"0" * m: 1 - (m + 1) * share} | dict.fromkeys(nearly_full, share))
    regret = p.regret(p.decode("subset"), "hamming")[0]
    print(f"Hamming regret of the joint mode, m = {m}: {regret:.4f}, below {(m - 2) / (m + 2):.4f}")

print("\nOn survey data, out of fold: each decoder (row) under each loss (column).")
X, Y = mt.datasets.election_survey()
losses = {
    "hamming": mt.losses.Hamming(),
    "subset": mt.losses.SubsetZeroOne(),
    "f1": mt.losses.FBeta(),
    "misses cost 4": mt.losses.Hamming(false_negative=4),
}
decisions = {name: [] for name in losses}
for train, test in mt.StratifiedKFold(5).split(X, Y):
    p = mt.ClassifierChain().fit(X.iloc[train], Y.iloc[train]).predict_distribution(X.iloc[test])
    for name, loss in losses.items():
        decisions[name].append(p.decode(loss))
table = pd.DataFrame(
    {
        scored: {name: loss(Y, pd.concat(parts).sort_index()) for name, parts in decisions.items()}
        for scored, loss in losses.items()
    }
)
print(table.round(3))

axes = (table / table.min() - 1).mul(100).T.plot.bar(rot=0, figsize=(7, 3.5))
axes.set(xlabel="scored by", ylabel="% above the best decoder's loss")
axes.legend(title="decoded for")
plt.savefig("any_loss.png", dpi=90, bbox_inches="tight")
