"""Small data sets for examples and tests. Nothing is downloaded."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

__all__ = ["election_survey", "synthetic"]

SYNTHETIC_PROBLEMS = ("independent", "dependent", "xor")


def election_survey() -> tuple[pd.DataFrame, pd.DataFrame]:
    """944 respondents to the 1996 American National Election Study, as statsmodels ships it.

    Returns
    -------
    X : frame of age, education, income, days of TV news a week, and log local population
    Y : frame of five binary opinions

    Examples
    --------
    >>> X, Y = election_survey()
    >>> Y.columns.tolist()
    ['conservative', 'republican', 'votes_dole', 'clinton_is_liberal', 'dole_is_conservative']
    """
    from statsmodels.datasets import anes96

    survey = anes96.load_pandas().data
    names = {"educ": "education", "TVnews": "tv_news", "logpopul": "log_population"}
    X = survey[["age", "educ", "income", "TVnews", "logpopul"]].rename(columns=names)
    opinions = {
        "conservative": survey["selfLR"] >= 5,
        "republican": survey["PID"] >= 4,
        "votes_dole": survey["vote"] == 1,
        "clinton_is_liberal": survey["ClinLR"] <= 3,
        "dole_is_conservative": survey["DoleLR"] >= 5,
    }
    return X, pd.DataFrame(opinions).astype(np.int64)


def synthetic(
    problem: str, n_rows: int = 10_000, random_state: Any = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Two labels of two features that are uniform on [-1, 1], after Dembczyński's tutorial.

    Parameters
    ----------
    problem : "independent", "dependent" or "xor"
        The labels are independent given x; or the second also depends on the first; or there is
        no noise, and the second is the XOR of the features' signs, which no linear model fits.

    Examples
    --------
    >>> X, Y = synthetic("dependent", 100)
    >>> X.shape, Y.shape
    ((100, 2), (100, 2))
    """
    if problem not in SYNTHETIC_PROBLEMS:
        raise ValueError(f"Unknown problem {problem!r}. Use one of {SYNTHETIC_PROBLEMS}.")
    generator = np.random.default_rng(random_state)
    X = generator.uniform(-1, 1, (n_rows, 2))
    x1, x2 = X.T
    if problem == "xor":
        return X, np.column_stack([x1 > 0, x1 * x2 < 0]).astype(np.int64)
    dependent = problem == "dependent"
    sharpness = 2 if dependent else 1
    first = generator.random(n_rows) < expit(sharpness * (x1 + x2) / 2)
    score = (x1 - x2) / 2 + (first - 2 / 3 if dependent else 0)
    second = generator.random(n_rows) < expit(sharpness * score)
    return X, np.column_stack([first, second]).astype(np.int64)
