"""The steps that take a file of each earlier format to the next.

Steps run in order, on `Record`s. They import no class and no constant that may change later.
Once a format is released, the steps that lead to it are fixed, and further ones start a new list.
"""

from typing import Any

from mtgraph.saving import records
from mtgraph.saving.records import Record, Step


def _family_as_its_own_class(family: Record) -> Record:
    if (name := family["name"]) in ("categorical", "ordinal"):
        return Record(name.title(), {"link": "logit", "n_states": family["n_states"]})
    cls = "NegativeBinomial" if name == "negbin" else name.title()
    return Record(cls, {"link": family["link"]})


def _name_terms(model: Record) -> Record:
    """The calibration's and the ranker's weights were arrays, in the order of these names."""
    if not model.is_fitted:
        return model
    combination = model["combination_"]
    calibration, ranker = combination["calibration"], combination["ranker"]
    of_labels = ["mean", "prior"]
    of_sets = ["independent", "squared distance", "prior", "log count", "seen at most once"]
    of_sets += ["unseen and empty", "size"]
    for name, member in zip(model["member_names_"], model["members_"], strict=True):
        of_labels += [f"{name}: score", f"{name}: logit"]
        if member.name in ("ForestMember", "NeighbourMember") or (
            member.name == "KernelMember" and member["dual"].shape[1] > member["n_labels"]
        ):
            of_sets += [f"{name}: score", f"{name}: log score"]
    of_labels += ["row peak", "row total", "share of peak"]
    if len(calibration["coef"]) > len(of_labels):
        of_labels += ["parent's mean", "parent's prior"]

    def named(part: Record, names: list[str]) -> Record:
        return part.replace(coef=dict(zip(names, part["coef"].tolist(), strict=True)))

    combination = combination.replace(
        calibration=named(calibration, of_labels),
        ranker=None if ranker is None else named(ranker, [*of_sets, "rest", "rest: entropy"]),
    )
    return model.replace(combination_=combination)


_WEIGHTED_MODELS = (
    "AutoClassifier",
    "AutoRegressor",
    "BayesNet",
    "BernoulliMixture",
    "BinaryRelevance",
    "CRF",
    "ClassifierChain",
    "CompressedSensing",
    "CurdsAndWhey",
    "Ensemble",
    "ExactFPlugin",
    "Ficyreg",
    "GaussianCRF",
    "Hierarchy",
    "JamesStein",
    "JointForest",
    "JointRidge",
    "KernelDependency",
    "LabelPowerset",
    "LabelRanker",
    "MeanRegularized",
    "PairwiseRanker",
    "ReducedRank",
    "Stacking",
    "StructuredSVM",
    "TunedThresholds",
    "WeightedBinaryRelevance",
)


def _without_refits(ensemble: Record) -> Record:
    """A bootstrap kept only its penalised members, which give no interval that holds."""
    return ensemble.replace(refits_=[], spread_factor_=1.0) if ensemble.is_fitted else ensemble


def _with_fitted_l1_ratio(model: Record) -> Record:
    return model.replace(l1_ratio_=model["l1_ratio"]) if "alpha_" in model.fields else model


FROM_FORMAT_1: list[Step] = [
    # Features and targets
    records.add_fields("FeatureEncoder", curves=()),
    records.add_fields(_WEIGHTED_MODELS, weighting="repeats"),
    records.add_fields("FeatureColumns", types=(), ids=(), missing=(), index_name=None),
    records.add_fields("FeatureColumns", flagged=(), texts=()),
    records.add_fields("FeatureEncoder", input_names=None),
    # The order of the codes was that of quantiles and of `classes_`, and the later of two was on.
    records.add_fields("TargetSpace", without_on=(), without_order=(), class_order=()),
    records.add_fields("TargetSpace", cell_types=(), lists=None, missing=()),
    #
    # Families and GLMs
    Step("Family", _family_as_its_own_class),
    records.add_fields("Binary", on=None),
    records.add_fields("Ordinal", order=()),
    records.add_fields("NegativeBinomial", alpha=None),
    records.add_fields("Coefficients", auxiliary=None),
    #
    # Directed models and hierarchies
    records.drop_fields(
        ("BayesNet", "BinaryRelevance", "ClassifierChain", "Hierarchy"), "input_scale_"
    ),
    *(
        Step(name, _with_fitted_l1_ratio)
        for name in ("BayesNet", "BinaryRelevance", "ClassifierChain", "Hierarchy")
    ),
    records.add_fields("Hierarchy", prune=0.0),
    records.add_fields("Network", typical_offsets=None),
    #
    # Label sets and wrappers
    records.add_fields(("Ensemble", "BernoulliMixture", "JointForest"), inference="auto"),
    records.add_fields(("LabelPowerset", "LabelRanker"), inference="auto"),
    records.add_fields(("AutoClassifier", "AutoRegressor"), inference="auto"),
    Step("Ensemble", _without_refits),
    #
    # AutoClassifier
    records.rename_fields("LeafSets", shares="values"),
    records.rename_class("LeafSets", "Forest"),
    Step("AutoClassifier", _name_terms),
    #
    # Regression, ranking and dyadic models
    records.rename_class("RegressionForest", "Forest"),
    records.add_fields("ErrorScale", powers=0.0, levels=1.0),
    records.add_fields("AutoRegressor", warp_=None, score_correlation_=None),
    #
    # Files and the command line
    records.add_fields("Layout", types=(), missing=(), levels=()),
    records.add_fields("Taxonomy", aliases=()),
]

FROM_FORMAT_2: list[Step] = [
    records.add_fields("Layout", weights=None, groups=None),
    records.add_fields("AutoClassifier", label_tree_=None),
    records.add_fields("LinearMember", unsquashes=False),
    records.add_fields("NeighbourMember", sharpness=6.0, radii=0.0),
    records.add_fields("Combination", rival=None, refinement=None),
    records.add_fields(
        "AutoRegressor",
        member_names_=(
            *("ridge", "curds and whey", "kernel ridge"),
            *("deep trees", "shallow trees", "ridge + trees"),
        ),
    ),
]

MIGRATIONS = {1: FROM_FORMAT_1, 2: FROM_FORMAT_2}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(tree: Any, version: int) -> Any:
    """The tree of a file in format `version`, as the present format would hold it."""
    for earlier in range(version, FORMAT_VERSION):
        tree = records.apply(MIGRATIONS[earlier], tree)
    return tree
