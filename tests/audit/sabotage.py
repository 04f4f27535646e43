"""Faults put in on purpose, to show that the audit can fail."""

from contextlib import nullcontext

# By name, a context manager under which the product is wrong.
SABOTAGES = {}


def sabotaged(name):
    return SABOTAGES[name]() if name else nullcontext()
