import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

import mtgraph as mt

STATES = {"size": ["S", "XL", "M"], "sale": ["no", "yes"], "sold": ["no", "yes"]}


def posterior(network, target, evidence=None):
    values = VariableElimination(network).query([target], evidence, show_progress=False).values
    return values / values.sum()


@pytest.fixture
def shop():
    network = DiscreteBayesianNetwork([("size", "sold"), ("sale", "sold")])
    sold = np.array([0.1, 0.5, 0.2, 0.7, 0.0, 0.9])
    network.add_cpds(
        TabularCPD("size", 3, [[0.2], [0.3], [0.5]], state_names={"size": STATES["size"]}),
        TabularCPD("sale", 2, [[0.6], [0.4]], state_names={"sale": STATES["sale"]}),
        TabularCPD("sold", 2, [1 - sold, sold], ["size", "sale"], [3, 2], STATES),
    )
    return network


def test_a_bayesian_network_goes_both_ways(shop):
    p = mt.io.from_pgmpy(shop)
    given = p.condition({"sold": "yes"})
    assert_allclose(given.marginal("size")[0], posterior(shop, "size", {"sold": "yes"}))
    assert p.mode().iloc[0].to_dict() == {"size": "M", "sold": "no", "sale": "no"}
    back = p.to_pgmpy()
    assert back.check_model()
    assert set(back.edges) == set(shop.edges)
    assert all(back.get_cpds(name) == shop.get_cpds(name) for name in STATES)
    assert isinstance(given.to_pgmpy(), DiscreteMarkovNetwork)
    assert_allclose(posterior(given.to_pgmpy(), "size"), given.marginal("size")[0])
    tree = mt.io.from_pgmpy(shop.to_junction_tree())
    assert_allclose(tree.marginal("sold"), p.marginal("sold"))


def test_a_larger_loopy_model_equals_pgmpy():
    rng = np.random.default_rng(0)
    names = [f"label {i}" for i in range(30)]
    scopes = [tuple(rng.choice(names[:-1], rng.integers(2, 4), replace=False)) for _ in range(30)]
    factors = {scope: rng.normal(size=(2,) * len(scope)) for scope in scopes}
    factors |= {(names[0], names[1]): np.eye(2), (names[1], names[0]): np.eye(2)}
    logits = pd.DataFrame(rng.normal(size=(2, 30)), columns=names)
    p = mt.FactorDistribution.from_scores(logits, factors)
    network = p.to_pgmpy(1)
    assert network.check_model()
    for name in names[0], names[13], names[-1]:
        assert_allclose(posterior(network, name)[1], p.marginals()[name][1])
    assert_allclose(mt.io.from_pgmpy(network).log_partition(), p.log_partition()[1:])


def test_states_are_matched_by_name():
    network = DiscreteMarkovNetwork([("a", "b")])
    network.add_factors(
        DiscreteFactor(["a"], [2], [3, 1], {"a": [1, 0]}),
        DiscreteFactor(["a", "b"], [2, 2], [1, 1, 1, 1], {"a": [0, 1], "b": [0, 1]}),
    )
    assert_allclose(mt.io.from_pgmpy(network).marginals(), [[0.75, 0.5]])


def test_extreme_scores_are_rescaled_or_refused():
    p = mt.FactorDistribution.from_scores([[1000, 0]], {(0, 1): np.log([[1, 1], [1, 3]])})
    assert_allclose(posterior(p.to_pgmpy(), 1), [0.25, 0.75])
    opposed = mt.FactorDistribution.from_scores([[1000, 0]], {(0, 1): [[0, 0], [-1000, -1000]]})
    with pytest.raises(ValueError, match="too far apart"):
        opposed.to_pgmpy()


def test_incomplete_models_are_refused(shop):
    shop.remove_cpds("sale")
    with pytest.raises(ValueError, match="no table for 'sale'"):
        mt.io.from_pgmpy(shop)
    with pytest.raises(ValueError, match="discrete pgmpy model"):
        mt.io.from_pgmpy({})
