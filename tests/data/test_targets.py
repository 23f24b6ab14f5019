import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from mtgraph.data.targets import encode, read_targets

NAN = np.nan


def test_a_mixed_frame_goes_to_codes_and_back():
    grade = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    Y = pd.DataFrame(
        {"on": [0, 0, 0], "flag": [True, False, True], "size": ["XL", "S", "S"], "grade": grade}
        | {"stars": [5, 1, 3], "count": [0, 7, 2], "mass": [0.5, 1.5, 2.0]}
    )
    targets = read_targets(Y, {"count": "poisson", "mass": "gamma"})
    kinds = "binary binary categorical ordinal categorical poisson gamma"
    assert targets.space.kinds == tuple(kinds.split())
    assert_array_equal(targets.codes[0], [0, 1, 1, 0, 2, 0, 0.5])
    pd.testing.assert_frame_equal(targets.space.decode(targets.codes), Y.astype({"grade": "str"}))
    assert_array_equal(encode(targets.space, Y.iloc[:, ::-1]), targets.codes)


@pytest.mark.parametrize(
    "Y",
    [
        [[1, None], [0, 1]],
        np.array([[1, NAN], [0, 1]]),
        pd.DataFrame({"a": [True, False], "b": pd.array([None, True], "boolean")}),
        pd.DataFrame({"a": [1, 0], "b": pd.array([None, 1], "Int8")}),
        pl.DataFrame({"a": [1, 0], "b": [None, 1]}),
        pd.DataFrame({"a": ["yes", "no"], "b": pd.Categorical([None, "y"], ["n", "y"])}),
    ],
)
def test_every_spelling_of_a_gap_is_unobserved(Y):
    assert_array_equal(read_targets(Y).codes, [[1, NAN], [0, 1]])


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_sparse_targets_stay_sparse(form):
    targets = read_targets(form([[1, 1], [0, 1]]), observed=[[1, 0], [1, 1]], names=["a", "b"])
    assert_array_equal(targets.codes.toarray(), [[1, NAN], [0, 1]])
    assert targets.space.names == ("a", "b")


def test_numbers_beside_words_stay_numbers():
    space = read_targets([[1, "red"], [0, "blue"]]).space
    assert space.states == ((0, 1), ("blue", "red"))


@pytest.mark.parametrize(
    ("Y", "family", "message"),
    [
        ([0.5, 1.0], None, "continuous.*family="),
        (np.arange(100) % 30, None, "30 different integers.*family=.*AutoRegressor"),
        ([1, -2], "poisson", "whole counts.*row 1"),
        ([1, 2.5], "negbin", "whole counts.*row 1"),
        ([1, 0], "gamma", "positive.*row 1"),
        ([1, np.inf], "gaussian", "finite.*row 1"),
        ([0, 1], "poison", "Unknown family"),
        ([0, 1], {"x": "poisson"}, "Unknown target 'x'"),
        ([[NAN, NAN]], None, "no observed cell"),
        (pd.DataFrame([[0, 1]], columns=["a", "a"]), None, "more than one column named 'a'"),
        (pd.DataFrame({"a": [["a"], ["a", "b"]], "b": [0, 1]}), None, "MultiLabelBinarizer"),
        ([["a"], ["a", "b"]], None, "MultiLabelBinarizer"),
    ],
)
def test_bad_targets_name_their_cause(Y, family, message):
    with pytest.raises(ValueError, match=message):
        read_targets(Y, family)


def test_undeclared_counts_are_refused(public_data):
    with pytest.raises(ValueError, match="family="):
        read_targets(pd.read_csv(public_data.path("files/ecology/mite.csv"), index_col=0))


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        ([1j, 2j], None, "Complex data not supported"),
        ([0.5, 1.5, 2.5], "binary", "continuous"),
        ([0, 1, 2], "binary", "Only binary classification is supported."),
        ([0, 1, np.inf], "categorical", "infinity"),
        (np.linspace(0, 1, 50), "categorical", "continuous"),
        ([[1, 2], [3, -1]], "poisson", "Target 1 is poisson.* row 1"),
    ],
)
def test_values_that_the_family_cannot_take_are_named(y, family, message):
    with pytest.raises(ValueError, match=message):
        read_targets(y, family)


@pytest.mark.parametrize("observed", [[[1], [NAN]], [["yes"], ["no"]], [[True], [None]]])
def test_a_mask_is_not_guessed_from_text_or_nan(observed):
    with pytest.raises(ValueError, match="true or false in every cell"):
        read_targets([[1], [0]], observed=observed)
