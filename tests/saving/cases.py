"""The fits behind the kept files: between them, everything that a fit can store.

A kept file is asked about the first `N_ASKED` rows of its case's data, which its fit did not see.
So the data of an existing case must never change. To cover something new, add a case.
New random data goes below the old, since all of it comes from one stream.
"""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.genmod import families

import mtgraph as mt

N_ASKED = 6
N = N_ASKED + 60


@dataclass(frozen=True)
class Fit:
    """A model fitted in Python. `options` go to `fit`, and `asking` to every prediction."""

    model: Callable[[], Any]
    Y: Any
    X: Any = field(default_factory=lambda: TABLE)
    options: dict[str, Any] = field(default_factory=dict)
    asking: dict[str, Any] = field(default_factory=dict)

    def fit(self):
        return self.model().fit(self.X[N_ASKED:], self.Y[N_ASKED:], **self.options)


@dataclass(frozen=True)
class Unfitted:
    """A model that is saved as it was made, and asked only for its parameters."""

    fit: Callable[[], Any]


@dataclass(frozen=True)
class Completion:
    """A `MatrixCompletion` of `Y`, which is asked for the cells at `rows` and `columns`."""

    Y: Any
    rows: Any
    columns: Any
    options: dict[str, Any] = field(default_factory=dict)
    asking: dict[str, Any] = field(default_factory=dict)

    def fit(self):
        return mt.MatrixCompletion(2).fit(self.Y, **self.options)


@dataclass(frozen=True)
class Command:
    """A model written by ``mtgraph fit``, from `n_heading` lines and then a line a row."""

    lines: list[str]
    options: str
    suffix: str = ".csv"
    n_heading: int = 1


# Unlike that of `default_rng`, this stream is the same in every version of numpy.
random = np.random.RandomState(0)


def noisy(scores, scale=1.0):
    return scores + scale * random.normal(size=np.shape(scores))


def with_gaps(table, share=0.15):
    return table.mask(random.uniform(size=table.shape) < share)


def words(codes, *levels):
    return np.array(levels, object)[np.asarray(codes, int)]


def thirds(values):
    return np.digitize(values, np.quantile(values, [1 / 3, 2 / 3]))


def csv_lines(table, **options):
    return table.round(3).to_csv(**{"index": False, "lineterminator": "\n"} | options).splitlines()


ARRAY = random.normal(size=(N, 3))
SPARSE = sparse.csr_array(np.abs(np.hstack([ARRAY, -ARRAY]).clip(None, -0.5) + 0.5))
TABLE = pd.DataFrame(
    {
        "u": ARRAY[:, 0],
        "v": np.where(np.arange(N) % 7 == 1, np.nan, 100 + 20 * ARRAY[:, 1]),
        "soil": words(np.where(np.arange(N) % 9 == 2, 3, thirds(ARRAY[:, 2])), *"xyz", None),
        "wet": random.uniform(size=N) < 0.4,
    }
)
SCORES = noisy(ARRAY @ random.normal(size=(3, 4)) + random.normal(size=(N, 1)))
REALS = pd.DataFrame(SCORES, columns=list("abcd"))
LABELS = (REALS > 0).astype(int)
COUNTS = pd.DataFrame(random.poisson(np.exp(0.5 + SCORES / 3)), columns=list("abcd"))
POSITIVE = np.exp(REALS / 3)
WORDS = pd.DataFrame(
    {
        "assay": words(LABELS["a"], "inactive", "active"),
        "answer": words(LABELS["b"], "no", "yes"),
        "seen": words(LABELS["c"], "absent", "present"),
        "pet": words(LABELS["d"], "dog", "cat"),
    }
)
TWO_VALUES = pd.DataFrame(
    {
        "sign": 2 * LABELS["a"] - 1,
        "coded": 2 - LABELS["b"],
        "flag": LABELS["c"].astype(bool),
        "backwards": pd.Categorical(words(LABELS["d"], "no", "yes"), ["yes", "no"]),
    }
)
RISK = words(thirds(REALS["a"]), "low", "medium", "high")
STATES = pd.DataFrame(
    {
        "risk": RISK,
        "size": pd.Categorical(words(thirds(REALS["b"]), *"SML"), list("SML"), ordered=True),
        "stars": 1 + 2 * thirds(REALS["c"]),
        "d": LABELS["d"],
    }
)
MIXED = pd.DataFrame({"a": COUNTS["a"], "b": POSITIVE["b"], "c": REALS["c"], "d": LABELS["d"]})
MIXED_FAMILIES = {"a": "poisson", "b": "gamma", "c": "gaussian"}
MANY_LABELS = (noisy(SCORES @ random.normal(size=(4, 24)), 2) > 0).astype(int)
TEXTS = [
    " ".join(np.array(["ant", "bee", "cod", "doe"])[row > 0]) + " zoo" for row in noisy(SCORES)
]

