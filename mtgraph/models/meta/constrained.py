"""A model whose probabilities, samples and decisions obey rules."""

import warnings
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from mtgraph.data.tables import index_of, preview
from mtgraph.data.training import RawData
from mtgraph.errors import BrokenRuleWarning
from mtgraph.models.meta.base import SingleWrapper, fit_clone
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rules.base import Rule
from mtgraph.rules.checks import checked, rows_that_obey


@estimator_dataclass
class Constrained(SingleWrapper):
    """Fit `model`, and predict with its distribution given that `rules` hold.

    Training rows that break a rule are kept, and a warning counts and names them.

    Parameters
    ----------
    model : a model of discrete targets
        By default `BinaryRelevance`. `predict` decides for its `loss`, unless this model has one.
    rules : one of `mtgraph.rules`, or a list of them

    Attributes
    ----------
    model_ : the fitted model, without the rules
    rules_ : tuple of rules

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[0.0], [1.0], [2.0]] * 10, [[1, 0], [1, 0], [0, 1]] * 10
    >>> model = mt.Constrained(mt.BinaryRelevance(alpha=1), [mt.rules.exactly_one()]).fit(X, Y)
    >>> model.predict_proba([[1.5]]).sum().round(9)
    np.float64(1.0)
    """

    model: Any = None
    rules: Any = ()
    _: KW_ONLY
    n_jobs: int | None = field(default=None, init=False)
    verbose: Any = field(default=None, init=False)

    def _query(self, X: Any, offset: Any, *, copy: bool = False) -> Any:
        return super()._query(X, offset, copy=copy).subject_to(self.rules_)

    def _fit_members(self, raw: RawData) -> None:
        self.rules_ = checked(raw.Y.space, self.rules)
        _warn_of_broken_rules(raw, self.rules_)
        self.model_ = fit_clone(self.template, raw)
        self.space_ = self.model_.space_


def _warn_of_broken_rules(raw: RawData, rules: tuple[Rule, ...]) -> None:
    space, codes = raw.Y.space, raw.Y.codes
    rows = np.flatnonzero(~rows_that_obey(space, rules, codes) & (raw.weights > 0))
    if not rows.size:
        return
    index = index_of(raw.X)
    names = rows if index is None else index[rows]
    broken = [(rule, names[~rows_that_obey(space, (rule,), codes[rows])]) for rule in rules]
    broken = sorted((pair for pair in broken if len(pair[1])), key=lambda pair: -len(pair[1]))
    details = [
        f"{rule!r} in row{'s' * (len(offenders) > 1)} {preview(offenders.tolist(), 5)}"
        for rule, offenders in broken[:5]
    ]
    warnings.warn(
        f"{len(rows):,} of {codes.shape[0]:,} training rows break a rule: {'; '.join(details)}"
        f"{'; ...' * (len(broken) > 5)}. They are kept in the fit, but no prediction will be like "
        "them. mt.rules.holds(rules, Y) finds them all.",
        BrokenRuleWarning,
        stacklevel=5,
    )
