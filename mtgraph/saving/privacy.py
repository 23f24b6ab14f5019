"""Which parts of a model hold training rows, so that no file gives them away unasked.

A class says so itself, in `holds_training_rows`: landmarks and neighbours are rows, and the splits
on the way to a leaf describe the few rows in it. Coefficients, vocabularies and lists of label sets
do not count. Objects of other libraries say nothing, and are judged by their attributes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from mtgraph.errors import Option, OptionError, Remedy

# Where scikit-learn and the boosting libraries keep rows, or trees.
_ATTRIBUTES_WITH_ROWS = {
    "X_",  # label propagation
    "X_fit_",  # kernel ridge and kernel PCA
    "X_train_",  # Gaussian processes
    "_Booster",  # LightGBM and XGBoost
    "_fit_X",  # neighbours, and imputation by them
    "_object",  # CatBoost
    "_predictors",  # histogram boosting
    "_x_scores",  # partial least squares: times the loadings, they are the rows
    "cluster_centers_indices_",  # affinity propagation
    "component_indices_",  # Nyström features
    "core_sample_indices_",  # DBSCAN
    "root_",  # BIRCH
    "support_vectors_",
    "tree_",
}
_MODELS_WITHOUT_ROWS = Remedy(
    "BayesNet, BinaryRelevance, ClassifierChain, CRF, Hierarchy, LabelTree, LabelPowerset, "
    'BernoulliMixture, JointRidge and GaussianCRF, without features="rbf" or parts of your own '
    "that keep rows",
    "--model bayes-net, independent, chain, crf, hierarchy, label-tree, powerset, mixture, ridge "
    "and gaussian-crf, without --features rbf",
)


def refusal(part: str) -> OptionError:
    """The error for saving a model in which `part` holds training rows."""
    return OptionError(
        f"Training rows could be read back from a file that holds {part}.",
        "Pass {} if all who get the file may see the data. These models hold none: {}.",
        Option("training_rows", value=True),
        _MODELS_WITHOUT_ROWS,
    )


def check_before_fit(model: Any) -> None:
    """Refuse one of mtgraph's models that will hold training rows once it is fitted."""
    if getattr(model, "holds_training_rows", False):
        raise refusal(f"a fitted {type(model).__name__}")
    if model.features == "rbf":
        raise refusal("the landmarks of kernel features")


def holds_rows(value: Any) -> bool:
    """Whether an object itself holds training rows. Its parts answer for themselves."""
    state = getattr(value, "__dict__", {})
    if isinstance(value, BaseEstimator):
        parameters = value.get_params(deep=False)
        state = {name: field for name, field in state.items() if name not in parameters}
        if all(name.endswith("_request") for name in state):  # not fitted
            return False
    if (declared := getattr(value, "holds_training_rows", None)) is not None:
        return bool(declared)
    library = type(value).__module__.partition(".")[0]
    if library == "mtgraph":
        return False
    if any(state.get(name) is not None for name in _ATTRIBUTES_WITH_ROWS):
        return True
    # Nothing is known of this estimator, so any table but its coefficients may be the rows.
    is_unknown = library != "sklearn" and hasattr(value, "fit")
    return is_unknown and any(_is_table(v) for name, v in state.items() if "coef" not in name)


def holder_within(foreign: Any) -> Any:
    """Another library's object, or the first of its parts, that holds training rows; else None."""
    waiting, seen = [foreign], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, type):
            continue
        seen.add(id(value))
        if holds_rows(value):
            return value
        if not hasattr(value, "holds_training_rows"):
            waiting.extend(_parts(value))
    return None


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from value.values()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        yield from value.flat
    elif hasattr(value, "fit") or not callable(value):  # a function's attributes are not saved
        yield from getattr(value, "__dict__", {}).values()


def _is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(row, list | np.ndarray) for row in value)
    is_array = isinstance(value, np.ndarray | pd.DataFrame) or sparse.issparse(value)
    return is_array and value.ndim > 1 and value.shape[0] > 1
