"""The Bayesian analysis: priors, the PyMC model, the samplers and s."""
