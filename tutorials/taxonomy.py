"""File products in a taxonomy, from their titles and from another model's logits.

A hierarchy can answer at any depth. Asking for more certainty gives broader answers, and fewer
wrong ones. The titles are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import mtgraph as mt

WORDS = {
    "garden": "outdoor green patio",
    "garden/plants": "seeds bulbs perennial",
    "garden/plants/herbs": "basil thyme mint",
    "garden/plants/flowers": "rose tulip bloom",
    "garden/tools": "steel handle grip",
    "garden/tools/spades": "dig spade blade",
    "garden/tools/shears": "prune shears blade",
    "kitchen": "cook chef dishwasher",
    "kitchen/pans": "nonstick lid induction",
    "kitchen/pans/woks": "wok stir carbon",
    "kitchen/pans/skillets": "skillet fry iron",
    "kitchen/tools": "steel handle utensil",
    "kitchen/tools/knives": "knife sharp blade",
    "kitchen/tools/graters": "grate zest fine",
}
rng = np.random.default_rng(0)
any_word = " ".join(WORDS.values()).split()


def title(path):
    own = " ".join(words for node, words in WORDS.items() if path.startswith(node)).split()
    return " ".join([*rng.choice(own, 4), *rng.choice(any_word, 3)])


paths = rng.choice([node for node in WORDS if node.count("/") == 2], 2000)
titles = [title(path) for path in paths]
train, test = slice(1000), slice(1000, None)
graph, Y = mt.graphs.from_paths(paths[train])
_, Y_test = mt.graphs.from_paths(paths[test], graph=graph)

# From raw text: the transformer receives X as it is given.
on_text = mt.Hierarchy(graph, exclusive=True, features=TfidfVectorizer()).fit(titles[train], Y)
print(on_text.predict_distribution(["steel blade", "patio seeds", "sharp knife"]).deepest(0.7))

# From a flat model's logits, which know nothing of the taxonomy. Those of the training rows must
# be held out, or the hierarchy would learn to trust them too much.
flat = make_pipeline(TfidfVectorizer(), LinearSVC())
logits = cross_val_predict(flat, titles[train], paths[train], method="decision_function")
new_logits = flat.fit(titles[train], paths[train]).decision_function(titles[test])
on_logits = mt.Hierarchy(graph, exclusive=True).fit(logits, Y)

figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
for name, p in [
    ("TF-IDF", on_text.predict_distribution(titles[test])),
    ("a flat model's logits", on_logits.predict_distribution(new_logits)),
]:
    loss = mt.losses.HierarchicalLoss(graph)
    print(f"From {name}: {loss(Y_test, p.decode(loss)):.3f} first mistakes a product")
    answers = [p.marginals() >= level for level in (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)]
    scores = [mt.losses.hierarchical_scores(Y_test, H, graph) for H in answers]
    axes.plot([s.recall for s in scores], [s.precision for s in scores], "o-", label=name)
axes.set(xlabel="hierarchical recall", ylabel="hierarchical precision")
axes.set_title("Asking for 99% certainty (left) down to 50% (right)")
axes.legend(title="features")
figure.savefig("taxonomy.png", dpi=90)
