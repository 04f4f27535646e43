"""Frames and files in; the bundled data sets."""

from bayesanova.data import datasets

__all__ = ["datasets"]
