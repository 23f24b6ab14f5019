"""Set the intercepts of counts and amounts so that their means add up to the training data.

The negative binomial likelihood gives large counts little weight, so a penalised fit leaves its
means too low. In a chain the shortfall compounds: each child is fitted on real parents, but its
mean is an average over drawn ones. So, parents first, each count's intercept is moved by

    log Σ w y - log Σ w E[y | x],

with the expectation taken over draws of its ancestors, which have been moved already. This is
calibration in the large (Van Calster and others, 2016), applied to the marginal means.
"""

from dataclasses import replace

import numpy as np

from mtgraph.data.training import TrainingData
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.directed import directed_kind
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.families.links import LOG
from mtgraph.fitting.em import draw_missing
from mtgraph.rows import Array, Lazy

N_DRAWS = 2**14  # over all rows, and at least one for each


def total_shifts(factors: GLMFactors, data: TrainingData) -> Array:
    """(C,): what to add to the intercepts of `factors`, which take the features of `data`."""
    network, columns = factors.network, factors.coefficients.columns
    is_adjusted = data.space.has_presence & [
        family.link_function is LOG for family in factors.families
    ]
    data = data.merged()  # so that the draws depend neither on the rows' order nor on their copies
    base, Y = factors.from_features(data.X, data.offset), _completed(factors, data)
    weights, Y = data.weights[:, None] * ~np.isnan(Y), np.nan_to_num(Y)
    has_children = network.adjacency.sum(axis=1) > 0
    shape = len(data), -(-N_DRAWS // len(data))
    inputs = np.empty((network.input_starts[-1] if has_children.any() else 0, *shape))
    shifts = np.zeros(len(factors.coefficients.intercept))
    stream = RandomStream((data.seed,), shared=False)
    for target in network.order.tolist():
        seen = network.seen_by(target)
        given = factors.conditional(
            target, base, inputs[seen] if len(seen) else np.empty((0, 1, 1))
        )
        if is_adjusted[target] and (total := weights[:, target] @ Y[:, target]) > 0:
            shift = np.log(total / (weights[:, target] @ given.mean().mean(axis=1)))
            shifts[columns(target)], given = shift, replace(given, scores=given.scores + shift)
        if has_children[target]:
            drawn = given.draw(stream[target][0].uniform(*shape), stream[target][1])
            span = slice(*network.input_starts[target : target + 2])
            inputs[span] = factors.inputs_from(target, drawn, base)
    return shifts


def _completed(factors: GLMFactors, data: TrainingData) -> Array:
    """Y, with draws for its missing cells if there are edges.

    Whether a cell is missing may depend on a linked target, which would bias the observed total.
    """
    rows = np.flatnonzero(np.isnan(data.Y).any(axis=1))
    if not (rows.size and len(factors.network.edges)):
        return data.Y
    incomplete, Y = data[rows], data.Y.copy()
    kind = directed_kind(factors, Lazy(factors.from_features, incomplete.X, incomplete.offset))
    Y[rows] = draw_missing(Distribution(kind), incomplete.Y, 1, data.seed + 1)
    return Y
