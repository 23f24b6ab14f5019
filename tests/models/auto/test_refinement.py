"""What each label learns for itself, given scores whose relation to the truth is known."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

from mtgraph.models.auto.refinement import fit_refinement
from tests.models.auto.simulations import draw, explained, task_of


def members(X):
    """The shared logits, and two members' scores. `X` holds each member's logits for 3 labels."""
    first, second = np.hsplit(X, 2)
    return (first + second) / 2, {"first": expit(first), "second": expit(second)}


def truth(X):
    """Each of two labels follows another member, and the third follows the first label's logit."""
    return expit(np.column_stack([X[:, 0], X[:, 4], members(X)[0][:, 0]]))


@pytest.mark.parametrize("missing", [0, 0.3])
def test_labels_learn_whom_to_trust(missing):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 4000, 6))
    Y = np.where(rng.random((4000, 3)) < missing, np.nan, draw(truth(X)))
    task = task_of(X, Y)
    refinement, held_out = fit_refinement(task, *members(task.data.X))
    assert explained(expit(members(new)[0]), truth(new)) < 0.5
    assert explained(expit(refinement(*members(new))), truth(new)) > 0.75
    assert explained(expit(held_out), truth(task.data.X)) > 0.75


def test_a_few_very_wrong_logits_do_not_make_the_step_overshoot():
    X = np.random.default_rng(0).choice([-8.0, 8.0], size=(3000, 1))
    task = task_of(X, draw(np.where(X > 0, 0.97, 0.03)))
    logits, signs = task.data.X, 2 * task.labels - 1
    refined = fit_refinement(task, logits, {"only": expit(logits)})[1]
    before, after = (task.data.weights @ log_expit(signs * z) for z in (logits, refined))
    assert after > before


def test_logits_that_already_fit_are_left_alone():
    """Each x comes with both outcomes, and so explains nothing."""
    X = np.random.default_rng(0).normal(size=(100, 1)).repeat(2, axis=0)
    task = task_of(X, np.tile([[0], [1]], (100, 1)))
    logits = np.zeros(task.labels.shape)
    refinement, held_out = fit_refinement(task, logits, {"only": expit(task.data.X)})
    assert refinement is None
    assert (held_out == logits).all()
