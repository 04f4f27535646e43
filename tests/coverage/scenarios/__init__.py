"""Each module here has a dict of `SCENARIOS` by title."""

import importlib
import pkgutil


def scenarios():
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return {k: v for name in modules for k, v in importlib.import_module(name).SCENARIOS.items()}
