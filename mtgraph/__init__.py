"""Multi-target prediction: one fit gives P(Y | x), and every prediction is a query on it."""

import lazy_loader

__version__ = "0.1.0"

# The exports are listed in __init__.pyi and imported on first use.
_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "load":
        # Deep inside other imports this takes a tenth longer, as CPython then keeps mapping and
        # freeing pages for its stack of frames.
        import sklearn.base  # noqa: F401
    return _export(name)