CHAIN = nx.DiGraph(["ab", "bc", "cd"])
TREE = nx.DiGraph(["ab", "ac", "cd"])
DIAMOND = nx.DiGraph(["ab", "ac", "bd", "cd"])
IN_TREE = LABELS.assign(a=LABELS.max(axis=1), c=LABELS[["c", "d"]].max(axis=1))
ONE_PATH = IN_TREE.assign(b=IN_TREE["b"] * (1 - IN_TREE["c"]))
IN_DIAMOND = IN_TREE.assign(b=LABELS[["b", "d"]].max(axis=1))
PATHS = words(thirds(REALS["a"]) + 2 * LABELS["b"], "f/apple", "f/pear", "t/saw", "t", "t/axe")

OFFSET = random.normal(size=(N, 4)) / 2
COLUMN_FEATURES = random.normal(size=(6, 2))
ROW_KERNEL = np.exp(-((ARRAY[:, None] - ARRAY[N_ASKED:]) ** 2).sum(axis=2) / 4)
COLUMN_KERNEL = COLUMN_FEATURES @ COLUMN_FEATURES[:4].T
RECORDS = (np.repeat(np.arange(12), 4), np.tile(np.arange(4), 12), SCORES[:12].ravel())

# Labels that step with single features, so that boosting joins in, and that only come in sets of
# even or of odd size, which no model of pairs can learn, so that the sets are ranked.
WIDE = random.normal(size=(N_ASKED + 150, 6))
STEPS = (noisy(WIDE[:, :4], 0.2) > [0.5, -0.3, 0, 0.4]).astype(int)
EVEN_SETS = np.column_stack([STEPS[:, :3], STEPS[:, :3].sum(axis=1) % 2])
ODD_SETS = np.column_stack([STEPS[:, :3], 1 - EVEN_SETS[:, 3]])
WORD_COUNTS = np.random.RandomState(1).poisson(0.1, (N, 65))
# A target for each member of `AutoRegressor` to be best at.
SHAPES = np.column_stack(
    [
        noisy(WIDE.sum(axis=1), 0.05),
        noisy(WIDE.sum(axis=1), 3),
        noisy(np.sin(2 * WIDE[:, 0]), 0.1),
        noisy(np.sign(WIDE[:, 1]), 0.05),
        noisy(np.sign(WIDE[:, 2:]).sum(axis=1), 3),
        noisy(WIDE.sum(axis=1) + 2 * np.sign(WIDE[:, 3]), 0.1),
        noisy(WIDE[:, 4], np.exp(WIDE[:, 5])),
    ]
)
GAPPED_REALS_1 = with_gaps(REALS)
GAPPED_STATES_1 = with_gaps(STATES)
GAPPED_STATES_2 = with_gaps(STATES)
GAPPED_LABELS_1 = with_gaps(LABELS)
GAPPED_STATES_3 = with_gaps(STATES)
GAPPED_REALS_2 = with_gaps(REALS)
GAPPED_REALS_3 = with_gaps(REALS)
GAPPED_REALS_4 = with_gaps(REALS)
RARE_SETS = np.column_stack([ODD_SETS, noisy(WIDE[:, 4:]) > 1.5]).astype(int)


