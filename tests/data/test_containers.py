"""One data set gives one answer, whatever holds it and in whatever order."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import mtgraph as mt
from mtgraph.data.targets import read_targets

N = 60
TOLERANCE = 2e-3  # of the solver, which stops at other places in another order
FEATURES, TARGETS = ["depth", "mass", "soil", "day"], ["seen", "account", "pet", "risk", "count"]
FAMILY = {
    "pet": mt.families.Binary(on="cat"),
    "risk": mt.families.Ordinal(["low", "medium", "high"]),
    "count": "poisson",
}
EDGES = [("seen", "account"), ("account", "pet"), ("pet", "risk"), ("seen", "count")]
WRITERS = {
    ".csv": lambda table, path: table.to_csv(path, index=False),
    ".xlsx": lambda table, path: table.to_excel(path, index=False),
    ".parquet": lambda table, path: table.to_parquet(path, index=False),
    ".jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


def data_set(rng):
    depth = rng.normal(size=N).round(3)

    def level(*words):
        ranks = (depth + rng.normal(size=N)).argsort().argsort()
        return np.array(words)[ranks * len(words) // N]

    columns = {
        "depth": np.where(np.arange(N) % 11, depth, np.nan),
        "mass": [f"{mass:.1f} kg" for mass in rng.uniform(1, 9, N)],
        "soil": level("sand", "clay", "loam"),
        "day": [f"2024-03-{day:02}" for day in rng.integers(1, 29, N)],
        "seen": level("no", "yes"),
        "account": level("inactive", "active"),
        "pet": level("dog", "cat"),
        "risk": level("low", "medium", "high"),
        "count": rng.poisson(np.exp(depth / 2)),
    }
    table = pd.DataFrame(columns)
    table.loc[[3, 17], "soil"] = None
    return table


def with_shuffled_categories(table, rng):
    words = ["soil", "seen", "account", "pet", "risk"]
    levels = {name: rng.permutation(table[name].dropna().unique().tolist()) for name in words}
    return table.astype({name: pd.CategoricalDtype(levels[name]) for name in words})


def answer(X, Y, new, **arguments):
    """Each row's means, which count on as 1, and ordered states as 0, 1 and 2."""
    model = mt.BayesNet(nx.DiGraph(EDGES), alpha=1.0, family=FAMILY).fit(X, Y, **arguments)
    return model.predict_distribution(new).mean()[TARGETS].to_numpy()


@pytest.mark.parametrize("seed", range(3))
def test_every_container_and_order_gives_one_answer(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = data_set(rng)
    expected = answer(table[FEATURES], table[TARGETS], table[FEATURES])
    assert np.ptp(expected, axis=0).min() > 0.2

    def shuffled():
        rows = rng.permutation(N)
        features, targets = (rng.permutation(names).tolist() for names in (FEATURES, TARGETS))
        return rows, table.iloc[rows].reset_index(drop=True), features, targets

    for convert in pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_dict("list"):
        for has_categories in False, True:
            rows, given, features, targets = shuffled()
            given = with_shuffled_categories(given, rng) if has_categories else given
            X, Y, new = (convert(given[names]) for names in (features, targets, features[::-1]))
            assert_allclose(answer(X, Y, new), expected[rows], atol=TOLERANCE)

    rows, given, features, targets = shuffled()
    X, Y = given[features].to_numpy(), given[targets].to_numpy()
    assert_allclose(answer(X, Y, X, target_names=targets), expected[rows], atol=TOLERANCE)

    for suffix, write in WRITERS.items():
        rows, given, features, targets = shuffled()
        write(given[rng.permutation(features + targets)], path := tmp_path / f"data{suffix}")
        data = mt.read(path, targets=targets)
        assert_allclose(
            answer(data.X, data.Y, data.X), expected[rows], atol=TOLERANCE, err_msg=suffix
        )


def sparse_frames(n_rows, n_features):
    rng = np.random.default_rng(0)
    words = sparse.random_array((n_rows, n_features), density=5 / n_features, rng=rng)
    X = pd.DataFrame({f"w{j}": column for j, column in enumerate(words.toarray().T)})
    X.iloc[0, 1] = np.nan
    labels = {name: X[f"w{j}"] + rng.random(n_rows) > 0.8 for j, name in enumerate("abc")}
    Y = pd.DataFrame(labels).astype(pd.SparseDtype(bool, fill_value=False))
    return X.astype(pd.SparseDtype(float, 0)), Y


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"flag": pd.arrays.SparseArray(np.arange(N) % 7 == 0), "depth": np.arange(N) / 7},
        {"gappy": pd.arrays.SparseArray(np.tile([np.nan, 0, 2, 3], N // 4))},
        {"soil": ["sand", "clay"] * (N // 2), "day": pd.date_range("2020", periods=N)},
    ],
    ids=["alone", "numbers", "filled with NaN", "levels and dates"],
)
def test_sparse_columns_stay_sparse_and_mean_what_dense_ones_do(others):
    X, Y = sparse_frames(N, 20)
    X = X.assign(**others)
    plain_X, plain_Y = (
        pd.DataFrame({name: np.asarray(values) for name, values in frame.items()})
        for frame in (X, Y)
    )
    model, plain = (mt.BinaryRelevance(alpha=1).fit(*pair) for pair in [(X, Y), (plain_X, plain_Y)])
    assert sparse.issparse(model.encoder_.transform(X))
    assert sparse.issparse(read_targets(Y).codes)
    assert_allclose(model.encoder_.transform(X).toarray(), plain.encoder_.transform(plain_X))
    pd.testing.assert_frame_equal(model.describe(), plain.describe())
    expected = plain.predict_proba(plain_X)
    for fitted, new in (model, X[X.columns[::-1]]), (model, plain_X), (plain, X):
        pd.testing.assert_frame_equal(fitted.predict_proba(new), expected, atol=TOLERANCE)
