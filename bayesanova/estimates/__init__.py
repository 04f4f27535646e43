"""Means, contrasts, effects and predictions, from posterior draws or a likelihood solution."""
