"""AutoRegressor beside extra trees, LightGBM and CatBoost, all untuned, for accuracy and time.

LightGBM fits a model for each target. So does CatBoost, except on the two sets with hundreds of
features, where that takes minutes: there it fits all the standardised targets at once.
"""

from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from scipy.stats import gmean
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, duration, speedup, timed
from benchmarks.regression import relative_rmse
from benchmarks.release import RELEASE, fit_times_in_release

SETS = {  # each with its bound on the relative RMSE
    "andro": 0.4658,
    "atp1d": 0.343,
    "edm": 0.7204,
    "enb": 0.056,
    "oes97": 0.385,
    "scpf": 0.7633,
    "sf1": 0.9784,
    "sarcos": 0.1388,
}
MANY_FEATURES = 100


def figures():
    first = data.load("andro")
    mt.AutoRegressor().fit(first.X, first.Y)  # compiles the kernels
    errors, times = [], []
    for name in SETS:
        split = data.load(name)
        found = {"ours": results(mt.AutoRegressor(), split)}
        found |= {peer: results(model, split) for peer, model in peers(split).items()}
        errors.append({key: error for key, (error, _) in found.items()})
        times.append({key: seconds for key, (_, seconds) in found.items()})
        error, seconds = found.pop("ours")
        beside = "; ".join(f"{peer} {e:.3f} in {duration(s)}" for peer, (e, s) in found.items())
        job, detail = f"AutoRegressor, {name}: relative RMSE", f"in {duration(seconds)}; {beside}"
        yield Figure(job, error, at_most=SETS[name], detail=detail)
    for peer in found:
        ratio = gmean([of_set["ours"] / of_set[peer] for of_set in errors])
        bound = 0.93 if peer == "extra trees" else 1
        yield Figure(f"AutoRegressor over {peer}, geometric mean", ratio, at_most=bound)
        yield mean_speedup(times, peer, [of_set[peer] for of_set in times])
    if RELEASE:
        jobs = [(split.X, split.Y, {}) for split in map(data.load, SETS)]
        yield mean_speedup(times, "0.1.0", fit_times_in_release("AutoRegressor", jobs), at_least=2)


def peers(split):
    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    if split.X.shape[1] < MANY_FEATURES:
        catboost = MultiOutputRegressor(CatBoostRegressor(**quiet))
    else:
        joint = CatBoostRegressor(loss_function="MultiRMSE", **quiet)
        catboost = TransformedTargetRegressor(joint, transformer=StandardScaler())
    return {
        "extra trees": make_pipeline(SimpleImputer(), ExtraTreesRegressor(300, random_state=0)),
        "LightGBM": MultiOutputRegressor(LGBMRegressor(n_jobs=1, verbose=-1)),
        "CatBoost": catboost,
    }


def results(model, split):
    """The relative RMSE on the test rows, and the seconds that the fit takes."""
    seconds, fitted = timed(lambda: model.fit(split.X, split.Y))
    return relative_rmse(fitted, split), seconds


def mean_speedup(times, peer, theirs, at_least=None):
    ours, job = [of_set["ours"] for of_set in times], f"AutoRegressor's fit beside {peer}"
    return speedup(f"{job}, geometric mean", gmean(ours), peer, gmean(theirs), at_least)
