"""The specification as a PyMC model, NUTS on that model, and posteriors as its traces.

`variables` and `trace` do not import PyMC, so that a fit can be saved and opened without it.
"""
