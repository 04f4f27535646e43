"""What is known to miss its aim, and its rate, which is a fault only if it grows.

The validation page gives the cause of each.
"""

KNOWN_MISSES = {
    "study 222, Bayesian, s of fixed terms": 0.75,
    "Counts in few blocks that vary widely, Likelihood, means": 0.125,
    "A small noisy group": 0.135,
    "A small noisy group in blocks": 0.12,
    "A noisy level of amounts": 0.146,
}