def chain(**settings):
    return lambda: mt.ClassifierChain(**{"alpha": 1} | settings)


def with_offset(model, Y, offset):
    return Fit(model, Y, options={"offset": offset[N_ASKED:]}, asking={"offset": offset[:N_ASKED]})


def dyadic(model, X, columns, Y=SCORES):
    return Fit(model, Y, X, {"column_features": columns[:4]}, {"column_features": columns})


FAMILIES = {
    "poisson": Fit(chain(family="poisson"), COUNTS),
    "negbin": Fit(chain(family="negbin"), COUNTS**2),
    "negbin_independent": Fit(lambda: mt.BinaryRelevance(family="negbin"), COUNTS**2),
    "zinb": Fit(chain(family=mt.families.ZeroInflated()), COUNTS**2),
    "tweedie": Fit(chain(family=mt.families.Tweedie()), COUNTS**1.5),
    "gamma": Fit(chain(family="gamma"), POSITIVE),
    "gaussian": Fit(chain(family="gaussian"), GAPPED_REALS_1),
    "probit": Fit(chain(family="probit"), LABELS),
    "cloglog": Fit(chain(family="cloglog"), LABELS),
    "categorical": Fit(chain(family="categorical"), STATES),
    "ordinal": Fit(chain(family={"stars": "ordinal"}), STATES),
    "ordinal_words": Fit(chain(family={"risk": "ordinal"}), STATES),
    "declared_order": Fit(
        chain(family={"risk": mt.families.Ordinal(["low", "medium", "high"])}), STATES
    ),
    "listed_labels": Fit(chain(), pd.Series(["a|b", "b", "c|a"] * (N // 3))),
    "mixed": Fit(lambda: mt.BayesNet(CHAIN, family=MIXED_FAMILIES), MIXED),
    "mixed_independent": Fit(lambda: mt.BinaryRelevance(family=MIXED_FAMILIES), MIXED),
    "statsmodels_links": Fit(
        lambda: mt.BinaryRelevance(
            family={
                "a": families.Binomial(),
                "b": families.Binomial(families.links.Probit()),
                "c": families.Binomial(families.links.CLogLog()),
            }
        ),
        LABELS,
    ),
    "statsmodels_numbers": Fit(
        lambda: mt.BinaryRelevance(
            family={
                "a": families.Poisson(),
                "b": families.Gamma(families.links.Log()),
                "c": families.Gaussian(),
                "d": families.NegativeBinomial(alpha=0.3),
                "e": families.Gaussian(families.links.Log()),
            }
        ),
        MIXED.assign(d=COUNTS["d"] ** 2, e=POSITIVE["a"]),
    ),
    "offset_by_row": with_offset(chain(family="poisson"), COUNTS, OFFSET[:, 0]),
    "offset_by_cell": with_offset(chain(), LABELS, OFFSET),
    "offset_crf": with_offset(lambda: mt.CRF(alpha=1), LABELS, OFFSET),
}

TARGETS = {
    "words": Fit(chain(), WORDS),
    "words_f1": Fit(chain(loss="f1"), WORDS),
    "words_crf": Fit(lambda: mt.CRF(alpha=1), WORDS),
    "words_powerset": Fit(lambda: mt.LabelPowerset(alpha=1), WORDS),
    "words_ranker": Fit(lambda: mt.WeightedBinaryRelevance(alpha=1), WORDS),
    "words_thresholds": Fit(lambda: mt.TunedThresholds(chain()(), "f1_macro", beta=2.0), WORDS),
    "words_f_plugin": Fit(lambda: mt.ExactFPlugin(loss=mt.losses.FBeta(2), alpha=1), WORDS),
    "two_values": Fit(chain(), TWO_VALUES),
    "states_with_gaps": Fit(chain(), GAPPED_STATES_1),
    "states_crf": Fit(lambda: mt.CRF(alpha=1, edge_features=True), STATES),
    "states_svm": Fit(lambda: mt.StructuredSVM("tree", alpha=1), STATES),
    "states_forest": Fit(lambda: mt.JointForest(n_estimators=5), GAPPED_STATES_2),
    "states_powerset": Fit(lambda: mt.LabelPowerset(alpha=1), STATES),
    "states_stacking": Fit(lambda: mt.Stacking(alpha=1, family="categorical"), STATES),
    "unusual_names": Fit(
        chain(),
        LABELS.set_axis([datetime.date(2020, 1, 2), pd.Interval(0, 1.5), b"c", 4], axis=1),
    ),
    "constant_labels": Fit(chain(), LABELS.assign(b=0, c=1)),
    "constant_word": Fit(chain(), STATES.assign(risk="low")),
    "vector_binary": Fit(chain(), LABELS["a"].to_numpy(), ARRAY),
    "vector_words": Fit(chain(), WORDS["assay"]),
    "vector_classes": Fit(chain(), RISK, ARRAY),
    "vector_numbers": Fit(mt.JointRidge, REALS["a"]),
    "sparse": Fit(chain(l1_ratio=0.5), sparse.csr_array(LABELS.to_numpy()), SPARSE),
    "tuple_names": Fit(
        chain(), LABELS.set_axis(pd.MultiIndex.from_product([["tag"], list("abcd")]), axis=1)
    ),
}

LOSSES = {
    "loss_hamming": Fit(
        lambda: mt.ClassifierChain(
            alpha=1, loss=mt.losses.Hamming({"a": 5}, 2, pd.Series([1.0, 2, 3, 4], list("abcd")))
        ),
        LABELS,
    ),
    "loss_subset": Fit(chain(loss=mt.losses.SubsetZeroOne()), LABELS),
    "loss_f_beta": Fit(chain(loss=mt.losses.FBeta(3)), LABELS),
    "loss_jaccard": Fit(chain(loss=mt.losses.Jaccard()), LABELS),
    "loss_rank": Fit(chain(loss=mt.losses.RankLoss(normalize=False)), LABELS),
    "loss_precision": Fit(chain(loss=mt.losses.PrecisionAtK(2)), LABELS),
    "loss_log": Unfitted(chain(loss=mt.losses.LogLoss())),
    "loss_kendall": Fit(chain(loss=mt.losses.KendallTau()), LABELS),
    "loss_hierarchical": Fit(
        lambda: mt.Hierarchy(TREE, loss=mt.losses.HierarchicalLoss(TREE)), IN_TREE
    ),
    "loss_pinball": Fit(lambda: mt.JointRidge(loss=mt.losses.Pinball(0.9)), REALS),
    "loss_by_target": Fit(
        lambda: mt.BinaryRelevance(
            family=MIXED_FAMILIES,
            loss={"a": mt.losses.Absolute(), "b": mt.losses.Squared(), "c": "absolute"},
        ),
        MIXED,
    ),
}

JOINT_MODELS = {
    "long_chain": Fit(chain(alpha=3), MANY_LABELS),
    "chain_approximate": Fit(chain(inference="approximate"), LABELS),
    "chain_by_index": Fit(chain(order=pd.Index(list("dbca"))), LABELS),
    "chain_by_range": Fit(chain(order=range(3, -1, -1)), LABELS.to_numpy(), ARRAY),
    "chain_by_objects": Fit(chain(order=np.array(list("cadb"), object)), LABELS),
    "chain_random": Fit(
        lambda: mt.ClassifierChain(
            "random", alpha=np.float64(2), random_state=np.random.RandomState(3)
        ),
        LABELS,
    ),
    "chain_unscaled": Fit(chain(standardize=False), LABELS),
    "chain_weighted": Fit(chain(), LABELS, options={"sample_weight": 1 + np.arange(60) % 3}),
    "chain_spline": Fit(chain(features="spline"), LABELS),
    "chain_rbf": Fit(chain(features="rbf"), LABELS[:30], SPARSE[:30]),
    "learned_graph": Fit(
        lambda: mt.BayesNet(
            "auto", required_edges={("a", "d")}, forbidden_edges=frozenset([("a", "b")])
        ),
        LABELS,
    ),
    "label_tree_pair": Fit(lambda: mt.LabelTree(2, leaf_size=4), MANY_LABELS),
    "label_tree_words": Fit(
        lambda: mt.LabelTree(leaf_size=2),
        LABELS,
        sparse.csr_array(np.tile(SPARSE.toarray(), 9).round()),
    ),
    "hierarchy_dag": Fit(lambda: mt.Hierarchy(DIAMOND), IN_DIAMOND),
    "hierarchy_added_node": Fit(lambda: mt.Hierarchy(TREE), IN_TREE[["b", "c", "d"]]),
    "hierarchy_one_path": Fit(lambda: mt.Hierarchy(TREE, exclusive=True), ONE_PATH),
    "hierarchy_sparse": Fit(
        lambda: mt.Hierarchy(TREE),
        sparse.csr_array(IN_TREE.to_numpy()),
        sparse.hstack([SPARSE, sparse.csr_array((N, 200))], format="csr"),
        {"target_names": list("abcd")},
    ),
    "crf_loops": Fit(lambda: mt.CRF(nx.complete_graph("abcd"), alpha=1), GAPPED_LABELS_1),
    "crf_margin": Fit(lambda: mt.CRF(alpha=1, margin=mt.losses.Hamming(1, 2)), LABELS),
    "crf_approximate": Fit(
        lambda: mt.CRF(nx.complete_graph("abcd"), alpha=3, inference="approximate"), LABELS
    ),
    "svm_submodular": Fit(
        lambda: mt.StructuredSVM(nx.complete_graph("abcd"), alpha=1, submodular=True), LABELS
    ),
    "svm_f1": Fit(lambda: mt.StructuredSVM(loss="f1", alpha=1), LABELS),
    "latent_spatial": Fit(
        lambda: mt.LatentFactors(2, spatial=[0, 1], random_effects=[2]),
        LABELS,
        np.column_stack([np.sin(np.arange(N)), np.arange(N) / N, np.arange(N) % 4]),
    ),
    "latent_traits": Fit(
        lambda: mt.LatentFactors(traits=pd.DataFrame({"mass": [1.0, 3, 2, 5]}, list("abcd"))),
        LABELS,
    ),
    "mixture_sparse": Fit(lambda: mt.BernoulliMixture(3, alpha=1), MANY_LABELS[:, :8], SPARSE),
    "ensemble_weighted": Fit(
        lambda: mt.Ensemble(
            [mt.Hierarchy(TREE, alpha=1), mt.CRF(alpha=1)], weights=[3, 1], bootstrap=True
        ),
        IN_TREE,
    ),
    "auto_sets": Fit(lambda: mt.AutoClassifier(effort=0.02), EVEN_SETS, WIDE),
    "auto_never_empty": Fit(
        lambda: mt.AutoClassifier(effort=0.02), ODD_SETS, sparse.csr_array(WIDE.clip(0))
    ),
    "auto_rare_sets": Fit(lambda: mt.AutoClassifier(effort=0.02), RARE_SETS, WIDE),
    "auto_states": Fit(lambda: mt.AutoClassifier(effort=0.02), GAPPED_STATES_3),
    "auto_words": Fit(lambda: mt.AutoClassifier(effort=0.02), WORDS),
    "auto_dag": Fit(lambda: mt.AutoClassifier(DIAMOND, effort=0.02), IN_DIAMOND),
    "auto_rival": Fit(lambda: mt.AutoClassifier(effort=0.02), MANY_LABELS, ARRAY),
    "auto_counts": Fit(lambda: mt.AutoClassifier(effort=0.02), WORD_COUNTS[:, :3] > 0, WORD_COUNTS),
    "auto_many_tags": Fit(lambda: mt.AutoClassifier(effort=0.02), WORD_COUNTS > 0, WORD_COUNTS),
}

# Those that hold only mtgraph's own models open with any scikit-learn.
WITH_ESTIMATORS = {
    "own_classifier": Fit(
        lambda: mt.ClassifierChain(estimator=mt.BinaryRelevance(alpha=1)), STATES.assign(e=0)
    ),
    "own_regressor": Fit(
        lambda: mt.ClassifierChain(estimator=mt.JointRidge(alpha=1)), REALS.assign(d=2.5)
    ),
    "own_hierarchy": Fit(
        lambda: mt.Hierarchy(TREE, estimator=mt.BinaryRelevance(alpha=1)), IN_TREE
    ),
    "own_one_path": Fit(
        lambda: mt.Hierarchy(TREE, exclusive=True, estimator=mt.BinaryRelevance(alpha=1)), ONE_PATH
    ),
    "own_powerset": Fit(lambda: mt.LabelPowerset(estimator=mt.BinaryRelevance(alpha=1)), LABELS),
    "own_f_plugin": Fit(lambda: mt.ExactFPlugin(estimator=mt.BinaryRelevance(alpha=1)), LABELS),
    "own_stacking": Fit(lambda: mt.Stacking(mt.JointRidge(alpha=1)), REALS),
    "own_pipeline": Fit(lambda: Pipeline([("skip", "passthrough"), ("model", chain()())]), LABELS),
    "skops_classifier": Fit(lambda: mt.ClassifierChain(estimator=LogisticRegression()), LABELS),
    "skops_regressor": Fit(
        lambda: mt.ClassifierChain(estimator=Ridge(), family=MIXED_FAMILIES),
        MIXED[["a", "b", "c"]],
    ),
    "skops_pipeline": Fit(lambda: make_pipeline(StandardScaler(), chain()()), LABELS, ARRAY),
    "free_text": Fit(mt.BinaryRelevance, LABELS, TEXTS),
    "skops_text": Fit(lambda: mt.BinaryRelevance(features=TfidfVectorizer()), LABELS, TEXTS),
}

REGRESSORS_AND_RANKERS = {
    "auto_every_regressor": Fit(lambda: mt.AutoRegressor(effort=0.02), SHAPES, WIDE),
    "auto_regressor_sparse": Fit(lambda: mt.AutoRegressor(effort=0.02), GAPPED_REALS_2, SPARSE),
    "ridge_rbf": Fit(lambda: mt.JointRidge(features="rbf"), REALS[:30], TABLE[:30]),
    "gaussian_crf_graph": Fit(lambda: mt.GaussianCRF(nx.Graph(CHAIN)), GAPPED_REALS_3),
    "james_stein_point": Fit(lambda: mt.JamesStein([1, 0, -1, 0], noise_variance=2), REALS),
    "pooled": Fit(lambda: mt.MeanRegularized(pooling=np.inf), REALS),
    "pooled_labels": Fit(mt.MeanRegularized, WORDS),
    "pre_image": Fit(lambda: mt.KernelDependency(3, kernel="rbf"), REALS),
    "pre_image_labels": Fit(lambda: mt.KernelDependency(kernel="rbf"), LABELS),
    "compressed_numbers": Fit(lambda: mt.CompressedSensing(3, n_nonzero=2), REALS * LABELS),
    "ranker_stumps": Fit(lambda: mt.WeightedBinaryRelevance("exponential", n_stumps=8), LABELS),
    "ranker_hinge": Fit(lambda: mt.PairwiseRanker("hinge", alpha=1), LABELS),
    "plackett_luce": Fit(lambda: mt.LabelRanker("plackett-luce"), REALS.rank(axis=1)),
    "kronecker_rbf": dyadic(lambda: mt.KroneckerRidge(kernel="rbf"), ARRAY, COLUMN_FEATURES),
    "two_step_linear": dyadic(
        lambda: mt.TwoStepRidge((1.0, 2.0), kernel="linear"), TABLE, COLUMN_FEATURES
    ),
    "two_step_precomputed": dyadic(
        lambda: mt.TwoStepRidge(kernel="precomputed"), ROW_KERNEL, COLUMN_KERNEL
    ),
    "kronecker_rows_only": Fit(mt.KroneckerRidge, GAPPED_REALS_4),
    "completion_features": Completion(
        RECORDS,
        rows=[0, 5, 99],
        columns=[3, 1, 2],
        options={"row_features": ARRAY[:12], "column_features": COLUMN_FEATURES[:4]},
        asking={"row_features": ARRAY[[0, 5, 20]]},
    ),
    "completion_ratings": Completion(
        (REALS.clip(-2, 2).round() + 3).set_axis(pd.date_range("2020-01-01", periods=N)),
        rows=pd.to_datetime(["2020-01-02", "2020-02-01", "2021-01-01"]),
        columns=["b", "a", "d"],
    ),
}

SITES = TABLE.assign(site=[f"s{row}" for row in range(N)]).set_index("site")
TAGS = ["|".join(LABELS.columns[row > 0]) for row in LABELS.to_numpy()]
COMMANDS = {
    "command_words": Command(
        csv_lines(SITES.assign(**WORDS.set_axis(SITES.index), risk=RISK), index=True),
        "--targets assay,answer,seen,pet,risk --id-column site --drop wet --alpha 1",
    ),
    "command_offset": Command(
        csv_lines(TABLE.assign(effort=OFFSET[:, 0], times=2, **COUNTS), sep=";", decimal=","),
        "--targets -4 --family poisson --offset effort --weights times --model independent",
    ),
    "command_tags": Command(
        csv_lines(TABLE.assign(zip=words(LABELS["a"], "007", "010"), tags=TAGS)),
        "--targets tags --tags | --text zip --model chain --alpha 1",
    ),
    "command_types": Command(
        csv_lines(
            TABLE.assign(
                price=[f"${100 * row:,}.50" for row in range(N)],
                day=[f"{row % 28 + 1}/03/2024" for row in range(N)],
                ticked=words(LABELS["a"], "", "x"),
                asked=words(LABELS["b"], "no", "yes"),
                **LABELS,
            )
        ),
        f"--targets -{LABELS.shape[1]} --missing -999 --model independent --alpha 1",
    ),
    "command_paths": Command(csv_lines(TABLE.assign(kind=PATHS)), "--targets kind --paths /"),
    "command_no_header": Command(
        csv_lines(pd.DataFrame(np.hstack([ARRAY, SCORES])), header=False),
        "--targets -4 --no-header --model ridge",
        n_heading=0,
    ),
    "command_libsvm": Command(
        [
            ",".join(map(str, np.flatnonzero(labels)))
            + "".join(f" {column}:{value:.3f}" for column, value in enumerate(row, 1))
            for labels, row in zip(ODD_SETS, WIDE[:N], strict=False)
        ],
        "--model independent --alpha 1",
        suffix=".svm",
        n_heading=0,
    ),
}

CASES = (
    FAMILIES | TARGETS | LOSSES | JOINT_MODELS | WITH_ESTIMATORS | REGRESSORS_AND_RANKERS | COMMANDS
)

# Fits that the present release refuses, each with the reason. Their kept files must still answer.
RETIRED = {"ordinal_words": "words have no order until it is declared"} | dict.fromkeys(
    ["words_f1", "words_ranker", "words_thresholds", "words_f_plugin"],
    "neither of cat and dog is on until that is declared",
)
