"""Where Dask input leaves the path of data in memory. Importing this does not import Dask."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from mtgraph.data.training import RawData

if TYPE_CHECKING:
    from mtgraph.dask.training import DaskInput


def is_dask(value: Any) -> bool:
    """Whether `value` is a Dask collection."""
    return type(value).__module__.startswith("dask.")


def surveyed(model: Any, raw: RawData, observed: Any, names: Any) -> "DaskInput":
    """The input of `model`'s fit, after the first pass over its rows."""
    from mtgraph.dask.training import DaskInput

    if observed is not None:
        raise ValueError("With Dask input, mark unobserved cells by NaN, not observed=.")
    if getattr(model, "estimator", None) is not None:
        raise ValueError(
            "estimator= cannot be fitted block by block. Leave it out to fit GLMs on all the "
            "rows, or fit on a sample in memory."
        )
    return DaskInput(raw, model.features, names)


def lazily_on_dask(method: Callable[..., Any]) -> Callable[..., Any]:
    """Given a Dask X, ``method(model, X, ...)`` is mapped over its blocks, with their `offset`."""

    @functools.wraps(method)
    def predict(model: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X):
            return method(model, X, *args, **kwargs)
        from mtgraph.dask.prediction import map_rows

        check_is_fitted(model)
        given = inspect.signature(method).bind(model, X, *args, **kwargs).arguments
        options = dict(list(given.items())[2:])
        offset = options.pop("offset", None)
        frozen = copy.copy(model)  # a later fit must not change a result that is yet to be computed
        if getattr(frozen, "n_jobs", 1) is None:
            frozen.n_jobs = 1  # Dask already runs a block on each core
        return map_rows(functools.partial(_apply, frozen, method.__name__, options), X, offset)

    return predict


def _apply(model: Any, name: str, options: dict[str, Any], X: Any, **by_row: Any) -> Any:
    return getattr(model, name)(X, **options, **by_row)
