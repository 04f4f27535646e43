"""Bayesian hierarchical ANOVA, beside the classical table and REML.

>>> import bayesanova as ba
>>> oats = ba.datasets.load("oats")
>>> fit = ba.anova("yield ~ variety * nitrogen + (1 | block / variety)", oats, seed=1)
>>> int(fit.summary().loc["nitrogen", "df"])
3
"""

import threading

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that the command line's
# help imports no numerical library.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_loading = threading.RLock()


def __getattr__(name: str) -> object:
    """Load one name at a time: threads that enter a library by different modules break it."""
    # `from bayesanova import limits` comes here too, amid an import that the lock may wait for.
    if name not in __all__:
        return _load(name)
    with _loading:
        return _load(name)


__version__ = "0.3.0"
