"""The kind of distribution that answers best for a directed model."""

from functools import partial

import numpy as np

from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.chain import CompiledChain
from mtgraph.distributions.kinds.independent import Independent
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.distributions.kinds.sequential import Sequential
from mtgraph.distributions.kinds.tabulated import TabulatedNetwork
from mtgraph.distributions.network import Factors, Network
from mtgraph.errors import IntractableError
from mtgraph.inference import check_inference, engine_for
from mtgraph.rows import Array, Lazy

MAX_TABLE_SIZE = {"auto": 2**18, "exact": 2**24, "approximate": -np.inf}
FEW_OUTCOMES = 2**16  # listing these is quicker than filling large tables
MAX_SEPARATE_NORMALS = 256  # more than these do not pay for a covariance matrix of zeros


def directed_kind(
    factors: Factors, base: Lazy, inference: str = "auto", *, chain: bool = False
) -> Kind:
    """P(Y | x) for the `base` of each row. A discrete `chain` is never tabulated."""
    check_inference(inference)
    network, space = factors.network, factors.network.space
    has_edges = len(network.edges) > 0
    linear = factors if isinstance(factors, GLMFactors) else None
    if linear and linear.is_normal and (has_edges or space.n_targets <= MAX_SEPARATE_NORMALS):
        mean = Lazy(partial(_times, linear.total_effects), base)
        return Normal(space, mean, linear.covariance)
    if not space.is_discrete and not has_edges:
        return Independent(factors, base)
    if not (chain and has_edges) and is_narrow(network, inference):
        return TabulatedNetwork(factors, base, "exact" if inference == "exact" else "auto")
    if linear and linear.is_softmax and linear.chain.is_moderate:
        kind: Sequential = CompiledChain(linear, base, inference)
    else:
        kind = Sequential(factors, base, inference)
    if inference == "exact" and not kind.lists_everything:
        if chain and is_narrow(network, inference):
            return TabulatedNetwork(factors, base, inference)
        raise IntractableError(
            f"The graph is too wide for exact inference (its width is at least "
            f"{np.diff(network.adjacency.indptr).max()}), or it links numeric targets that are not "
            "all Gaussian. Use inference='auto' for estimates, or a sparser graph."
        )
    return kind


def is_narrow(network: Network, inference: str = "auto") -> bool:
    """Whether to tabulate the factors for a junction tree."""
    space = network.space
    if not space.is_discrete or not len(network.edges):
        return space.is_discrete
    limit = MAX_TABLE_SIZE[inference]
    if inference == "auto" and space.n_outcomes <= FEW_OUTCOMES:
        limit = 2**12
    if network.table_size > limit + 64 * space.starts[-1]:
        return False
    try:
        return engine_for(network.factor_graph, inference).exact
    except IntractableError:
        return False


def _times(matrix: Array, rows: Array) -> Array:
    return rows @ matrix
